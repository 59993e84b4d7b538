"""Tail probabilities: each function gives ln P(S >= score), for a sum S of independent terms."""

from collections.abc import Callable

import numpy as np
from scipy import special

from hfwm.arrays import Floats, Ids, compiled

# t -> the sum's cumulant function K(t) and its first two derivatives
Cumulants = Callable[[Floats], tuple[Floats, Floats, Floats]]

UNDERFLOW = 1e-290
# A sum is smooth if it has more distinct distributions, and more lattice steps of spread.
FEW_PMFS, SMOOTH_SPREAD = 40, 20


def gamma_tail(scores: Floats, counts: Ids) -> Floats:
    """A sum of `counts` standard exponentials."""
    tail = special.gammaincc(counts, scores)
    log_tail = np.log(np.maximum(tail, UNDERFLOW))
    if (deep := tail < UNDERFLOW).any():
        # Out here the terms of the series fall off geometrically, which bounds it tightly.
        x, n = scores[deep], counts[deep]
        log_tail[deep] = (n - 1) * np.log(x) - x - special.gammaln(n) - np.log1p(-(n - 1) / x)
    return log_tail


def binomial_tail(scores: Floats, trials: Ids, chance: float) -> Floats:
    """The number of successes in `trials` tries."""
    tail = np.where(scores > 0, special.betainc(scores, trials - scores + 1, chance), 1)
    log_tail = np.log(np.maximum(tail, UNDERFLOW))
    if (deep := tail < UNDERFLOW).any():
        k, n = scores[deep], trials[deep]
        ways = -np.log1p(n) - special.betaln(k + 1, n - k + 1)
        first = ways + k * np.log(chance) + (n - k) * np.log1p(-chance)
        log_tail[deep] = first - np.log1p(-(n - k) / (k + 1) * chance / (1 - chance))
    return log_tail


def exponential_mixture_tail(scores: Floats, counts: Ids, scales: Floats) -> Floats:
    """A sum of `counts` standard exponentials at each of the `scales`."""

    def cumulants(t: Floats) -> tuple[Floats, Floats, Floats]:
        tilted = t[:, None] * scales
        means = scales / (1 - tilted)
        return -counts * np.log1p(-tilted).sum(1), counts * means.sum(1), counts * (means**2).sum(1)

    scores = np.maximum(scores, 1e-12)
    t = _saddlepoint(cumulants, scores, -counts * len(scales) / scores, float(1 / scales.max()))
    return _tail_at(t, cumulants, scores)


