"""The "replay" test: rerun each token's race against its rivals. See docs/statistics.md."""

from dataclasses import dataclass
from functools import cache
from importlib.resources import files

import numpy as np
from scipy import sparse, special

from hfwm.arrays import Floats, Ids
from hfwm.detection.features import SHARPNESS, features
from hfwm.detection.reader import Reading
from hfwm.detection.selection import Selection
from hfwm.detection.statistics import Statistic, Stream, Subset
from hfwm.schemes.race import RaceScheme
from hfwm.stats.tails import lattice_tail

# A race's outcome is one cell of a grid over E / (E + E') and E + E', where E is the token's
# clock and E' its best rival's. Unmarked, these are independent, uniform and Gamma(2).
SHARE_EDGES = special.expit(np.r_[-8, -7, -6, np.linspace(-5.4, 3, 22), 4])
TOTAL_QUANTILES = np.array([0.08, 0.25, 0.5, 0.75, 0.92])
CELL_CHANCES = np.outer(
    np.diff(SHARE_EDGES, prepend=0, append=1), np.diff(TOTAL_QUANTILES, prepend=0, append=1)
).ravel()

# Scores are rounded to these levels, so that their null law is a short, exact table.
STEP = 0.125
LEVELS = np.arange(-24, 57) * STEP
# Allowing that any token may be unmarked keeps one edit from cancelling the rest.
UNMARKED_SHARE = 0.05
CHUNK = 256


def cells(clocks: Floats, rival_clocks: Floats, rival_log_probs: Floats) -> Ids:
    """[...] clocks and [..., rivals] rivals' clocks -> [...] cells."""
    weights = special.softmax(SHARPNESS * rival_log_probs.astype(float), axis=-1)
    total = clocks + (rival_clocks / weights).min(-1)
    row = np.searchsorted(SHARE_EDGES, clocks / total)
    column = np.searchsorted(special.gammaincinv(2, TOTAL_QUANTILES), total)
    return row * (len(TOTAL_QUANTILES) + 1) + column


@dataclass(frozen=True)
class FittedScore:
    """A small network, from `fitting/fit.py`, that predicts a marked token's cell."""

    version: int
    layers: list[tuple[Floats, Floats]]

    def ratios(self, inputs: Floats) -> Floats:
        """[tokens, cells], each cell's chance when marked over its chance when not."""
        for weight, bias in self.layers[:-1]:
            inputs = inputs @ weight + bias
            inputs = inputs * special.expit(inputs)
        weight, bias = self.layers[-1]
        return special.softmax(inputs @ weight + bias + np.log(CELL_CHANCES), axis=1) / CELL_CHANCES


@cache
def fitted_score() -> FittedScore:
    with files(__package__).joinpath("replay_score.npz").open("rb") as file, np.load(file) as data:
        layers = [(data[f"weight{i}"], data[f"bias{i}"]) for i in range(len(data) // 2)]
        return FittedScore(int(data["version"]), layers)


def network_inputs(token_features: Floats, clock_correlation: Floats | float) -> Floats:
    noise = np.sqrt(1 - np.square(clock_correlation)) * np.ones(len(token_features))
    return np.column_stack([token_features, 3 * noise])


def _level(ratio: Floats) -> Ids:
    return np.rint((np.log(ratio) - LEVELS[0]) / STEP).clip(0, len(LEVELS) - 1).astype(np.int64)


class ReplayStatistic(Statistic):
    def __init__(self, scheme: RaceScheme, selection: Selection, reading: Reading) -> None:
        super().__init__(scheme, selection)
        self.reading = reading[selection.places]
        n, n_levels = len(selection.places), len(LEVELS)
        # With two keys, a token's ratio is the mixture of its ratios under each.
        first, second = (*scheme.shares, 0)[:2]
        self.mixed = _level(first * np.exp(LEVELS)[:, None] + second * np.exp(LEVELS))
        mixing = sparse.eye_array(n_levels, format="csr")[self.mixed.ravel()]

        # Each token's score for every cell, and so its null law, is fixed before the key is used.
        self.table = np.empty((n, len(CELL_CHANCES)), np.uint8)
        self.laws = np.empty((n, n_levels))
        own = features(reading, selection.ids, selection.starts)[selection.places]
        for start in range(0, n, CHUNK):
            rows = slice(start, start + CHUNK)
            ratios = fitted_score().ratios(network_inputs(own[rows], scheme.clock_correlation))
            levels = self.table[rows] = _level(UNMARKED_SHARE + (1 - UNMARKED_SHARE) * ratios)
            laws = np.stack([np.bincount(row, CELL_CHANCES, n_levels) for row in levels])
            if second:
                laws = (laws[:, :, None] * laws[:, None, :]).reshape(len(laws), -1) @ mixing
            self.laws[rows] = laws
        self.means = (self.laws * LEVELS).sum(1)
        self.variances = (self.laws * (LEVELS - self.means[:, None]) ** 2).sum(1)
        self.mean_ratios = (self.laws * np.exp(LEVELS)).sum(1)

    def values(self, stream: Stream, subset: Subset) -> Floats:
        contexts, tokens = self.prf_inputs(stream, subset)
        reading, levels = self.reading[subset], []
        for uniforms in self.scheme.prf_values(contexts, np.hstack([tokens, reading.rivals])):
            clocks = -np.log(np.maximum(uniforms.astype(float), 1e-300))
            observed = cells(clocks[:, 0], clocks[:, 1:], reading.rival_log_probs)
            levels.append(self.table[np.arange(len(self.table))[subset], observed])
        return LEVELS[self.mixed[levels[0], levels[-1]]]

    def log_tail(self, total: float, subset: Subset) -> float:
        laws = self.laws[subset]
        return lattice_tail(
            round((total - len(laws) * LEVELS[0]) / STEP), laws, np.ones(len(laws), np.int64)
        )

    def ratios(self, stream: Stream, subset: Subset) -> Floats:
        return np.exp(self.values(stream, subset)) / self.mean_ratios[subset]
