"""The "replay" test: rerun each token's race against the rivals that a reader names.

The losers' clocks are evidence too, since they were slow enough to lose. And where an editor has
replaced a token, a rival's early clock shows the one that stood there. See docs/statistics.md.
"""

from dataclasses import dataclass
from functools import cache, cached_property
from importlib.resources import files

import numpy as np
from scipy import special

from hfwm.arrays import Floats, Ids
from hfwm.detection.fitted import FittedStatistic, class_tables
from hfwm.detection.reader import Reading
from hfwm.detection.reading_features import SHARPNESS, reading_features
from hfwm.detection.score_tables import ScoreTables, TabledStatistic
from hfwm.detection.selection import Selection
from hfwm.detection.statistics import Stream, Subset
from hfwm.schemes.race import RaceScheme

# A race's outcome is one cell of a grid over E / (E + E') and E + E', where E is the token's
# clock and E' its best rival's. Unmarked, these are independent, uniform and Gamma(2).
SHARE_EDGES = special.expit(np.r_[-8, -7, -6, np.linspace(-5.4, 3, 22), 4])
TOTAL_QUANTILES = np.array([0.08, 0.25, 0.5, 0.75, 0.92])
TOTAL_EDGES = special.gammaincinv(2, TOTAL_QUANTILES)
CELL_CHANCES = np.outer(
    np.diff(SHARE_EDGES, prepend=0, append=1), np.diff(TOTAL_QUANTILES, prepend=0, append=1)
).ravel()
TOKENS_AT_ONCE = 128


def rival_weights(rival_log_probs: Floats) -> Floats:
    """The rivals' shares among themselves, as the generating model probably had them."""
    return special.softmax(SHARPNESS * rival_log_probs.astype(float), axis=-1)


def race_cells(clocks: Floats, weights: Floats) -> Ids:
    """[..., 1 + rivals] clocks, the token's first, and the rivals' weights -> [...] cells."""
    total = clocks[..., 0] + (clocks[..., 1:] / weights).min(-1)
    row = np.searchsorted(SHARE_EDGES, clocks[..., 0] / total)
    return row * (len(TOTAL_EDGES) + 1) + np.searchsorted(TOTAL_EDGES, total)


@dataclass(frozen=True)
class ReadingNetwork:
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
def reading_network() -> ReadingNetwork:
    """The network that ships with hfwm."""
    with files(__package__).joinpath("replay_score.npz").open("rb") as file, np.load(file) as data:
        layers = [(data[f"weight{i}"], data[f"bias{i}"]) for i in range(len(data) // 2)]
        return ReadingNetwork(int(data["version"]), layers)


class ReplayStatistic(TabledStatistic):
    """Gives every token a table of its own. `surprise` is the fitted test's, if it can be had."""

    scheme: RaceScheme

    def __init__(
        self, scheme: RaceScheme, selection: Selection, reading: Reading, surprise: Floats | None
    ) -> None:
        super().__init__(scheme, selection)
        inputs = reading_features(reading, selection, surprise, scheme.clock_correlation)
        chunks = (inputs[at : at + TOKENS_AT_ONCE] for at in range(0, len(inputs), TOKENS_AT_ONCE))
        ratios = (reading_network().ratios(chunk.astype(float)) for chunk in chunks)
        self.tables = ScoreTables.build(ratios, CELL_CHANCES, scheme.shares)
        self.kinds = np.arange(len(inputs))
        self.means, self.variances = self.tables.means, self.tables.variances
        self._runners = np.hstack([selection.tokens, reading.rivals[selection.places]])
        self._weights = rival_weights(reading.rival_log_probs[selection.places])

    def cells(self, stream: Stream, subset: Subset) -> list[Ids]:
        contexts, _ = self.prf_inputs(stream, subset)
        return [
            race_cells(-np.log(np.maximum(u.astype(float), 1e-300)), self._weights[subset])
            for u in self.scheme.prf_values(contexts, self._runners[subset])
        ]

    def rough_totals(self, streams: Ids, tokens: Ids) -> Floats:
        return self._winners_only.rough_totals(streams, tokens)

    @cached_property
    def _winners_only(self) -> FittedStatistic:
        """A test that needs one PRF value a token, with each in the class that is as telling."""
        tables, _ = class_tables(self.scheme.shares, self.scheme.clock_correlation)
        classes = np.abs(np.sqrt(tables.variances) - np.sqrt(self.variances)[:, None]).argmin(1)
        return FittedStatistic(self.scheme, self.selection, classes)