def lattice_tail(score: int, pmfs: Floats, counts: Ids) -> float:
    """A sum of `counts[i]` samples from each `pmfs[i]`, a table of the chances of 0, 1, 2, ...

    Exact where that is cheap, which covers the short sums that a saddlepoint gets wrong.
    """
    values = np.arange(pmfs.shape[1])
    with np.errstate(divide="ignore"):
        log_pmfs = np.log(pmfs)

    def tilt(t: Floats) -> tuple[Floats, Floats]:
        exponents = log_pmfs + t * values
        peaks = exponents.max(1, keepdims=True)
        tilted = np.exp(exponents - peaks)
        totals = tilted.sum(1, keepdims=True)
        return tilted / totals, counts @ (peaks + np.log(totals))

    def cumulants(t: Floats) -> tuple[Floats, Floats, Floats]:
        tilted, cumulant = tilt(t)
        means = tilted @ values
        variance = counts @ (tilted * (values - means[:, None]) ** 2).sum(1)
        return cumulant, np.array([counts @ means]), np.array([variance + 1e-12])

    _, mean, variance = cumulants(np.zeros(1))
    if score <= mean[0] - 8 * np.sqrt(variance[0]):
        return 0.0
    midpoint = np.array([score - 0.5])
    t = _saddlepoint(cumulants, midpoint, -40.0, 40.0)
    upward = np.maximum(t, 0)
    spread = np.sqrt(cumulants(upward)[2][0])
    if len(pmfs) > FEW_PMFS and (spread > SMOOTH_SPREAD or len(pmfs) > 100 * FEW_PMFS):
        return float(_tail_at(t, cumulants, midpoint, lattice=True)[0])
    # Tilting moves the distribution's bulk to the score, where a Fourier transform resolves it.
    tilted, cumulant = tilt(upward)
    size = 2 ** int(32 * spread + 16 * len(values)).bit_length()
    spectra = np.fft.rfft(tilted, size)
    # Complex powers are slow, and at most frequencies their product is too small to matter.
    matters = counts @ np.log(np.abs(spectra) + 1e-300) > -45
    spectrum = np.zeros(len(matters), complex)
    spectrum[matters] = (spectra[:, matters] ** counts[:, None]).prod(0)
    pmf_of_sum = np.fft.irfft(spectrum, size)
    above = np.arange(size // 2)
    tail = pmf_of_sum[(score + above) % size] @ np.exp(-upward * above)
    return min(0.0, float(cumulant[0] - upward[0] * score + np.log(max(tail, 1e-12))))


class TailTable:
    """Saddlepoint tails for many sums of a few kinds of term, from a table that is made once.

    Args:
        pmfs: [kinds, values], each kind's chance of each value.
        values: Evenly spaced.
        step: Their spacing.
    """

    # The tilts are dense near 0, where long sums need them, and leave 0 itself out.
    TILTS = 0.02 * np.sinh(np.arange(-219.5, 280) / 40)

    def __init__(self, pmfs: Floats, values: Floats, step: float) -> None:
        tilted = pmfs * np.exp(self.TILTS[:, None, None] * values)
        totals = tilted.sum(2)
        means = tilted @ values / totals
        variances = (tilted * (values - means[..., None]) ** 2).sum(2) / totals
        self.step, self.cumulants = step, np.stack([np.log(totals), means, variances], 1)

    def log_tails(self, scores: Floats, counts: Ids) -> Floats:
        """For [sums] scores, each of [sums, kinds] terms."""
        return special.log_ndtr(-_deviates(self.TILTS, self.cumulants, self.step, scores, counts))


@compiled
def _deviates(tilts: Floats, cumulants: Floats, step: float, scores: Floats, counts: Ids) -> Floats:
    """The normal deviate of `_tail_at`, which is nearly straight between two tilts' means."""
    deviates, ends = np.empty(len(scores)), np.empty((2, 2))
    for row in range(len(scores)):
        score, low, high = scores[row] - step / 2, 0, len(tilts) - 1
        while high - low > 1:
            middle = (low + high) // 2
            is_below = (cumulants[middle, 1] * counts[row]).sum() <= score
            low, high = (middle, high) if is_below else (low, middle)
        for end, at in enumerate((low, high)):
            t, (cumulant, mean, variance) = tilts[at], (cumulants[at] * counts[row]).sum(1)
            w = np.sign(t) * np.sqrt(2 * (t * mean - cumulant))
            u = 2 * np.sinh(t * step / 2) / step * np.sqrt(variance)
            ends[end] = mean, w + np.log(u / w) / w
        # Past the last tilt this gives that tilt's tail, which errs on the safe side.
        deviates[row] = np.interp(score, ends[:, 0], ends[:, 1]) if score >= ends[0, 0] else -np.inf
    return deviates


def _saddlepoint(cumulants: Cumulants, scores: Floats, low: Floats | float, high: float) -> Floats:
    """Solve K'(t) = score by Newton's method, bisecting where a step leaves the bracket."""
    t = np.zeros(len(scores))
    for _ in range(200):
        _, mean, variance = cumulants(t)
        # A solved row stays put, so that its result does not depend on the rest of the batch.
        unsolved = np.abs(scores - mean) > 1e-9 * np.sqrt(variance) + 1e-12 * np.abs(scores)
        if not unsolved.any():
            break
        below, above = np.where(mean < scores, t, low), np.where(mean < scores, high, t)
        newton = t + (scores - mean) / variance
        step = np.where((below < newton) & (newton < above), newton, (below + above) / 2)
        t, low, high = np.where(unsolved, step, t), below, above  # type: ignore[assignment]
    return t


def _tail_at(t: Floats, cumulants: Cumulants, scores: Floats, lattice: bool = False) -> Floats:
    """The Lugannani-Rice tail, in Barndorff-Nielsen's form, which suits logs."""
    # At the mean the formula is 0/0, so there it is taken just below.
    offset = 2e-3 / np.sqrt(cumulants(np.zeros_like(t))[2])
    central = np.abs(t) < offset
    t = np.where(central, -offset, t)
    cumulant, mean, variance = cumulants(t)
    w = np.sign(t) * np.sqrt(2 * (t * np.where(central, mean, scores) - cumulant))
    u = (2 * np.sinh(t / 2) if lattice else t) * np.sqrt(variance)
    return special.log_ndtr(-(w + np.log(u / w) / w))
