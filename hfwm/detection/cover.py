"""TextSeal's localizer: the best of a fixed set of windows, paying for each one tried."""

import math

import numpy as np
from scipy import special

from hfwm.arrays import Ids
from hfwm.detection.statistics import Statistic, Subset
from hfwm.results.score import Passage

SHORTEST = 64
MAX_REGIONS = 5


def cover(
    statistic: Statistic, run: slice, stream: int | None, log_fpr: float, log_cost: float
) -> tuple[float, list[Passage]]:
    """The ln p of a run of counted tokens, and its passages if they pass `log_fpr` at this cost."""
    log_fpr -= log_cost
    values, tokens = statistic.values(stream, run), np.arange(run.start, run.stop)
    n = len(values)

    def log_tail(subset: Subset) -> float:
        return statistic.log_tail(float(values[subset].sum()), tokens[subset])

    starts, stops = _windows(n)
    excess = np.concatenate([[0], np.cumsum(values - statistic.means[run])])
    variance = np.concatenate([[0], np.cumsum(statistic.variances[run])])
    z = (excess[stops] - excess[starts]) / np.sqrt(variance[stops] - variance[starts] + 1e-12)
    # Exact tails are slow, and most of a long text's windows could never pay their cost.
    if special.log_ndtr(-max(z.max(), excess[-1] / math.sqrt(variance[-1] + 1e-12))) > -log_cost:
        return 0.0, []
    # The answer is the best of three tests: the whole, one window, and a union of windows.
    log_three, log_windows = math.log(3), math.log(len(z))
    whole = best = log_tail(slice(0, n)) + log_three
    passages: list[Passage] = []
    while len(passages) < MAX_REGIONS and z.max() > -np.inf:
        start, stop = int(starts[z.argmax()]), int(stops[z.argmax()])
        alone = log_tail(slice(start, stop)) + log_windows + log_three
        if not passages:
            best = min(best, alone)
        if alone > log_fpr:
            break
        passages.append(Passage(start, stop, alone))
        z[(starts < stop) & (stops > start)] = -np.inf
        union = np.concatenate([np.arange(p.start, p.stop) for p in passages])
        choices = MAX_REGIONS * math.comb(len(z), len(passages))
        best = min(best, log_tail(union) + math.log(choices) + log_three)
    if not passages and whole <= log_fpr:
        passages = [Passage(0, n, whole)]
    return min(0.0, best), sorted(passages)


def _windows(n: int) -> tuple[Ids, Ids]:
    """Every power-of-two length, at half-length steps and flush with the end."""
    lengths = [2**power for power in range(SHORTEST.bit_length() - 1, n.bit_length())] or [n]
    starts = [np.append(np.arange(0, n - size, max(1, size // 2)), n - size) for size in lengths]
    stops = [first + size for first, size in zip(starts, lengths, strict=True)]
    return np.concatenate(starts), np.concatenate(stops)
