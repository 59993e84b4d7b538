"""What the tests of token watermarks share, and the two that work for every scheme."""

from abc import ABC, abstractmethod
from functools import cached_property, lru_cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from hfwm.arrays import Floats, Ids
from hfwm.detection.selection import Selection
from hfwm.prf.streams import with_streams
from hfwm.schemes.token_scheme import TokenScheme
from hfwm.stats.laws import WEIGHT_STEP, NullDistribution

# Some of a selection's counted tokens.
type Subset = slice | Ids
# Which PRF values to look at: one stream, one for each token, or None for a scheme without any.
type Stream = int | Ids | None


class RatioTables(NamedTuple):
    """For the search: how much likelier each level of a token's score is if the token is marked."""

    kinds: Ids  # [counted], each token's row
    ratios: Floats  # [kinds, levels], with a mean of 1 in each row
    pmfs: Floats  # [kinds, levels], over a random key


class Statistic(ABC):
    """A test's way of scoring the counted tokens of a selection.

    How each token is scored is fixed from the text alone, before any PRF value is looked at. That
    is why the scores are independent over a random key, with a known distribution.

    Attributes:
        means: [counted], each token's score on average over keys, and `variances` its variance.
        marked_shares: For `locate`, the share of a marked passage's tokens that follow `ratios`:
            as usual, and in the one other case that is worth trying, such as an edited passage.
    """

    means: Floats
    variances: Floats
    marked_shares = (1.0, 0.5)

    def __init__(self, scheme: TokenScheme, selection: Selection) -> None:
        self.scheme, self.selection = scheme, selection

    @abstractmethod
    def values(self, stream: Stream, subset: Subset) -> Floats:
        """Each token's score under the key."""

    @property
    @abstractmethod
    def ratio_tables(self) -> RatioTables:
        """The ratios that each token can have."""

    @abstractmethod
    def levels(self, stream: Stream, subset: Subset) -> Ids:
        """Each token's column in those tables under the key."""

    @abstractmethod
    def log_tail(self, total: float, subset: Subset) -> float:
        """ln of the chance that these tokens' scores reach this total. There is at least one."""

    def ratios(self, stream: Stream, subset: Subset) -> Floats:
        """How much likelier each token's score is if it is marked. The mean is 1."""
        kinds, ratios, _ = self.ratio_tables
        return ratios.ravel().take(kinds[subset] * ratios.shape[1] + self.levels(stream, subset))

    def log_tails(self, totals: Floats, starts: Ids, stops: Ids) -> Floats:
        """`log_tail` for several runs of tokens."""
        runs = zip(totals, starts, stops, strict=True)
        return np.array([self.log_tail(total, slice(start, stop)) for total, start, stop in runs])

    def rough_totals(self, streams: Ids, tokens: Ids) -> Floats:
        """[streams], a sum over these counted tokens by which the streams can be ranked."""
        values = self.values(np.repeat(streams, len(tokens)), np.tile(tokens, len(streams)))
        return values.reshape(len(streams), -1).sum(1)

    def prf_inputs(self, stream: Stream, subset: Subset) -> tuple[Ids, Ids]:
        """The contexts, each followed by its stream, and the tokens."""
        contexts, tokens = self.selection.contexts[subset], self.selection.tokens[subset]
        streams = None if stream is None else np.broadcast_to(stream, len(tokens))
        return with_streams(contexts, streams), tokens


class PlainStatistic(Statistic):
    """The sum of the scheme's own evidence, as its paper has it."""

    # For `locate`: the share of a passage's tokens that carry the mark, under a usual model and
    # under one that is never sure.
    marked_shares = (0.55, 0.95)

    def __init__(self, scheme: TokenScheme, selection: Selection) -> None:
        super().__init__(scheme, selection)
        self.null = scheme.null
        self.means = np.full(len(selection.places), self.null.mean)
        self.variances = np.full(len(selection.places), self.null.variance)

    def values(self, stream: Stream, subset: Subset) -> Floats:
        return np.asarray(self.scheme.evidence(*self.prf_inputs(stream, subset))[:, 0], float)

    @cached_property
    def ratio_tables(self) -> RatioTables:
        _, pmf, ratios = _levels(self.null)
        return RatioTables(np.zeros(len(self.means), np.int64), ratios[None], pmf[None])

    def levels(self, stream: Stream, subset: Subset) -> Ids:
        return np.searchsorted(_levels(self.null)[0][1:], self.values(stream, subset), "right")

    def log_tail(self, total: float, subset: Subset) -> float:
        count = len(self.means[subset])
        return float(self.null.log_tail(np.array([total]), np.array([count]))[0])

    def log_tails(self, totals: Floats, starts: Ids, stops: Ids) -> Floats:
        return self.null.log_tail(totals, stops - starts)


class EntropyStatistic(Statistic):
    """TextSeal's test: the evidence, weighted from 0.1 to 1 by how unsure a reader was."""

    def __init__(self, scheme: TokenScheme, selection: Selection, entropy: Floats) -> None:
        super().__init__(scheme, selection)
        self.plain, self.entropy = PlainStatistic(scheme, selection), entropy
        weights = np.ones(len(entropy))
        for start, stop in pairwise(selection.bounds):
            of_text = entropy[start:stop].astype(float)
            if stop > start and np.ptp(of_text) > 1e-4:
                weights[start:stop] = 0.1 + 0.9 * (of_text - of_text.min()) / np.ptp(of_text)
        self.weights = np.rint(weights / WEIGHT_STEP) * WEIGHT_STEP
        self.means = self.weights * self.plain.means
        self.variances = self.weights**2 * self.plain.variances

    def values(self, stream: Stream, subset: Subset) -> Floats:
        return self.weights[subset] * self.plain.values(stream, subset)

    @cached_property
    def ratio_tables(self) -> RatioTables:
        # A token that was certain can carry no mark, and one of two nats nearly always does.
        shares = np.linspace(0.02, 0.9, 23)
        kinds = np.searchsorted(shares[:-1], 0.4 * self.entropy)
        _, ratios, pmf = self.plain.ratio_tables
        return RatioTables(kinds, 1 + shares[:, None] * (ratios - 1), pmf.repeat(len(shares), 0))

    def levels(self, stream: Stream, subset: Subset) -> Ids:
        return self.plain.levels(stream, subset)

    def log_tail(self, total: float, subset: Subset) -> float:
        return self.plain.null.weighted_log_tail(total, self.weights[subset])


@lru_cache(maxsize=16)
def _levels(null: NullDistribution) -> tuple[Floats, Floats, Floats]:
    """The lower edge, the chance and the ratio of each level of the evidence."""
    edges, pmf = null.levels()
    return edges, pmf, null.ratio(edges) / (pmf @ null.ratio(edges))
