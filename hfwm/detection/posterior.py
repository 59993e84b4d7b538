"""Locates marked passages with a hidden Markov chain. docs/statistics.md has the proof."""

import math

import numpy as np
from scipy.special import logsumexp

from hfwm.arrays import Floats, compiled
from hfwm.detection.statistics import Statistic
from hfwm.results.score import Passage

# Each chain: its prior weight, and the chances of starting marked, of entering and of leaving.
CHAINS = (
    (0.2, 1.0, 0.0, 0.0),  # all marked
    (0.5, 0.1, 1e-4, 3e-3),  # few long passages
    (0.3, 0.1, 1e-3, 1e-2),  # several short ones
)
# Unmarked stretches often pass a posterior of a half by luck, but seldom get this far.
LOWEST_PEAK = 0.75
SHARE_WEIGHTS = (0.9, 0.1)  # the prior weights of `Statistic.marked_shares`


def posterior(
    statistic: Statistic, stream: int | None, run: slice, log_fpr: float
) -> tuple[float, list[Passage]]:
    """The document's ln p, and its passages if that is at most `log_fpr`."""
    ratios = statistic.ratios(stream, run)
    n = len(ratios)
    runs = [
        _forward_backward(1 + share * (ratios - 1), *chain[1:])
        for share in statistic.marked_shares
        for chain in CHAINS
    ]
    priors = np.outer(SHARE_WEIGHTS, [chain[0] for chain in CHAINS]).ravel()
    log_weights = np.log(priors) + [log_ratio for log_ratio, _ in runs]
    log_total = logsumexp(log_weights)
    # The total is a likelihood ratio with mean 1, so Markov's inequality bounds p by its inverse.
    log_p = min(0.0, -float(log_total))
    if log_p > log_fpr:
        return log_p, []
    marked = np.exp(log_weights - log_total) @ np.stack([chances for _, chances in runs])
    edges = np.flatnonzero(np.diff(marked > 0.5, prepend=False, append=False)).reshape(-1, 2)
    peak = min(LOWEST_PEAK, marked.max())
    passages = [(a, b) for a, b in edges.tolist() if marked[a:b].max() >= peak]
    log_spans = math.log(n * (n + 1) / 2)
    return log_p, [
        Passage(
            a,
            b,
            statistic.log_tail(statistic.values(stream, slice(a, b)).sum(), slice(a, b))
            + log_spans,
        )
        for a, b in passages
    ]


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
