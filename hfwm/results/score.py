"""What every test returns. The detector turns it into a `Detection`."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Self

import numpy as np

from hfwm.arrays import Codes, Floats
from hfwm.stats.laws import NullDistribution

# Why a text that is not flagged is "inconclusive".
Doubt = Literal["too_short", "too_predictable", "mostly_skipped", "partly_unread"]


class Passage(NamedTuple):
    """A marked run of tokens or sentences, from `start` up to but not including `stop`."""

    start: int
    stop: int
    log_p: float  # corrected for the search that found it
    payload: int | None = None


@dataclass(frozen=True, slots=True, repr=False)
class UnitScores:
    """A score broken down by token or by sentence. It is as secret as the key.

    Attributes:
        reason_codes: For each unit, an index into `reasons`.
        reasons: Why a unit did not count. The first is None, for those that did.
        values: The evidence of each unit that counted.
        means: What chance gives each of those on average, and `variances` their variance.
    """

    reason_codes: Codes
    reasons: tuple[str | None, ...]
    values: Floats
    means: Floats
    variances: Floats

    @classmethod
    def of(
        cls, reasons: Sequence[str | None], values: Floats, mean: float, variance: float
    ) -> Self:
        """For units that all have one null distribution. Those whose reason is None counted."""
        names = tuple(dict.fromkeys([None, *reasons]))
        codes = np.array([names.index(reason) for reason in reasons], np.uint8)
        return cls(codes, names, values, np.full(len(values), mean), np.full(len(values), variance))


@dataclass(slots=True)
class Score:
    """One test's finding on one text. You need it only to write a sentence scheme.

    Attributes:
        log_p: ln of the p-value, corrected for every search that the test itself made.
        statistic: The sum of the evidence, and `z_score` its standard score.
        n_scored: How many tokens or sentences counted.
        best_log_p: The lowest `log_p` that this text could have had, or 0 if too little of it
            counted. Where that is not enough to flag it, the verdict is "inconclusive".
        units: The evidence of each token or sentence.
        passages: What a search for marked passages found.
        payload: The payload that fits the text best.
        stream: The voice and payload that fit the whole text best.
        doubt: Why a mark might not have shown, if `best_log_p` does not say so already.

    Example:
        >>> from hfwm.stats.laws import Binomial
        >>> score = hfwm.Score.from_evidence([1, 1, None, 1], Binomial(0.5))
        >>> score.n_scored, round(score.log_p, 2)
        (3, -2.08)
    """

    log_p: float = field(repr=False)
    statistic: float = field(repr=False)
    z_score: float = field(repr=False)
    n_scored: int
    best_log_p: float = -math.inf
    units: UnitScores | None = None
    passages: Sequence[Passage] = field(default=(), repr=False)
    payload: int | None = None
    stream: int | None = field(default=None, repr=False)
    doubt: Doubt | None = None

    def pay(self, log_cost: float) -> None:
        """Multiply the p-values by the factor that a further search costs, given as its ln."""
        self.log_p += log_cost
        if self.passages:
            self.passages = [p._replace(log_p=p.log_p + log_cost) for p in self.passages]

    @classmethod
    def from_evidence(
        cls, evidence: Sequence[float | None], null: NullDistribution, min_scored: int = 3
    ) -> Self:
        """Add up evidence that is independent from one unit to the next.

        Args:
            evidence: A number for each unit, or None for one that repeats an earlier PRF value.
            null: The exact distribution of each number over a random key.
            min_scored: With fewer numbers, a text that is not flagged is "inconclusive".

        Returns:
            The sum, with its exact p-value.
        """
        values = np.array([value for value in evidence if value is not None], float)
        reasons = ["repeat" if value is None else None for value in evidence]
        units = UnitScores.of(reasons, values, null.mean, null.variance)
        if not (n := len(values)):
            return cls(0.0, 0.0, 0.0, 0, 0.0, units)
        total = float(values.sum())
        log_p = float(null.log_tail(np.array([total]), np.array([n]))[0])
        z_score = (total - n * null.mean) / math.sqrt(n * null.variance)
        return cls(log_p, total, z_score, n, -math.inf if n >= min_scored else 0.0, units)
