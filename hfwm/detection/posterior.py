"""Locates marked passages with a hidden Markov chain. docs/statistics.md has the proof."""

import math

import numpy as np

from hfwm.arrays import Floats, compiled
from hfwm.detection.statistics import Statistic
from hfwm.results.score import Passage

# Each chain: its prior weight, and the chances of starting marked, of entering and of leaving.
CHAINS = (
    (0.2, 1.0, 0.0, 0.0),  # all marked
    (0.5, 0.1, 1e-4, 3e-3),  # few long passages
    (0.3, 0.1, 1e-3, 1e-2),  # several short ones
)
# The chance that a window's passage ends at any one token.
LEAVE_PASSAGE = 4e-3
# Unmarked stretches often pass a posterior of a half by luck, but seldom get this far.
LOWEST_PEAK = 0.75
SHARE_WEIGHTS = (0.9, 0.1)  # the prior weights of `Statistic.marked_shares`


def posterior(
    statistic: Statistic, stream: int | None, log_fpr: float
) -> tuple[float, list[Passage]]:
    """The text's ln p and, if that is at most `log_fpr`, its passages of counted tokens."""
    ratios = statistic.ratios(stream, slice(None))
    fits = [
        _forward_backward(1 + share * (ratios - 1), *chain[1:])
        for share in statistic.marked_shares
        for chain in CHAINS
    ]
    priors = np.outer(SHARE_WEIGHTS, [chain[0] for chain in CHAINS]).ravel()
    log_weights = np.log(priors) + [log_ratio for log_ratio, _ in fits]
    log_total = float(np.logaddexp.reduce(log_weights))
    # The total is a likelihood ratio with mean 1, so Markov's inequality bounds p by its inverse.
    log_p = min(0.0, -log_total)
    if log_p > log_fpr:
        return log_p, []

    marked = np.exp(log_weights - log_total) @ np.stack([chances for _, chances in fits])
    edges = np.flatnonzero(np.diff(marked > 0.5, prepend=False, append=False)).reshape(-1, 2)
    peak = min(LOWEST_PEAK, marked.max())
    runs = [
        slice(start, stop) for start, stop in edges.tolist() if marked[start:stop].max() >= peak
    ]
    log_spans = math.log(len(marked) * (len(marked) + 1) / 2)
    log_tails = (statistic.log_tail(statistic.values(stream, run).sum(), run) for run in runs)
    return log_p, [
        Passage(run.start, run.stop, log_tail + log_spans)
        for run, log_tail in zip(runs, log_tails, strict=True)
    ]


def posterior_of_one_passage(
    statistic: Statistic, stream: int | None, log_fpr: float, begins_before: int
) -> tuple[float, list[Passage]]:
    """As `posterior`, for a window in which one passage begins before the token of this number."""
    ratios = statistic.ratios(stream, slice(None))
    n_starts = max(1, int(np.searchsorted(statistic.selection.places, begins_before)))
    log_ratios = [
        _one_passage(1 + share * (ratios - 1), n_starts, LEAVE_PASSAGE)
        for share in statistic.marked_shares
    ]
    log_p = min(0.0, -float(np.logaddexp.reduce(np.log(SHARE_WEIGHTS) + log_ratios)))
    if log_p > log_fpr:
        return log_p, []
    # A strong passage passes even if it begins later, so the free chains place its edges.
    return log_p, posterior(statistic, stream, log_fpr=0.0)[1]


@compiled
def _forward_backward(
    ratios: Floats, start: float, enter: float, leave: float
) -> tuple[float, Floats]:
    """ln of the ratio averaged over all paths, and each token's chance of being marked."""
    chances = np.empty(len(ratios))
    predicted, log_ratio = start, 0.0
    for t, ratio in enumerate(ratios):
        total = predicted * ratio + (1 - predicted)
        log_ratio += math.log(total)
        chances[t] = predicted * ratio / total
        predicted = chances[t] * (1 - leave) + (1 - chances[t]) * enter
    if leave > 0:
        for t in range(len(ratios) - 2, -1, -1):
            predicted = chances[t] * (1 - leave) + (1 - chances[t]) * enter
            later = chances[t + 1]
            chances[t] *= (1 - leave) * later / predicted + leave * (1 - later) / (1 - predicted)
    return log_ratio, chances


@compiled
def _one_passage(ratios: Floats, n_starts: int, leave: float) -> float:
    """ln of the ratio averaged over single passages that begin in the first `n_starts` tokens."""
    inside = ended = -np.inf  # ln of the totals of the passages that go on, and that have ended
    for t, ratio in enumerate(ratios):
        ended = np.logaddexp(ended, inside + math.log(leave))
        inside += math.log1p(-leave)
        if t < n_starts:
            inside = np.logaddexp(inside, -math.log(n_starts))
        inside += math.log(ratio)
    return np.logaddexp(inside, ended)
