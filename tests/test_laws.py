"""What each scheme does to the model's law, averaged over keys."""

import numpy as np
import pytest
import torch
from scipy import stats

import hfwm
from hfwm.prf import philox
from hfwm.sampling.filters import Filters
from tests.helpers import DISTORTION_FREE, KEY, ROUTES, SCHEMES, fixed_law, generate, keys

LOGITS = torch.tensor([2.0, 1.7, 1.5, 1.2, 1.0, 0.8, 0.3, 0.0, -1.0, -2.0])


def averaged_law(wm, probs, n=200_000):
    """Distinct contexts have independent keyed numbers, as distinct keys do."""
    contexts = torch.arange(4 * n).view(n, 4)
    torch.manual_seed(0)
    logits = torch.tensor(probs).log().expand(n, -1)
    return wm.processor(0)(contexts, logits).softmax(1).mean(0).tolist()


@pytest.mark.parametrize("name", DISTORTION_FREE)
@pytest.mark.parametrize(
    ("route", "settings", "law"),
    [
        ("apply", {"temperature": 0.7, "top_k": 5}, (LOGITS[:5] / 0.7).softmax(0)),
        ("processor", {"temperature": 0.7, "top_p": 0.9}, (LOGITS[:6] / 0.7).softmax(0)),
        ("config", {"temperature": 1.5, "min_p": 0.2}, (LOGITS[:8] / 1.5).softmax(0)),
    ],
)
def test_averaged_over_keys_the_law_is_the_tempered_truncated_one(name, route, settings, law):
    model, counts = fixed_law(LOGITS), np.zeros(len(law))
    for seed, key in enumerate(keys(30)):
        wm = SCHEMES[name](key)
        rows = generate(model, wm, route, n=7, seed=seed, num_return_sequences=64, **settings)
        assert 10 <= rows.min() <= rows.max() < 10 + len(law)
        # One draw for each context, because a key gives a context the same numbers each time.
        draws = {tuple(row[at : at + 4]): row[at + 4] for at in (2, 1, 0) for row in rows.tolist()}
        counts += np.bincount(np.array([*draws.values()]) - 10, minlength=len(law))
    expected = law.double().numpy()
    assert stats.chisquare(counts, expected / expected.sum() * counts.sum()).pvalue > 1e-3


@pytest.mark.parametrize(
    ("probs", "expected"),
    [((0.9, 0.1), (0.873, 0.127)), ((0.5, 0.3, 0.2), (0.478, 0.308, 0.214))],
)
def test_randomized_gumbel_flattens_by_the_known_amount(probs, expected):
    assert averaged_law(hfwm.RandomizedGumbel(KEY), probs) == pytest.approx(expected, abs=0.003)


def test_permute_and_flip_has_its_sharper_law():
    # With two tokens, the rarer one is chosen with half the ratio of their probabilities.
    law = averaged_law(hfwm.PermuteAndFlip(KEY), (0.8, 0.2))
    assert law == pytest.approx((0.875, 0.125), abs=0.003)


@pytest.mark.parametrize("route", ROUTES)
def test_kirchenbauer_without_a_bias_gives_the_unmarked_tokens(model, route):
    settings = {"temperature": 0.7, "top_p": 0.9, "num_return_sequences": 3}
    marked = generate(model, hfwm.Kirchenbauer(KEY, delta=0), route, **settings)
    assert marked.equal(generate(model, None, **settings))


def test_the_early_bias_can_admit_a_truncated_token_and_the_late_one_cannot():
    model = fixed_law(LOGITS)
    assert generate(model, hfwm.Kirchenbauer(KEY), top_k=3).max() > 12
    assert generate(model, hfwm.Kirchenbauer(KEY, after_filters=True), top_k=3).max() == 12


def test_sweet_leaves_confident_steps_alone():
    scores = torch.tensor([[5.0] + [0.0] * 9, [0.0] * 10])
    out = hfwm.SWEET(KEY).processor(0)(torch.arange(8).view(2, 4), scores)
    assert (out != scores).any(1).tolist() == [False, True]


def test_textseal_uses_its_second_key_with_chance_alpha():
    contexts, scores = torch.arange(40_000).view(-1, 4), torch.zeros(10_000, 200)
    torch.manual_seed(0)
    mixed, second = (
        hfwm.TextSeal(KEY, alpha=alpha).processor(0)(contexts, scores).argmax(1)
        for alpha in (0.3, 1)
    )
    assert (mixed == second).float().mean() == pytest.approx(0.3, abs=0.02)


def test_a_certain_model_is_unharmed_and_not_called_human(wm):
    ids = generate(fixed_law([0.0]), wm)
    assert ids.unique().tolist() == [10]
    assert hfwm.Detector(wm).detect(ids).verdict == "inconclusive"


@pytest.mark.parametrize("name", [*DISTORTION_FREE, "randomized", "permute_and_flip"])
def test_a_model_that_revisits_contexts_loops_no_more_than_unmarked(name):
    def variety(wm):
        rows = generate(fixed_law([0.0, 0.0]), wm, n=120, num_return_sequences=8)
        return np.mean([len(row.unfold(0, 8, 1).unique(dim=0)) for row in rows])

    assert variety(SCHEMES[name](KEY)) > 0.9 * variety(None)
    if name == "gumbel":
        assert variety(hfwm.Gumbel(KEY, deduplicate_contexts="none")) < 0.3 * variety(None)


def test_the_first_tokens_are_sampled_plainly(wm):
    scores = torch.randn(2, 100)
    for length in range(wm.context_width):
        out = wm.processor(5, top_k=9)(torch.arange(5 + length).expand(2, -1), scores)
        assert out.equal(Filters(top_k=9)(None, scores))


@pytest.mark.parametrize("spread", [0.1, 3, 12])
@pytest.mark.parametrize(
    "wm",
    [
        hfwm.DiPmark(KEY),
        hfwm.DiPmark(KEY, alpha=0.5),
        hfwm.SynthID(KEY),
        hfwm.SynthID(KEY, depth=13),
    ],
    ids=repr,
)
def test_the_shortcuts_for_wide_rows_give_the_plain_rules_distribution(wm, spread):
    torch.manual_seed(0)
    contexts, tokens = torch.arange(32).view(8, 4), torch.arange(30_000).expand(8, -1)
    logits = (spread * torch.randn(8, 30_000)).masked_fill(tokens % 7 == 0, -torch.inf)
    # Only float32 takes the shortcuts.
    quick, plain = (wm.reweight(contexts, tokens, own).exp() for own in (logits, logits.double()))
    assert (quick - plain).abs().sum(1).max() < 1e-4
    assert not quick[:, ::7].any()


def test_textseal2_runs_the_race_of_its_formula():
    wm, contexts = hfwm.TextSeal2(KEY), torch.arange(800).view(200, 4)
    tokens, logits = torch.arange(5000).expand(200, -1), 3 * torch.randn(200, 5000)
    torch.manual_seed(0)
    winners = wm.reweight(contexts, tokens, logits).argmax(1)
    torch.manual_seed(0)
    uniforms = [philox.uniforms(key, contexts, tokens) for key in wm.hash_keys]
    a, b = (torch.special.ndtri(u.double()) for u in uniforms)
    z = wm.rho * (a + b) / 2**0.5 + (1 - wm.rho**2) ** 0.5 * torch.randn_like(logits)
    assert winners.equal((logits - (-torch.special.log_ndtr(z)).log()).argmax(1))
