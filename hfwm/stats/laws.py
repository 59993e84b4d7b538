"""Null distributions: how one token's evidence is spread in text that the key had no part in."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
from scipy import linalg

from hfwm.arrays import Floats, Ids
from hfwm.stats import tails

# Weights are multiples of this, which keeps weighted counts on a lattice with exact tails.
WEIGHT_STEP = 0.025


class NullDistribution(ABC):
    """The distribution of one piece of evidence over a random key. P-values come from it."""

    # About how many standard deviations the evidence of a marked token lies above the mean.
    marked_shift: float = 1.3

    @property
    @abstractmethod
    def mean(self) -> float:
        """The evidence that chance gives on average."""

    @property
    @abstractmethod
    def variance(self) -> float:
        """The variance of that evidence."""

    @abstractmethod
    def cumulant(self, t: Floats) -> Floats:
        """ln E[exp(t * evidence)]."""

    @abstractmethod
    def log_tail(self, scores: Floats, counts: Ids) -> Floats:
        """ln P(a sum of `counts` >= 1 terms reaches `scores`), for many texts at once."""

    @abstractmethod
    def weighted_log_tail(self, score: float, weights: Floats) -> float:
        """The same for one text, with each term multiplied by its weight."""

    @abstractmethod
    def levels(self) -> tuple[Floats, Floats]:
        """The lower edges of some ranges that hold all the evidence, and each range's chance."""

    def ratio(self, evidence: Floats) -> Floats:
        """How much likelier the evidence is under a shift upward than by chance. Its mean is 1."""
        t = self._bounded(np.asarray(self.marked_shift / np.sqrt(self.variance)))
        return np.exp(t * evidence - self.cumulant(t))

    def _bounded(self, t: Floats) -> Floats:
        return t


@dataclass(frozen=True)
class Exponential(NullDistribution):
    """The null distribution of evidence such as -ln(1 - u), for a uniform PRF value u.

    Args:
        shares: For evidence that is a weighted sum of several such terms, their weights.

    Example:
        >>> from hfwm.stats.laws import Exponential
        >>> Exponential((0.75, 0.25)).variance
        0.625
    """

    shares: tuple[float, ...] = (1.0,)

    @property
    def mean(self) -> float:
        return sum(self.shares)

    @property
    def variance(self) -> float:
        return sum(share**2 for share in self.shares)

    def cumulant(self, t: Floats) -> Floats:
        return -np.log1p(-np.multiply.outer(t, self.shares)).sum(-1)

    def log_tail(self, scores: Floats, counts: Ids) -> Floats:
        shares = [share for share in self.shares if share]
        if len(set(shares)) == 1:
            return tails.gamma_tail(scores / shares[0], counts * len(shares))
        return tails.exponential_mixture_tail(scores, counts, np.array(shares))

    def weighted_log_tail(self, score: float, weights: Floats) -> float:
        scales, once = np.outer(weights, self.shares).ravel(), np.ones(1, np.int64)
        return float(tails.exponential_mixture_tail(np.array([score]), once, scales)[0])

    def levels(self) -> tuple[Floats, Floats]:
        # The evidence is the time that it takes to pass through one stage for each share.
        rates = 1 / np.array([share for share in self.shares if share])
        edges = np.arange(48) / 4 * max(self.shares)
        stages = np.diag(-rates) + np.diag(rates[:-1], 1)
        beyond = linalg.expm(edges[:, None, None] * stages)[:, 0].sum(1)
        return edges, -np.diff(beyond, append=0)

    def _bounded(self, t: Floats) -> Floats:
        # The cumulant function is infinite from 1 / share on.
        return t / (1 + t * max(self.shares))


@dataclass(frozen=True)
class Binomial(NullDistribution):
    """The null distribution of evidence that counts successes, such as being on a green list.

    Args:
        chance: The chance of each success.
        trials: How many tries one token has.
        marked_shift: About how many standard deviations a marked token lies above the mean.
            Only `locate` uses it, and a wrong value costs power, never validity.

    Example:
        >>> from hfwm.stats.laws import Binomial
        >>> Binomial(0.5, trials=30).mean
        15.0
    """

    chance: float
    trials: int = 1
    marked_shift: float = NullDistribution.marked_shift

    @property
    def mean(self) -> float:
        return self.trials * self.chance

    @property
    def variance(self) -> float:
        return self.mean * (1 - self.chance)

    def cumulant(self, t: Floats) -> Floats:
        return self.trials * np.logaddexp(np.log1p(-self.chance), np.log(self.chance) + t)

    def log_tail(self, scores: Floats, counts: Ids) -> Floats:
        return tails.binomial_tail(scores, counts * self.trials, self.chance)

    def levels(self) -> tuple[Floats, Floats]:
        hits = np.arange(self.trials + 1.0)
        at_least = np.exp(tails.binomial_tail(hits, np.full(len(hits), self.trials), self.chance))
        return hits, -np.diff(at_least, append=0)

    def weighted_log_tail(self, score: float, weights: Floats) -> float:
        steps, counts = np.unique(np.rint(weights / WEIGHT_STEP).astype(int), return_counts=True)
        pmfs = np.zeros((len(steps), steps.max() + 1))
        pmfs[:, 0] = 1 - self.chance
        pmfs[np.arange(len(steps)), steps] = self.chance
        return tails.lattice_tail(round(score / WEIGHT_STEP), pmfs, counts * self.trials)
