"""Kirchenbauer et al. (2023), and the base of the green-list schemes."""

from functools import cached_property
from typing import Annotated, ClassVar, Literal

import numpy as np
from pydantic import Field
from torch import Tensor

from hfwm.arrays import Array, Floats, Ids
from hfwm.keys import Key
from hfwm.prf import philox
from hfwm.prf.streams import with_streams
from hfwm.schemes.parameters import Share
from hfwm.schemes.token_scheme import Deduplication, TokenScheme
from hfwm.schemes.watermark import Mechanism
from hfwm.stats.laws import Binomial


class GreenListScheme(TokenScheme, abstract=True):
    """Adds `delta` to the logits of a pseudorandom share `gamma` of the vocabulary."""

    gamma: Share = 0.25
    delta: Annotated[float, Field(ge=0)] = 2.0
    after_filters: bool = False
    deduplicate_contexts: Deduplication = "none"

    mechanism: ClassVar[Mechanism] = "green list"
    needs_sampling: ClassVar[bool] = False
    takes_whole_rows: ClassVar[bool] = True

    def uniforms(self, contexts: Array, tokens: Array) -> Array:
        """The PRF values, which put a token on the green list where they are under `gamma`."""
        return philox.uniforms(self.hash_key, contexts, tokens)

    def reweight(self, contexts: Tensor, tokens: Tensor, logits: Tensor) -> Tensor:
        return logits.add(self.uniforms(contexts, tokens) < self.gamma, alpha=self.delta)

    def evidence(self, contexts: Ids, tokens: Ids) -> Floats:
        return (self.uniforms(contexts, tokens) < self.gamma).astype(float)

    @property
    def null(self) -> Binomial:
        return Binomial(self.gamma)

    def prf_values(self, contexts: Ids, tokens: Ids) -> list[Floats]:
        return [self.uniforms(contexts, tokens)]

    def identity(self, contexts: Ids, tokens: Ids) -> Ids:
        return np.hstack([contexts, tokens])

    @property
    def early_bias(self) -> float | None:
        return None if self.after_filters else self.delta


class Kirchenbauer(GreenListScheme):
    """The green-list watermark, which also marks greedy decoding and beam search.

    At each step the key puts a share of the vocabulary on a green list, whose tokens are made more
    likely, and the detector counts green tokens. That shifts the model's distribution, so choose it
    only where you cannot sample. From Kirchenbauer et al., "A Watermark for Large Language Models"
    (2023).

    Args:
        key: From `hfwm.new_key()`, or a passphrase.
        gamma: The share of the vocabulary that is green.
        delta: What is added to green logits. More gives a stronger mark and worse text.
        seeding: "lefthash" seeds the list with the whole context; the paper's has
            `context_width=1`. "selfhash" seeds it with one token, the anchor: of the candidate and
            the `context_width - 1` tokens before it, the one with the smallest PRF value.
        after_filters: Add the bias after temperature and truncation, as transformers does. The mark
            is weaker, but no truncated token gets back in.
        context_width: How many generated tokens seed each step. Fewer survive edits better.
        deduplicate_contexts: Where a repeated context is looked for: "single_turn", "all", "none".
        skip_between: Pairs of delimiters, such as ("<tool_call>", "</tool_call>"), to leave alone.
        voices: How many independent sets of PRF values the answers are spread over.
        payload_bits: The size of a number that the mark carries. See `with_payload`.

    Raises:
        ValueError: If a parameter is out of range.

    Example:
        >>> wm = hfwm.Kirchenbauer(hfwm.new_key())
        >>> with wm.apply(pipe):
        ...     [reply] = pipe("Once upon a time", max_new_tokens=100)
        >>> hfwm.Detector(wm, tokenizer).detect(reply["generated_text"]).verdict
        'watermarked'
    """

    seeding: Literal["lefthash", "selfhash"] = "lefthash"

    def uniforms(self, contexts: Array, tokens: Array) -> Array:
        if self.seeding == "lefthash":
            return super().uniforms(contexts, tokens)
        seeds = self._anchors(contexts, tokens).reshape(-1, 1)
        if contexts.shape[1] > self.context_width:
            streams = contexts[:, -1:] + 0 * tokens  # each row's stream, once for each candidate
            seeds = with_streams(seeds, streams.reshape(-1))
        return super().uniforms(seeds, tokens.reshape(-1, 1)).reshape(tokens.shape)

    def identity(self, contexts: Ids, tokens: Ids) -> Ids:
        seeds = contexts if self.seeding == "lefthash" else self._anchors(contexts, tokens)
        return super().identity(seeds, tokens)

    @property
    def reuses_prf_values(self) -> bool:
        return self.seeding == "selfhash"

    @cached_property
    def _anchor_key(self) -> Key:
        return self.secret.derive("anchor")

    def _anchors(self, contexts: Array, tokens: Array) -> Array:
        def ranked(ids: Array) -> Array:
            """The PRF value in the high bits and the id in the low, so one minimum has both."""
            return philox.words(self._anchor_key, contexts[:, :0], ids) << 31 | ids

        smallest, earlier = ranked(tokens), ranked(contexts[:, 1 : self.context_width])
        for column in range(earlier.shape[1]):
            smallest = smallest.clip(max=earlier[:, column, None])
        return smallest & (2**31 - 1)
