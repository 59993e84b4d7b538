"""Null laws: how one token's evidence is distributed when the text is independent of the key."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from hfwm.stats import tails
from hfwm.stats.tails import Floats

# Weights are multiples of this, which keeps weighted counts on a lattice with exact tails.
WEIGHT_STEP = 0.025


class NullLaw(ABC):
    # For `ratio`: about how many standard deviations a marked token lies above the mean.
    tilt: float = 1.3

    @property
    @abstractmethod
    def mean(self) -> float: ...

    @property
    @abstractmethod
    def variance(self) -> float: ...

    @abstractmethod
    def cumulant(self, t: Floats) -> Floats:
        """ln E[exp(t * evidence)]"""

    @abstractmethod
    def log_tail(self, scores: Floats, counts: Floats) -> Floats:
        """ln P(a sum of `counts` >= 1 terms reaches `scores`), for many texts at once."""

    @abstractmethod
    def weighted_log_tail(self, score: float, weights: Floats) -> float:
        """The same for one text, with each term multiplied by its weight."""

    def ratio(self, evidence: Floats) -> Floats:
        """The likelihood ratio of this law tilted well upward, against this law. Its mean is 1."""
        t = self._bounded(np.asarray(self.tilt / np.sqrt(self.variance)))
        return np.exp(t * evidence - self.cumulant(t))

    def _bounded(self, t: Floats) -> Floats:
        return t


@dataclass(frozen=True)
class Exponential(NullLaw):
    """Independent standard exponentials, one for each share, weighted by those shares."""

    shares: tuple[float, ...] = (1.0,)

    @property
    def mean(self) -> float:
        return sum(self.shares)

    @property
    def variance(self) -> float:
        return sum(share**2 for share in self.shares)

    def cumulant(self, t: Floats) -> Floats:
        return -np.log1p(-np.multiply.outer(t, self.shares)).sum(-1)

    def log_tail(self, scores: Floats, counts: Floats) -> Floats:
        shares = [share for share in self.shares if share]
        if len(set(shares)) == 1:
            return tails.gamma_tail(scores / shares[0], counts * len(shares))
        return tails.exponential_mixture_tail(scores, counts, np.array(shares))

    def weighted_log_tail(self, score: float, weights: Floats) -> float:
        scales = np.outer(weights, self.shares).ravel()
        return float(tails.exponential_mixture_tail(np.array([score]), np.ones(1), scales)[0])

    def _bounded(self, t: Floats) -> Floats:
        # The cumulant function is infinite from 1 / share on.
        return t / (1 + t * max(self.shares))


@dataclass(frozen=True)
class Binomial(NullLaw):
    chance: float
    trials: int = 1
    tilt: float = NullLaw.tilt

    @property
    def mean(self) -> float:
        return self.trials * self.chance

    @property
    def variance(self) -> float:
        return self.mean * (1 - self.chance)

    def cumulant(self, t: Floats) -> Floats:
        return self.trials * np.logaddexp(np.log1p(-self.chance), np.log(self.chance) + t)

    def log_tail(self, scores: Floats, counts: Floats) -> Floats:
        return tails.binomial_tail(scores, counts * self.trials, self.chance)

    def weighted_log_tail(self, score: float, weights: Floats) -> float:
        steps, counts = np.unique(np.rint(weights / WEIGHT_STEP).astype(int), return_counts=True)
        laws = np.zeros((len(steps), steps.max() + 1))
        laws[:, 0] = 1 - self.chance
        laws[np.arange(len(steps)), steps] = self.chance
        return tails.lattice_tail(round(score / WEIGHT_STEP), laws, counts * self.trials)
