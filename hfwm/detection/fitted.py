"""The "fitted" test: it needs no model, and guesses from the text where there was a choice.

The winner of a race has a high PRF value only if it had rivals. So tokens are sorted into a few
classes by how surprising they probably were, and each class has its own table of scores.
"""

import json
from dataclasses import dataclass
from functools import cache, lru_cache
from importlib.resources import files
from string import punctuation, whitespace

import numpy as np
from scipy import special

from hfwm.arrays import Bools, Codes, Floats, Ids, compiled
from hfwm.detection.score_tables import LEVELS, STEP, ScoreTables, TabledStatistic
from hfwm.detection.selection import Selection
from hfwm.detection.statistics import Stream, Subset
from hfwm.detection.token_features import (
    OFFSETS,
    PATTERN_SIZES,
    pattern_features,
    spelling_features,
)
from hfwm.loading import Tokenizer
from hfwm.schemes.race import RaceScheme
from hfwm.stats.tails import TailTable

# The cells are ranges of 1 - u: four to each power of two, down to 2**-10.
CELL_EDGES = np.r_[0, np.outer(2.0 ** np.arange(-10, 0), [1, 1.25, 1.5, 1.75]).ravel(), 1]
CELL_CHANCES = np.diff(CELL_EDGES)
# The saddlepoint is too rough for sums of so few scores, and in the tail of a few more.
ALWAYS_EXACT, EXACT_IN_TAIL, TAIL = 4, 40, np.log(0.03)


def cells_of(uniforms: Floats) -> Ids:
    """The cell of each PRF value. It is read off the exponent and first two bits of 1 - u."""
    bits = (1 - uniforms).astype(np.float32, copy=False).view(np.int32)
    return ((bits >> 21) - (4 * (127 - 10) - 1)).clip(0, len(CELL_CHANCES) - 1)


@dataclass(frozen=True)
class TextNetwork:
    """A small network, from `fitting/fit.py`, that gives each token one number: its surprise."""

    version: int
    words: dict[str, int]  # the commonest tokens' rows in `word_weights`, by their text
    word_weights: Floats  # [words + 1, offsets, hidden], with 0 for any other token
    spelling_weights: Floats  # [spelling features, offsets, hidden]
    pattern_weights: Floats  # [sum of PATTERN_SIZES, hidden]
    output_weights: Floats  # [hidden]
    class_edges: Floats  # [classes - 1], in surprise
    class_chances: Floats  # [classes, cells], under the mark


@cache
def text_network() -> TextNetwork:
    """The network that ships with hfwm."""
    with files(__package__).joinpath("fitted_score.npz").open("rb") as file, np.load(file) as data:
        arrays = dict(data)
    words = json.loads(arrays.pop("words").tobytes())
    rows = {word: row for row, word in enumerate(words, 1)}
    return TextNetwork(int(arrays.pop("version")), rows, **arrays)


class TokenClassifier:
    """Runs the network on one tokenizer's ids. A token's share of the work is done only once."""

    def __init__(self, tokenizer: Tokenizer, size: int) -> None:
        self.tokenizer, self.network = tokenizer, text_network()
        # The last row is for the edges of a text, and for ids that the tokenizer lacks.
        self.vectors = np.zeros((size + 1, *self.network.word_weights.shape[1:]), np.float32)
        self.is_known = np.arange(size + 1) == size
        self.is_uncommon = np.ones(size + 1, bool)

    def surprise(self, selection: Selection) -> Floats:
        """[counted], higher where the generating model probably had more choice."""
        ids = self._rows(selection.ids)
        weights = self.vectors, self.network.pattern_weights, self.network.output_weights
        return _surprise(
            ids, selection.starts, selection.places, pattern_features(selection), *weights
        )

    def classes(self, selection: Selection) -> Ids:
        """[counted], each token's class."""
        return _count_below(self.network.class_edges, self.surprise(selection))

    def are_uncommon(self, ids: Ids) -> Bools:
        """Whether each token is neither one of the commonest nor mere ASCII punctuation."""
        return self.is_uncommon.take(self._rows(ids))

    def _rows(self, ids: Ids) -> Ids:
        ids = np.minimum(ids, len(self.vectors) - 1)
        if not (is_known := self.is_known.take(ids)).all():
            self._learn(np.unique(ids[~is_known]))
        return ids

    def _learn(self, tokens: Ids) -> None:
        network, texts = self.network, token_texts(self.tokenizer, tokens.tolist())
        spellings = np.array(list(map(spelling_features, texts, tokens.tolist())), np.float32)
        by_word = network.word_weights[[network.words.get(text, 0) for text in texts]]
        # Not by a matrix product, whose rounding depends on how many tokens come at once.
        for feature, weights in zip(spellings.T, network.spelling_weights, strict=True):
            by_word += feature[:, None, None] * weights
        self.vectors[tokens] = by_word
        self.is_uncommon[tokens] = [
            text not in network.words and bool(text.strip(punctuation + whitespace))
            for text in texts
        ]
        self.is_known[tokens] = True


def classifier_for(tokenizer: Tokenizer) -> TokenClassifier:
    """The one classifier that all detectors with this tokenizer share."""
    return _classifier(tokenizer, len(tokenizer))


