"""Tail probabilities against exact values, far out and for short texts."""

import itertools

import mpmath
import numpy as np
import pytest
from scipy import linalg, stats

from hfwm.stats import tails
from hfwm.stats.laws import WEIGHT_STEP, Binomial, Exponential


def log_tail(law, score, n):
    return law.log_tail(np.array([float(score)]), np.array([n]))[0]


def exact_exponential_tail(score, scales):
    """The sum is the time that a chain takes to pass through one state for each term."""
    rates = 1 / np.asarray(scales)
    return linalg.expm((np.diag(-rates) + np.diag(rates[:-1], 1)) * score)[0].sum()


def assert_close_down_to_1e9(pairs):
    ratios = [np.exp(ours) / exact for ours, exact in pairs if exact > 1e-10]
    assert len(ratios) >= 2
    assert 1 / 1.2 < min(ratios) <= max(ratios) < 1.2


@pytest.mark.parametrize(("score", "n"), [(0.5, 1), (30, 1), (60, 20), (2000, 100), (1e5, 2e4)])
def test_gamma_tail_is_exact_and_never_underflows(score, n):
    exact = mpmath.log(mpmath.gammainc(int(n), score, regularized=True))
    assert log_tail(Exponential(), score, n) == pytest.approx(float(exact), abs=1e-3)


@pytest.mark.parametrize(("green", "n"), [(0, 9), (1, 1), (20, 30), (30, 30), (2500, 3000)])
def test_binomial_tail_is_exact_and_never_underflows(green, n):
    terms = (mpmath.binomial(n, k) * mpmath.mpf(3) ** (n - k) for k in range(green, n + 1))
    exact = mpmath.log(sum(terms) / mpmath.mpf(4) ** n)
    assert log_tail(Binomial(0.25), green, n) == pytest.approx(float(exact), abs=1e-3)


@pytest.mark.parametrize("n", [1, 2, 5, 30])
@pytest.mark.parametrize("alpha", [0.01, 0.1, 0.4])
def test_two_key_tail(n, alpha):
    law, scores = Exponential((1 - alpha, alpha)), n + np.sqrt(n) * np.linspace(-0.9, 22, 24)
    assert_close_down_to_1e9(
        (log_tail(law, score, n), exact_exponential_tail(score, law.shares * n))
        for score in [*scores, n]
    )


@pytest.mark.parametrize("weights", [[1], [1] + [0.1] * 30, np.linspace(0.1, 1, 30)])
def test_weighted_exponential_tail(weights):
    law, weights = Exponential((0.9, 0.1)), np.array(weights)
    scales = np.outer(weights, law.shares).ravel()
    assert_close_down_to_1e9(
        (law.weighted_log_tail(score, weights), exact_exponential_tail(score, scales))
        for score in weights.sum() + np.arange(0, 40, 1.5)
    )


@pytest.mark.parametrize("steps", [[40] * 30, [4] + [40] * 29, [4] * 40 + [40], range(4, 41)])
@pytest.mark.parametrize("law", [Binomial(0.25), Binomial(0.5, 3)])
def test_weighted_count_tail_is_exact(steps, law):
    chances = np.ones(1)
    for step in list(steps) * law.trials:
        chances = np.convolve(chances, [1 - law.chance, *[0] * (step - 1), law.chance])
    exact, weights = chances[::-1].cumsum()[::-1], np.array(steps) * WEIGHT_STEP
    for score in [*range(0, len(exact), 37), len(exact) - 1]:
        ours = law.weighted_log_tail(score * WEIGHT_STEP, weights)
        assert ours == pytest.approx(np.log(exact[score]), abs=1e-6)


def test_lattice_saddlepoint_for_long_sums():
    laws = np.random.default_rng(0).dirichlet(0.8 ** np.arange(40), 200)
    *_, chances = itertools.accumulate(laws, np.convolve)
    exact = chances[::-1].cumsum()[::-1]
    scores = [np.argmax(exact < level) for level in (0.9, 0.5, 1e-2, 1e-5, 1e-9)]
    assert_close_down_to_1e9((tails.lattice_tail(s, laws, np.ones(200)), exact[s]) for s in scores)


def test_likelihood_ratios_have_mean_one():
    for law in (Binomial(0.25), Binomial(0.5, 30)):
        values = np.arange(law.trials + 1)
        assert stats.binom.pmf(values, law.trials, law.chance) @ law.ratio(values) == pytest.approx(
            1
        )
    assert stats.expon.expect(Exponential().ratio, ub=200) == pytest.approx(1)
