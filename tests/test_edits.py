"""The edits, intervals and quality measures that reports are made of."""

from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from hfwm.detection.cleanup import clean
from hfwm.evaluation import edits, estimates, quality, sections
from tests.helpers import PROSE

NUMBERED = " ".join(f"w{n}" for n in range(2000))
REPLACE = partial(edits.substitute_words, unmarked=["other words"])
SIMPLE = [edits.delete_words, REPLACE, edits.crop, edits.look_alikes]


@given(st.lists(st.text(), max_size=3), st.sampled_from(SIMPLE))
def test_an_edit_takes_any_texts_and_repeats(texts, edit):
    assert len(edit(texts)) == len(texts)
    assert edit(texts) == edit(texts)
    if edit is not edits.crop:
        assert edit(texts, share=0) == texts


def test_edits_change_as_much_as_they_say():
    words = NUMBERED.split()
    [deleted], [replaced], [cropped] = (edit([NUMBERED]) for edit in SIMPLE[:3])
    assert len(deleted.split()) == pytest.approx(1800, abs=45)
    assert sum(map(str.__ne__, words, replaced.split())) == pytest.approx(200, abs=45)
    assert edits.left_intact(NUMBERED, replaced) == pytest.approx(0.9**3, abs=0.05)
    assert cropped in NUMBERED
    assert len(cropped.split()) == 1000


def test_text_without_spaces_loses_a_tenth_too():
    assert len(edits.delete_words(["水印" * 1000])[0]) == pytest.approx(1800, abs=45)


def test_look_alikes_are_real_and_the_detector_undoes_them():
    [disguised] = edits.look_alikes([PROSE])
    assert edits.left_intact(PROSE, disguised) < 0.5
    assert clean(disguised).text == PROSE


def test_dilution_keeps_the_text_whole():
    [diluted] = edits.dilute([NUMBERED], ["", PROSE[:300], PROSE])
    assert f"\n\n{NUMBERED}\n\n" in diluted
    assert len(NUMBERED) / len(diluted) == pytest.approx(0.2, abs=0.001)


@pytest.mark.parametrize("hosts", [[PROSE[:200]] * 9, [PROSE[n * 500 :][:500] for n in range(8)]])
def test_dilution_adds_no_repeats_for_the_detector_to_skip(hosts):
    [diluted] = edits.dilute([NUMBERED[:1000]], hosts)
    found = quality.runs(diluted.split(), 4)
    assert len(set(found)) > 0.95 * len(found)


def test_rewording_goes_sentence_by_sentence_and_keeps_the_layout(monkeypatch, model, tokenizer):
    asked = []

    def shout(model, tokenizer, prompts, wm, **settings):
        asked.extend(prompts)
        return ["" if "silent" in p else f" {p.upper()}\n\nI hope this helps." for p in prompts]

    monkeypatch.setattr(edits, "answers", shout)
    one, two = "The first sentence has {braces} in it.", "On this one the model stays silent."
    texts = [f"{one}  {two}\n\n{one}\n", "", one]
    reworded = edits.reword(texts, model, tokenizer, instruction="{}", batch_size=1)
    assert reworded == [text.replace(one, one.upper()) for text in texts]
    assert sorted(asked) == [two, one]


@pytest.mark.parametrize("copies", [1, 4])
@pytest.mark.parametrize("truth", [0.02, 0.5, 0.9])
def test_a_rate_s_interval_covers_also_when_answers_are_copies(truth, copies):
    coverage = 0
    for hits in range(21):
        found = estimates.rate([(prompt, prompt < hits) for prompt in range(20)] * copies)
        coverage += stats.binom.pmf(hits, 20, truth) * (found.low <= truth <= found.high)
    assert 0.95 <= coverage < 0.999


def test_a_mean_s_interval_is_student_s():
    values = np.random.default_rng(0).normal(size=9)
    found = estimates.mean([*enumerate(values)] * 2)
    assert (found.low, found.high) == pytest.approx(
        stats.ttest_1samp(values, 0).confidence_interval()
    )


def test_only_none_reads_as_0_percent_and_only_all_as_100():
    rates = [estimates.rate((n, n < hits) for n in range(400)) for hits in (0, 1, 200, 399, 400)]
    shown = [sections.percent(rate).partition(" ")[0] for rate in rates]
    assert shown == ["0%", "0.2%", "50%", "99.8%", "100%"]


def test_diversity_and_loops():
    fresh = list(range(100))
    assert quality.diversity([fresh, fresh]) == quality.diversity([[], []]) == 0
    assert quality.diversity([fresh, fresh[::-1]]) == quality.diversity([[1], [2]]) == 1
    assert quality.loops(fresh[:50] + fresh[50:60] * 8)
    assert not quality.loops(fresh + fresh[:20])
    assert not quality.loops([])


@pytest.mark.parametrize(
    ("shares", "needed"),
    [
        ({50: 0.5, 100: 0.9, 200: 1.0, 400: None}, 150),
        ({50: 1.0, 100: 0.75, 200: 1.0}, 180),
        ({100: 1.0, 50: 0.96}, 50),
        ({50: 1.0, 100: 0.9}, None),
        ({50: None}, None),
    ],
)
def test_the_tokens_needed_are_where_the_share_stays_at_95_percent(shares, needed):
    given = {n: share and estimates.Estimate(share, None, None, 1) for n, share in shares.items()}
    assert estimates.length_needed(given) == needed