def token_texts(tokenizer: Tokenizer, tokens: list[int]) -> list[str]:
    """What each token adds to a text. Alone, some tokenizers would drop its leading space."""
    lead = tokenizer.encode("a", add_special_tokens=False)[:1]
    rows = [lead, *([*lead, token] for token in tokens)]
    if tokenizer.is_fast:
        before, *texts = tokenizer.backend_tokenizer.decode_batch(rows, skip_special_tokens=False)
    else:
        before, *texts = tokenizer.batch_decode(rows)
    return [text.removeprefix(before) for text in texts]


class FittedStatistic(TabledStatistic):
    """Scores each token's PRF value by the table of its class."""

    scheme: RaceScheme

    def __init__(self, scheme: RaceScheme, selection: Selection, classes: Ids) -> None:
        super().__init__(scheme, selection)
        self.tables, self._tails = class_tables(scheme.shares, scheme.clock_correlation)
        self.kinds = classes
        self.means, self.variances = self.tables.means[classes], self.tables.variances[classes]

    def cells(self, stream: Stream, subset: Subset) -> list[Ids]:
        return [cells_of(u[:, 0]) for u in self.scheme.prf_values(*self.prf_inputs(stream, subset))]

    def rough_totals(self, streams: Ids, tokens: Ids) -> Floats:
        contexts, ids = self.prf_inputs(None, tokens)
        cells = [cells_of(u) for u in self.scheme.prf_values_by_stream(contexts, ids, streams)]
        if len(cells) == 1:
            return _sum_levels(self.tables.levels[self.kinds[tokens]], cells[0])
        return self.tables.scores(self.kinds[tokens, None], cells).sum(0)

    def log_tails(self, totals: Floats, starts: Ids, stops: Ids) -> Floats:
        counts = _count_kinds(self.kinds, starts, stops, len(self.tables.pmfs))
        log_p, lengths = self._tails.log_tails(totals, counts), stops - starts
        is_rough = (lengths <= ALWAYS_EXACT) | ((lengths <= EXACT_IN_TAIL) & (log_p < TAIL))
        for text in np.flatnonzero(is_rough):
            log_p[text] = super().log_tail(totals[text], slice(starts[text], stops[text]))
        return log_p


@lru_cache(maxsize=16)
def class_tables(shares: tuple[float, ...], correlation: float) -> tuple[ScoreTables, TailTable]:
    """The classes' tables, for a race with these keys and this much fresh noise."""
    chances = text_network().class_chances
    if correlation < 1:
        chances = chances @ _noise_transitions(correlation)
    tables = ScoreTables.build([chances / CELL_CHANCES], CELL_CHANCES, shares)
    return tables, TailTable(tables.pmfs, LEVELS, STEP)


def _noise_transitions(correlation: float) -> Floats:
    """[cell of the value that raced, cell of the PRF value], for correlated normal scores."""
    raced = special.ndtri((CELL_EDGES[:-1] + CELL_EDGES[1:]) / 2)
    distances = special.ndtri(CELL_EDGES) - correlation * raced[:, None]
    return np.diff(special.ndtr(distances / np.sqrt(1 - correlation**2)), axis=1)


_classifier = lru_cache(maxsize=8)(TokenClassifier)


@compiled
def _surprise(
    ids: Ids,
    starts: Ids,
    places: Ids,
    patterns: Codes,
    vectors: Floats,
    pattern_weights: Floats,
    output_weights: Floats,
) -> Floats:
    """The network: a sum of looked-up vectors, a ReLU, and a weighted sum."""
    surprise, width = np.empty(len(places), np.float32), len(output_weights)
    hidden, text = np.empty(width, np.float32), 0
    for n, place in enumerate(places):
        while place >= starts[text + 1]:
            text += 1
        hidden[:] = 0
        for slot, offset in enumerate(OFFSETS):
            if starts[text] <= place + offset < starts[text + 1]:
                token = ids[place + offset]
                for unit in range(width):
                    hidden[unit] += vectors[token, slot, unit]
        first_row = 0
        for column, size in enumerate(PATTERN_SIZES):
            row = first_row + patterns[n, column]
            for unit in range(width):
                hidden[unit] += pattern_weights[row, unit]
            first_row += size
        total = np.float32(0)
        for unit in range(width):
            total += max(hidden[unit], np.float32(0)) * output_weights[unit]
        surprise[n] = total
    return surprise


@compiled
def _count_below(edges: Floats, values: Floats) -> Ids:
    """`np.searchsorted`, without the branches that make it slow on a few edges."""
    counts = np.zeros(len(values), np.int64)
    for edge in edges:
        for n in range(len(values)):
            counts[n] += edge < values[n]
    return counts


@compiled
def _count_kinds(kinds: Ids, starts: Ids, stops: Ids, n_kinds: int) -> Ids:
    counts = np.zeros((len(starts), n_kinds), np.int64)
    for text in range(len(starts)):
        for kind in kinds[starts[text] : stops[text]]:
            counts[text, kind] += 1
    return counts


@compiled
def _sum_levels(levels: Codes, cells: Ids) -> Floats:
    """[tokens, cells] tables and [tokens, streams] cells -> [streams] sums, but for a constant."""
    sums = np.zeros(cells.shape[1], np.int32)
    for token in range(len(cells)):
        for stream in range(cells.shape[1]):
            sums[stream] += levels[token, cells[token, stream]]
    return sums * STEP
