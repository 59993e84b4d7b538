"""The mechanism of the "fitted" and "replay" tests: a table of scores for each token.

The outcome of a token's race falls in one of a few cells, whose chances over a random key are known
exactly. A network that sees only the text says how much likelier each cell is under the mark, and
the logarithm of that is the score. A poor network costs power, never validity.
"""

from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Self

import numpy as np
from scipy import sparse

from hfwm.arrays import Codes, Floats, Ids
from hfwm.detection.statistics import RatioTables, Statistic, Stream, Subset
from hfwm.stats.tails import lattice_tail

# Scores are rounded to these levels, so that their null distribution is a short, exact table.
STEP = 1 / 16
LEVELS = np.arange(-32, 97) * STEP


def level_of(ratios: Floats) -> Codes:
    """The index of the level that is nearest to each likelihood ratio's logarithm."""
    return np.rint((np.log(ratios) - LEVELS[0]) / STEP).clip(0, len(LEVELS) - 1).astype(np.uint8)


@dataclass(frozen=True)
class ScoreTables:
    """The scores of some kinds of token, and how each kind's is distributed over a random key."""

    levels: Codes  # [kinds, cells], under one key
    mixed: Codes  # [levels, levels], from the levels under the first key and the second
    pmfs: Floats  # [kinds, levels]
    means: Floats  # [kinds]
    variances: Floats  # [kinds]
    mean_ratios: Floats  # [kinds], which rounding has moved a little from 1

    @classmethod
    def build(
        cls, ratios: Iterable[Floats], cell_chances: Floats, shares: tuple[float, ...]
    ) -> Self:
        """Make them from chunks of [kinds, cells] likelihood ratios, for one key or two."""
        mixed, mixing = _mixture(shares)
        levels: list[Codes] = [np.empty((0, len(cell_chances)), np.uint8)]
        pmfs: list[np.ndarray] = [np.empty((0, len(LEVELS)))]
        for chunk in ratios:
            levels.append(level_of(chunk))
            pmf: np.ndarray = np.stack(
                [np.bincount(row, cell_chances, len(LEVELS)) for row in levels[-1]]
            )
            if len(shares) > 1:
                pmf = (pmf[:, :, None] * pmf[:, None, :]).reshape(len(pmf), -1) @ mixing
            pmfs.append(pmf)

        pmf = np.concatenate(pmfs)
        means = (pmf * LEVELS).sum(1)
        variances = (pmf * (LEVELS - means[:, None]) ** 2).sum(1)
        mean_ratios = (pmf * np.exp(LEVELS)).sum(1)
        return cls(np.concatenate(levels), mixed, pmf, means, variances, mean_ratios)

    def scores(self, kinds: Ids, cells: list[Ids]) -> Floats:
        """The score of tokens of these kinds, given their cells under each key."""
        rows, table = kinds * self.levels.shape[1], self.levels.ravel()
        levels = table.take(rows + cells[0])
        if len(cells) > 1:
            pairs = levels.astype(np.int64) * len(LEVELS) + table.take(rows + cells[1])
            levels = self.mixed.ravel().take(pairs)
        return LEVELS.take(levels)


class TabledStatistic(Statistic):
    """Looks each token's score up by its kind, which the text fixes, and its cell."""

    tables: ScoreTables
    kinds: Ids  # [counted]

    @abstractmethod
    def cells(self, stream: Stream, subset: Subset) -> list[Ids]:
        """For each key, the cell that each token's race fell in."""

    def values(self, stream: Stream, subset: Subset) -> Floats:
        return self.tables.scores(self.kinds[subset], self.cells(stream, subset))

    @cached_property
    def ratio_tables(self) -> RatioTables:
        ratios = np.exp(LEVELS) / self.tables.mean_ratios[:, None]
        return RatioTables(self.kinds, ratios, self.tables.pmfs)

    def levels(self, stream: Stream, subset: Subset) -> Ids:
        return ((self.values(stream, subset) - LEVELS[0]) / STEP).astype(np.int64)

    def log_tail(self, total: float, subset: Subset) -> float:
        kinds, counts = np.unique(self.kinds[subset], return_counts=True)
        steps = round((total - counts.sum() * LEVELS[0]) / STEP)
        return lattice_tail(steps, self.tables.pmfs[kinds], counts)


@cache
def _mixture(shares: tuple[float, ...]) -> tuple[Codes, sparse.csr_array]:
    """With two keys, a token's ratio is the mixture of its ratios under each."""
    first, second = (*shares, 0)[:2]
    mixed = level_of(first * np.exp(LEVELS)[:, None] + second * np.exp(LEVELS))
    return mixed, sparse.eye_array(len(LEVELS), format="csr")[mixed.ravel().astype(np.int64)]
