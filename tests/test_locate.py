import itertools

import numpy as np
import pytest
import torch

import hfwm
from hfwm.detection.posterior import _forward_backward
from tests.helpers import KEY, PROSE, TEXTS, assert_valid, generate, keys, random_ids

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


@pytest.mark.parametrize("method", METHODS)
def test_the_p_value_covers_the_whole_search(make, tokenizer, method):
    ids = np.array(tokenizer.encode(TEXTS["code"][:1500] + TEXTS["one line"][:400]))
    results = [hfwm.Detector(make(key), fpr=0.1).locate(ids, method) for key in keys(1000)]
    # A search that went uncorrected would pass these several times over. The bounds are 1.12, 1.25
    # and 1.37 times the levels.
    assert_valid([result.p_value for result in results], levels=(0.5, 0.2, 0.1))
    assert not any(result.regions for result in results if not result.is_watermarked)


def test_each_schemes_likelihood_ratio_has_mean_one(wm):
    ids = np.random.default_rng(0).integers(2**31, size=(400_000, wm.context_width + 1))
    assert wm.ratio(ids[:, :-1], ids[:, -1:]).mean() == pytest.approx(1, abs=0.03)


def test_the_chain_averages_over_every_segmentation():
    ratios, start, enter, leave = np.array([0.5, 3, 9, 0.2, 1.5, 0.7]), 0.3, 0.1, 0.2
    moves = np.array([[1 - enter, enter], [leave, 1 - leave]])
    paths = np.array(list(itertools.product([0, 1], repeat=len(ratios))))
    weights = np.where(paths[:, 0], start, 1 - start) * moves[paths[:, :-1], paths[:, 1:]].prod(1)
    weights *= (ratios**paths).prod(1)
    log_ratio, chances = _forward_backward(ratios, start, enter, leave)
    assert log_ratio == pytest.approx(np.log(weights.sum()))
    assert chances == pytest.approx(weights @ paths / weights.sum())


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
