import itertools

import numpy as np
import pytest
import torch

import hfwm
from hfwm.detection.chains import forward_backward, log_ratio, sample_ratios
from hfwm.detection.posterior import _chains
from tests.helpers import KEY, PROSE, SCHEMES, TEXTS, assert_valid, generate, keys, random_ids

METHODS = ["posterior", "cover"]


def overlap(regions, truth):
    found = {at for region in regions for at in range(region.start, region.end)}
    return len(found & set(truth)) / len(found | set(truth))


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("reads", [False, True])
def test_a_marked_answer_is_found_behind_a_long_prompt(wm, writer, model, tokenizer, method, reads):
    # Capitals keep the human words apart from the marked ones, which Unigram counts only once.
    before, after = PROSE[:1200].upper(), PROSE[1200:2000].upper()
    marked = tokenizer.decode(generate(writer, wm, n=150, top_k=0)[0])
    detector = hfwm.Detector(wm, tokenizer, model=model if reads else None)
    result = detector.locate(before + marked + after, method)
    assert (result.is_watermarked, result.localizer) == (True, method)
    assert min(region.log10_p for region in result.regions) < -3
    truth = range(len(before), len(before) + len(marked))
    # Under Unigram most of the human tokens are repeats, so few are left to place an edge.
    is_sharp = method == "posterior" and wm.context_width > 0
    assert overlap(result.regions, truth) > (0.7 if is_sharp else 0.4)


@pytest.mark.parametrize("method", METHODS)
def test_several_passages_come_apart_and_in_order(model, method):
    wm = hfwm.TextSeal(KEY)
    passages = generate(model, wm, n=64, num_return_sequences=3).tolist()
    ids = [t for n, passage in enumerate(passages) for t in random_ids(700, n) + passage]
    regions = hfwm.Detector(wm).locate(ids, method).regions
    assert all(a.end <= b.start for a, b in itertools.pairwise(regions))
    truth = [at for at in range(len(ids)) if at % 764 >= 700]
    assert overlap(regions, truth) > (0.85 if method == "posterior" else 0.5)


@pytest.mark.parametrize("method", METHODS)
def test_wholly_marked_short_and_empty_texts(model, wm, method):
    detector = hfwm.Detector(wm)
    assert overlap(detector.locate(generate(model, wm, n=128), method).regions, range(128)) > 0.45
    for ids in ([], [5], [5, 6, 7, 8, 9]):
        result = detector.locate(ids, method)
        assert (result.verdict, result.regions) == ("inconclusive", ())


# The cover is slow, and sees a scheme only through its null distribution and its streams.
COVERED = ["cascade", "textseal", "kirchenbauer", "synthid"]


@pytest.mark.parametrize(
    ("name", "method"), [*((n, "posterior") for n in SCHEMES), *((n, "cover") for n in COVERED)]
)
def test_the_p_value_covers_the_whole_search(name, tokenizer, method):
    make = SCHEMES[name]
    ids = np.array(tokenizer.encode(TEXTS["code"][:1500] + TEXTS["one line"][:400]))
    results = [hfwm.Detector(make(key), fpr=0.1).locate(ids, method) for key in keys(1000)]
    # A search that went uncorrected would pass these several times over. The bounds are 1.12, 1.25
    # and 1.37 times the levels.
    assert_valid([result.p_value for result in results], levels=(0.5, 0.2, 0.1))
    assert not any(result.regions for result in results if not result.is_watermarked)


def test_each_schemes_levels_follow_their_table(wm, tokenizer):
    ids = np.random.default_rng(0).integers(1000, size=60_000)
    for given in (None, tokenizer):
        [scorer] = hfwm.Detector(wm, given)._scorers
        statistic = scorer.statistic([ids], None, None)
        kinds, ratios, pmfs = statistic.ratio_tables
        assert (ratios * pmfs).sum(1) == pytest.approx(1)
        levels = statistic.levels(None if wm.voices == 1 else 0, slice(None))
        observed, expected = np.bincount(levels, minlength=pmfs.shape[1]), pmfs[kinds].sum(0)
        assert np.all(np.abs(observed - expected) <= 5 * np.sqrt(expected) + 2)


@pytest.mark.parametrize("n_entries", [6, 3])
def test_the_chain_averages_over_every_segmentation(n_entries):
    ratios, start, enter, leave = np.array([0.5, 3, 9, 0.2, 1.5, 0.7]), 0.3, 0.1, 0.2
    chain, paths = np.array([1, start, enter, leave, 0.5]), itertools.product([0, 1], repeat=6)
    paths = np.array(list(paths))
    weights = np.where(paths[:, 0], start, 1 - start) * (((1 + ratios) / 2) ** paths).prod(1)
    for t in range(1, 6):
        entering = enter * (t < n_entries)
        moves = np.array([[1 - entering, entering], [leave, 1 - leave]])
        weights *= moves[paths[:, t - 1], paths[:, t]]
    assert log_ratio(ratios, chain[None], n_entries, True) == pytest.approx(
        np.log(weights[1:].sum())
    )
    if n_entries == 6:
        log_total, chances = forward_backward(ratios, chain)
        assert log_total == pytest.approx(np.log(weights.sum()))
        assert chances == pytest.approx(weights @ paths / weights.sum())


@pytest.mark.parametrize("n_entries", [9, 4])
def test_importance_sampling_finds_the_exact_tail(n_entries):
    pmfs, ratios = np.array([[0.75, 0.25], [0.9, 0.1]]), np.array([[0.4, 2.8], [0.5, 5.5]])
    kinds, chains = np.arange(9) % 2, np.array([[0.6, 0.2, 0.1, 0.2, 1], [0.9, 0, 0.3, 0.5, 0.5]])
    chains[:, 0] /= np.exp(log_ratio(np.ones(9), chains, n_entries, True))
    texts = np.array(list(itertools.product([0, 1], repeat=9)))
    log_e = np.array([log_ratio(row, chains, n_entries, True) for row in ratios[kinds, texts]])
    samples = sample_ratios(kinds, ratios, pmfs, chains, n_entries, 10**5, np.random.default_rng(0))
    for level in (0, 1.5, 3):
        exact = pmfs[kinds, texts].prod(1)[log_e >= level].sum()
        assert np.mean(np.exp(-samples) * (samples >= level)) == pytest.approx(exact, rel=0.03)


@pytest.mark.parametrize(("length", "is_window"), [(100, False), (9000, False), (120, True)])
def test_the_prior_adds_up_to_one(length, is_window):
    chains, ones = _chains((1.0, 0.5), length, is_window), np.ones(length + 500 * is_window)
    assert log_ratio(ones, chains, length, True) == pytest.approx(0, abs=1e-9)


def test_synthid_is_located_where_the_writer_is_nearly_sure():
    wm, ids = hfwm.SynthID(KEY), random_ids(4)
    logits = torch.tensor([[0.8, 0.2]]).log()
    torch.manual_seed(0)
    for pair in torch.randint(2**17, (1000, 1, 2)):
        law = wm.reweight(torch.tensor([ids[-4:]]), pair, logits).softmax(1)
        ids.append(int(pair[0, law.multinomial(1)]))
    result = hfwm.Detector(wm).locate(random_ids(2000, 1) + ids + random_ids(2000, 2))
    assert result.log10_p < -8
    assert overlap(result.regions, range(2000, 3000)) > 0.5
