"""Figures with 95% intervals.

Answers to one prompt are alike, and under some schemes they are copies. So each figure is a mean
over prompts, and its interval counts the prompts, not the answers.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import pairwise
from statistics import fmean, stdev

from scipy import stats

TAIL = 0.025
# Pairs of a group, which is the number of a prompt or of a human text, and a value.
type Observations = Iterable[tuple[int, float]]


@dataclass(frozen=True)
class Estimate:
    """A figure, its 95% interval if there is one, and how many prompts or texts it rests on."""

    value: float
    low: float | None
    high: float | None
    n: int


def rate(observations: Observations) -> Estimate | None:
    """A share, with Clopper and Pearson's interval, which holds at 0% and 100% too."""
    if not (values := _by_group(observations)):
        return None
    n, hits = len(values), math.fsum(values)
    low = stats.beta.ppf(TAIL, hits, n - hits + 1) if hits > 0 else 0
    high = stats.beta.isf(TAIL, hits + 1, n - hits) if hits < n else 1
    return Estimate(hits / n, float(low), float(high), n)


def mean(
    observations: Observations, low: float = -math.inf, high: float = math.inf
) -> Estimate | None:
    """A mean, with Student's interval cut to the range that the values can take."""
    values = _by_group(observations)
    if (n := len(values)) < 2:
        return Estimate(values[0], None, None, 1) if n else None
    value, margin = fmean(values), float(stats.t.isf(TAIL, n - 1)) * stdev(values) / math.sqrt(n)
    return Estimate(value, max(low, value - margin), min(high, value + margin), n)


def exponential(logs: Estimate | None) -> Estimate | None:
    """From a mean of logarithms to the geometric mean."""
    if logs is None:
        return None
    low, high = (None if end is None else math.exp(min(end, 700)) for end in (logs.low, logs.high))
    return Estimate(math.exp(logs.value), low, high, logs.n)


def length_needed(shares: Mapping[int, Estimate | None], goal: float = 0.95) -> int | None:
    """The length from which a share stays at the goal, by a straight line between two lengths."""
    points = sorted((length, share.value) for length, share in shares.items() if share)
    if not points or points[-1][1] < goal:
        return None
    for (short, low), (long, high) in reversed([*pairwise(points)]):
        if low < goal:
            return round(short + (long - short) * (goal - low) / (high - low))
    return points[0][0]


def _by_group(observations: Observations) -> list[float]:
    groups = defaultdict(list)
    for group, value in observations:
        groups[group].append(value)
    return [fmean(values) for values in groups.values()]
