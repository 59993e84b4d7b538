"""The default test of the Gumbel family, which needs no model."""

import numpy as np
import pytest
import transformers as hf
from scipy import stats

import hfwm
from hfwm.detection import fitted
from hfwm.detection.score_tables import LEVELS, STEP
from hfwm.detection.selection import select
from tests.helpers import KEY, PROSE, RACES, SCHEMES, TEXTS, assert_valid, keys


def statistic(wm, tokenizer, text):
    selection = select(wm, [np.array(tokenizer.encode(text))])
    return fitted.FittedStatistic(
        wm, selection, fitted.classifier_for(tokenizer).classes(selection)
    )


def test_a_value_falls_in_the_cell_whose_chance_is_stated():
    gaps = np.r_[np.random.default_rng(0).random(9999) ** 4, fitted.CELL_EDGES[1:-1]]
    u = (1 - gaps).astype(np.float32)
    expected = np.searchsorted(fitted.CELL_EDGES, 1 - u.astype(float), "right") - 1
    assert np.array_equal(fitted.cells_of(u), expected.clip(max=len(fitted.CELL_CHANCES) - 1))


@pytest.mark.parametrize("name", ["gumbel", "textseal", "textseal2"])
def test_scores_follow_their_null_tables(name, tokenizer):
    test = statistic(SCHEMES[name](KEY), tokenizer, PROSE[:400])
    values = np.empty((3000, len(test.means)))
    for row, key in zip(values, keys(3000), strict=True):
        test.scheme = SCHEMES[name](key)
        row[:] = test.values(None, slice(None))
    observed = np.bincount(np.searchsorted(LEVELS, values.ravel()), minlength=len(LEVELS))
    expected = test.tables.pmfs[test.kinds].sum(0) * len(values)
    assert np.all(np.abs(observed - expected) <= 5 * np.sqrt(expected) + 2)
    assert values.sum(1).var() == pytest.approx(test.variances.sum(), rel=0.1)


@pytest.mark.parametrize("length", [1, 4, 5, 12, 41, 60, 300])
@pytest.mark.parametrize("text", ["prose", "table"])
@pytest.mark.parametrize("scheme", [hfwm.Gumbel, hfwm.TextSeal])
def test_the_tail_is_within_a_fifth_of_exact(scheme, text, length, tokenizer):
    test, chances = statistic(scheme(KEY), tokenizer, TEXTS[text]), np.ones(1)
    run = np.array([len(test.kinds) - length]), np.array([len(test.kinds)])
    for kind in test.kinds[-length:]:
        chances = np.convolve(chances, test.tables.pmfs[kind])
    exact = chances[::-1].cumsum()[::-1]
    for level in (0.9, 0.5, 0.1, 0.04, 1e-2, 1e-4, 1e-6, 1e-9):
        steps = np.flatnonzero(exact >= level)[-1]
        [log_p] = test.log_tails(np.array([steps * STEP + length * LEVELS[0]]), *run)
        assert 1 / 1.2 < np.exp(log_p) / exact[steps] < 1.2


@pytest.mark.parametrize("name", RACES)
def test_p_values_hold_on_prose_code_and_repetitive_text(name, tokenizer):
    texts = [*TEXTS.values(), PROSE[:60]]
    detectors = (hfwm.Detector(SCHEMES[name](key), tokenizer) for key in keys(500))
    for results in zip(*(detector.detect_batch(texts) for detector in detectors), strict=True):
        assert {result.test for result in results} == {"fitted"}
        assert_valid([result.p_value for result in results])


@pytest.mark.parametrize("length", [12, 50, 3000])
def test_p_values_are_uniform_far_into_the_tail(length, tokenizer):
    texts = np.random.default_rng(0).integers(3, 1000, size=(600_000 // length, length))
    results = hfwm.Detector(hfwm.TextSeal(KEY), tokenizer).detect_batch(texts)
    p_values = [result.p_value for result in results]
    assert_valid(p_values, levels=(0.5, 0.1, 1e-2, 1e-3, 1e-4))
    assert stats.kstest(p_values, "uniform").statistic < 0.1


def test_it_needs_a_tokenizer_and_a_race(tokenizer):
    assert hfwm.Detector(hfwm.TextSeal(KEY)).detect([1]).test == "plain"
    with pytest.raises(ValueError, match="pass the tokenizer"):
        hfwm.Detector(hfwm.TextSeal(KEY), test="fitted")
    with pytest.raises(ValueError, match="only these tests"):
        hfwm.Detector(hfwm.SynthID(KEY), tokenizer, test="fitted")


@pytest.mark.real
@pytest.mark.parametrize("name", ["distilbert/distilgpt2", "google/flan-t5-small"])
def test_a_words_first_token_is_more_telling_than_its_last_under_any_tokenizer(name):
    tokenizer = hf.AutoTokenizer.from_pretrained(name)
    ids = np.array(tokenizer.encode(PROSE[:2000] + " Zygomorphic anthropomorphization"))
    selection = select(hfwm.Gumbel(KEY), [ids])
    texts = fitted.token_texts(tokenizer, selection.tokens[:, 0].tolist())
    surprise = fitted.classifier_for(tokenizer).surprise(selection)
    starts = [text[:1] == " " and text[1:].isalpha() and len(text) > 5 for text in texts]
    assert surprise[starts].mean() > surprise[[text.isalpha() for text in texts]].mean()
