"""Finds passages with hidden Markov chains, and a p-value for that. See docs/statistics.md."""

import math
import zlib
from functools import cached_property, lru_cache

import numpy as np

from hfwm.arrays import Floats
from hfwm.detection.chains import (
    ENTER,
    START,
    WEIGHT,
    forward_backward,
    log_ratio,
    sample_ratios,
)
from hfwm.detection.statistics import Statistic
from hfwm.results.score import Passage

# Each chain: its prior weight, how many passages it expects, and the chance of leaving one.
CHAINS = ((0.6, 1, 3e-3), (0.4, 8, 1e-2))
SHARE_WEIGHTS = (0.8, 0.2)  # the prior weights of `Statistic.marked_shares`
SHORTEST = 2048  # A shorter text expects as many passages a token as one of this length.
# Unmarked stretches often pass a posterior of a half by luck, but seldom get this far.
LOWEST_PEAK = 0.75

# 1/E is a valid p-value, and about this many times the true one, which is found by simulation.
TYPICAL_CAUTION = 50
N_SAMPLES, MOST_SAMPLED_TOKENS = 500, 10**8
# From this ln E on, a text is flagged at any usual rate, and simulating would only take time.
DECISIVE = 30


class Posterior:
    """One search, of a run of counted tokens in one stream.

    Args:
        statistic: The test.
        run: Which of its counted tokens are searched.
        ratios: Their likelihood ratios.
        n_entries: In a window, passages must begin among so many of them. Otherwise None.

    Attributes:
        log_e: ln of the ratio E, averaged over the labellings that have a passage.
    """

    def __init__(
        self, statistic: Statistic, run: slice, ratios: Floats, n_entries: int | None
    ) -> None:
        self.statistic, self.run, self.ratios = statistic, run, ratios
        self.n_entries = len(ratios) if n_entries is None else max(1, n_entries)
        self.chains = _chains(statistic.marked_shares, self.n_entries, n_entries is not None)
        self.log_e = log_ratio(ratios, self.chains, self.n_entries, True)

    def may_reach(self, log_p: float) -> bool:
        """Whether the p-value can be expected to come this low."""
        return -self.log_e - math.log(TYPICAL_CAUTION) <= log_p

    def log_p(self, worth: float) -> float:
        """ln of the p-value. Unless that may come under `worth`, it is simply 1/E."""
        is_close = self.may_reach(worth) and self.log_e < DECISIVE
        return self._log_tail(self.log_e) if is_close else min(0.0, -self.log_e)

    def passages(self, worth: float) -> list[Passage]:
        """The runs that are probably marked. Each has the p-value of its own part of E."""
        marked, passages = self._chances(), []
        edges = np.flatnonzero(np.diff(marked > 0.5, prepend=False, append=False)).reshape(-1, 2)
        peak = min(LOWEST_PEAK, float(marked.max()))
        for start, stop in edges.tolist():
            if marked[start:stop].max() >= peak and start < self.n_entries:
                log_p = -self._log_e_within(start, stop)
                is_close = worth < log_p <= worth + math.log(TYPICAL_CAUTION)
                passages.append(Passage(start, stop, self._log_tail(-log_p) if is_close else log_p))
        return passages

    def _log_tail(self, log_e: float) -> float:
        # With the text itself among the samples, importance sampling gives a valid p-value.
        inverses = np.exp(-self._samples[self._samples >= log_e])
        return min(0.0, math.log((math.exp(-log_e) + inverses.sum()) / (1 + len(self._samples))))

    @cached_property
    def _samples(self) -> Floats:
        kinds, ratios, pmfs = self.statistic.ratio_tables
        used, kinds = np.unique(kinds[self.run], return_inverse=True)
        # Over a random key the seed is random too, and says nothing about the PRF values.
        tokens = self.statistic.selection.tokens[self.run].tobytes()
        rng = np.random.default_rng(
            [zlib.crc32(tokens), *self.statistic.scheme.fingerprint.encode()]
        )
        n = min(N_SAMPLES, MOST_SAMPLED_TOKENS // len(kinds))
        return sample_ratios(kinds, ratios[used], pmfs[used], self.chains, self.n_entries, n, rng)

    def _log_e_within(self, start: int, stop: int) -> float:
        """At most the part of E from the labellings that mark nothing outside this run."""
        chains = self.chains.copy()
        chains[:, WEIGHT] *= (1 - chains[:, START]) * (1 - chains[:, ENTER]) ** self.n_entries
        chains[:, START] = chains[:, ENTER]
        return log_ratio(self.ratios[start:stop], chains, self.n_entries - start, False)

    def _chances(self) -> Floats:
        shares = self.statistic.marked_shares
        all_marked = [
            (0.2 * w, 1, 0, 0, share) for w, share in zip(SHARE_WEIGHTS, shares, strict=True)
        ]
        chains = [*_chains(shares, max(len(self.ratios), 4 * SHORTEST), False), *all_marked]
        log_totals, chances = zip(
            *(forward_backward(self.ratios, np.array(chain, float)) for chain in chains),
            strict=True,
        )
        return np.exp(log_totals - np.logaddexp.reduce(log_totals)) @ np.stack(chances)


@lru_cache(maxsize=4096)
def _chains(shares: tuple[float, float], n_entries: int, is_window: bool) -> Floats:
    """The chains, weighted so that the labellings with a passage have a total prior of 1."""
    rows = []
    for share_weight, share in zip(SHARE_WEIGHTS, shares, strict=True):
        for weight, n_passages, leave in CHAINS:
            enter = (1 if is_window else n_passages) / max(n_entries, SHORTEST)
            # An answer often opens a text, but a window's first token is like any other.
            start = enter if is_window else max(enter, 0.1 * min(1, n_entries / SHORTEST))
            rows.append((share_weight * weight, start, enter, leave, share))
    chains = np.array(rows)
    chances = 1 - (1 - chains[:, START]) * (1 - chains[:, ENTER]) ** (n_entries - 1)
    chains[:, WEIGHT] /= chains[:, WEIGHT] @ chances
    return chains
