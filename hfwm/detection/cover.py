"""TextSeal's localizer: the best of a fixed set of windows, paying for each one tried."""

import math

import numpy as np

from hfwm.detection.evidence import Evidence
from hfwm.detection.posterior import Passage
from hfwm.schemes.base import Ids

SHORTEST = 64
MAX_REGIONS = 5


def cover(evidence: Evidence, log_fpr: float) -> tuple[float, list[Passage]]:
    """The document's ln p, and its passages if that is at most `log_fpr`."""
    n = len(evidence.values)
    starts, stops = _windows(n)
    excess = np.concatenate([[0], np.cumsum(evidence.values - evidence.means)])
    variance = np.concatenate([[0], np.cumsum(evidence.variances)])
    z = (excess[stops] - excess[starts]) / np.sqrt(variance[stops] - variance[starts] + 1e-12)
    # The answer is the best of three tests: the whole, one window, and a union of windows.
    log_three, log_windows = math.log(3), math.log(len(z))
    whole = best = evidence.log_tail(slice(0, n)) + log_three
    passages: list[Passage] = []
    while len(passages) < MAX_REGIONS and z.max() > -np.inf:
        start, stop = int(starts[z.argmax()]), int(stops[z.argmax()])
        alone = evidence.log_tail(slice(start, stop)) + log_windows + log_three
        if not passages:
            best = min(best, alone)
        if alone > log_fpr:
            break
        passages.append((start, stop, alone))
        z[(starts < stop) & (stops > start)] = -np.inf
        union = np.concatenate([np.arange(a, b) for a, b, _ in passages])
        choices = MAX_REGIONS * math.comb(len(z), len(passages))
        best = min(best, evidence.log_tail(union) + math.log(choices) + log_three)
    if not passages and whole <= log_fpr:
        passages = [(0, n, whole)]
    return min(0.0, best), sorted(passages)


def _windows(n: int) -> tuple[Ids, Ids]:
    """Every power-of-two length, at half-length steps and flush with the end."""
    lengths = [2**power for power in range(SHORTEST.bit_length() - 1, n.bit_length())] or [n]
    starts = [np.append(np.arange(0, n - size, max(1, size // 2)), n - size) for size in lengths]
    stops = [first + size for first, size in zip(starts, lengths, strict=True)]
    return np.concatenate(starts), np.concatenate(stops)
