"""Kirchenbauer et al. (2023), and the base of the green-list schemes."""

from functools import cached_property
from typing import ClassVar

import numpy as np
from torch import Tensor

from hfwm.errors import require
from hfwm.keys import Key
from hfwm.prf import philox
from hfwm.prf.philox import Array
from hfwm.schemes.base import Ids, TokenScheme
from hfwm.stats.laws import Binomial
from hfwm.stats.tails import Floats


class GreenListScheme(TokenScheme):
    """Adds `delta` to the logits of a keyed share `gamma` of the vocabulary.

    Args:
        after_filters: Add it after temperature and truncation, as transformers does. The mark is
            weaker, but no truncated token gets back in.
    """

    gamma: float = 0.25
    delta: float = 2.0
    after_filters: bool = False
    deduplicate_contexts: str = "none"

    needs_sampling: ClassVar[bool] = False
    takes_whole_rows: ClassVar[bool] = True

    def check_parameters(self) -> None:
        require(0 < self.gamma < 1, "gamma must be between 0 and 1.")
        require(0 <= self.delta < float("inf"), "delta must be finite and not negative.")

    def green(self, contexts: Array, tokens: Array) -> Array:
        return philox.uniforms(self.hash_key, contexts, tokens) < self.gamma

    def reweight(self, contexts: Tensor, tokens: Tensor, logits: Tensor) -> Tensor:
        return logits.add(self.green(contexts, tokens), alpha=self.delta)

    def evidence(self, contexts: Ids, tokens: Ids) -> Floats:
        return self.green(contexts, tokens).astype(float)

    @property
    def null(self) -> Binomial:
        return Binomial(self.gamma)

    def identity(self, contexts: Ids, tokens: Ids) -> Ids:
        return np.hstack([contexts, tokens])

    @property
    def early_bias(self) -> float | None:
        return None if self.after_filters else self.delta


class Kirchenbauer(GreenListScheme):
    """The green list. It shifts the model's law, and marks greedy and beam search too.

    Args:
        seeding: "lefthash" seeds the list with the whole context; the paper's has
            `context_width=1`. "selfhash" seeds it with one anchor: of the candidate and the
            `context_width - 1` tokens before it, the one with the smallest keyed hash.
    """

    seeding: str = "lefthash"

    def check_parameters(self) -> None:
        super().check_parameters()
        require(self.seeding in ("lefthash", "selfhash"), 'seeding is "lefthash" or "selfhash".')

    def green(self, contexts: Array, tokens: Array) -> Array:
        if self.seeding == "lefthash":
            return super().green(contexts, tokens)
        anchors = self._anchors(contexts, tokens).reshape(-1, 1)
        return super().green(anchors, tokens.reshape(-1, 1)).reshape(tokens.shape)

    def identity(self, contexts: Ids, tokens: Ids) -> Ids:
        seeds = contexts if self.seeding == "lefthash" else self._anchors(contexts, tokens)
        return super().identity(seeds, tokens)

    @property
    def depends_on_key(self) -> bool:
        return super().depends_on_key or self.seeding == "selfhash"

    @cached_property
    def _anchor_key(self) -> Key:
        return self.secret.derive("anchor")

    def _anchors(self, contexts: Array, tokens: Array) -> Array:
        def ranked(ids: Array) -> Array:  # the hash in the high bits, the id in the low
            return philox.words(self._anchor_key, contexts[:, :0], ids) << 31 | ids

        smallest, earlier = ranked(tokens), ranked(contexts[:, 1:])
        for column in range(earlier.shape[1]):
            smallest = smallest.clip(max=earlier[:, column, None])
        return smallest & (2**31 - 1)
