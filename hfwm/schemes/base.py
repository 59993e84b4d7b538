"""The base of all schemes that mark token by token."""

import os
from abc import abstractmethod
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from hfwm.errors import require
from hfwm.hook.routes import Routes
from hfwm.keys import Key
from hfwm.schemes.watermark import Watermark
from hfwm.spans import parse_pairs
from hfwm.stats.laws import NullLaw
from hfwm.stats.tails import Floats
from hfwm.vocabulary import open_tokenizer

Ids = NDArray[np.int64]
MAX_CONTEXT_WIDTH = 256


class TokenScheme(Watermark, Routes):
    """A scheme says three things: `reweight`, `evidence` and `null`. See docs/own-scheme.md.

    Args:
        key: From `hfwm.new_key()`, or a passphrase.
        context_width: How many generated tokens seed each step's keyed numbers.
        deduplicate_contexts: Sample plainly at a context that this answer has had before
            ("single_turn"), that the prompt or the answer has had ("all"), or never ("none").
        skip_between: (open, close) markers, as text or token ids, between which nothing is marked.
    """

    context_width: int = 4
    deduplicate_contexts: str = "single_turn"
    skip_between: Any = ()

    # False for a scheme that also marks greedy decoding and beam search.
    needs_sampling: ClassVar[bool] = True
    # True if, on a GPU, `reweight` over the whole vocabulary beats waiting to count the survivors.
    takes_whole_rows: ClassVar[bool] = False
    # With fewer scored tokens than this, a text that is not flagged is "inconclusive".
    min_scored: ClassVar[int] = 50
    min_context_width: ClassVar[int] = 1

    @abstractmethod
    def reweight(self, contexts: Tensor, tokens: Tensor, logits: Tensor) -> Tensor:
        """The logits to draw from, given the candidates' ids and logits, each [rows, candidates].

        `contexts` is [rows, context_width]. A logit of -inf must stay -inf.
        """

    @abstractmethod
    def evidence(self, contexts: Ids, tokens: Ids) -> Floats:
        """[n, context_width] contexts and the [n, 1] tokens that followed -> [n, 1] evidence."""

    @property
    @abstractmethod
    def null(self) -> NullLaw:
        """The law of one token's evidence, over a random key."""

    def identity(self, contexts: Ids, tokens: Ids) -> Ids:
        """[n, any], what makes a token a repeat. The detector counts each identity once."""
        return contexts

    def ratio(self, contexts: Ids, tokens: Ids) -> Floats:
        """[n, 1], for `locate`: a likelihood ratio, whose mean over a random key is 1.

        It sets a marked token that the writer was unsure of against an unmarked one.
        """
        return self.null.ratio(self.evidence(contexts, tokens))

    @property
    def early_bias(self) -> float | None:
        """The most that `reweight` adds to a logit, if it acts before temperature and top-k."""
        return None

    @property
    def min_entropy(self) -> float | None:
        """Mark only steps where the model's entropy, in nats, is above this."""
        return None

    @property
    def depends_on_key(self) -> bool:
        """Whether so few contexts exist that one key's false-positive rate can stray far."""
        return self.context_width <= 1

    @cached_property
    def hash_key(self) -> Key:
        """The key to hash with. It differs between schemes, so their marks are independent."""
        return self.secret.derive(self.name)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set("skip_between", parse_pairs(self.skip_between or ()))
        require(
            self.min_context_width <= self.context_width <= MAX_CONTEXT_WIDTH,
            f"context_width must be from {self.min_context_width} to {MAX_CONTEXT_WIDTH}.",
        )
        require(
            self.deduplicate_contexts in ("single_turn", "all", "none"),
            'deduplicate_contexts must be "single_turn", "all" or "none".',
        )
        require(
            self.context_width or self.deduplicate_contexts == "none",
            'With no context, every step repeats the first: deduplicate_contexts must be "none".',
        )

    def for_marking(self, tokenizer: Any = None) -> Self:
        self.secret.reveal()
        if self.pin and tokenizer is not None:
            self.pin.check(open_tokenizer(tokenizer))
        return self

    def to_vllm(
        self, key_file: str | os.PathLike[str], *, overwrite: bool = False
    ) -> dict[str, Any]:
        """Write the key to `key_file`, and return the `--watermark-config` that names it."""
        from hfwm.schemes.vllm import to_vllm

        return to_vllm(self, key_file, overwrite)
