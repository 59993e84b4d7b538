"""The "plain" and "entropy" tests. A test turns the counted tokens of a batch into `Evidence`."""

from abc import ABC, abstractmethod
from itertools import pairwise

import numpy as np

from hfwm.detection.selection import Selection
from hfwm.schemes.base import Ids, TokenScheme
from hfwm.stats.laws import WEIGHT_STEP
from hfwm.stats.tails import Floats

Rows = slice | Ids


class Evidence(ABC):
    """One number for each counted token. Over a random key they are independent."""

    values: Floats
    means: Floats
    variances: Floats
    # The share of a marked passage's tokens that follow `ratios`: as usual, and in the other case
    # worth trying. With a reader that is an edited passage. Without, a writer that is never sure.
    marked_shares = (1.0, 0.5)

    @abstractmethod
    def log_tail(self, rows: Rows) -> float:
        """ln of the p-value of these tokens' sum. There is at least one."""

    @abstractmethod
    def ratios(self) -> Floats:
        """Each token's likelihood ratio, whose mean is 1 over a random key."""

    def log_tails(self, scores: Floats, starts: Ids, stops: Ids) -> Floats:
        """`log_tail` for several runs of tokens, whose sums are `scores`."""
        return np.array([self.log_tail(slice(*run)) for run in zip(starts, stops, strict=True)])


class PlainEvidence(Evidence):
    marked_shares = (0.55, 0.95)

    def __init__(self, scheme: TokenScheme, selection: Selection) -> None:
        self.scheme, self.selection, self.null = scheme, selection, scheme.null
        self.values = scheme.evidence(selection.contexts, selection.tokens)[:, 0].astype(float)
        self.means = np.broadcast_to(self.null.mean, self.values.shape)
        self.variances = np.broadcast_to(self.null.variance, self.values.shape)

    def log_tail(self, rows: Rows) -> float:
        values = self.values[rows]
        return float(self.null.log_tail(values.sum(keepdims=True), np.array([len(values)]))[0])

    def log_tails(self, scores: Floats, starts: Ids, stops: Ids) -> Floats:
        return self.null.log_tail(scores, stops - starts)

    def ratios(self) -> Floats:
        return self.scheme.ratio(self.selection.contexts, self.selection.tokens)[:, 0]


class EntropyEvidence(Evidence):
    """TextSeal's test: weights from 0.1 to 1, rising with the reader's entropy."""

    def __init__(self, scheme: TokenScheme, selection: Selection, entropy: Floats) -> None:
        self.plain, self.null = PlainEvidence(scheme, selection), scheme.null
        self.entropy = entropy
        self.weights = np.ones(len(entropy))
        for start, stop in pairwise(selection.bounds):
            own = entropy[start:stop].astype(float)
            if stop > start and np.ptp(own) > 1e-4:
                self.weights[start:stop] = 0.1 + 0.9 * (own - own.min()) / np.ptp(own)
        self.weights = np.rint(self.weights / WEIGHT_STEP) * WEIGHT_STEP
        self.values = self.weights * self.plain.values
        self.means = self.weights * self.null.mean
        self.variances = self.weights**2 * self.null.variance

    def log_tail(self, rows: Rows) -> float:
        return self.null.weighted_log_tail(self.values[rows].sum(), self.weights[rows])

    def ratios(self) -> Floats:
        # A token that was certain can carry no mark, and one of two nats nearly always does.
        return 1 + np.clip(0.4 * self.entropy, 0.02, 0.9) * (self.plain.ratios() - 1)
