"""The base of all schemes that mark token by token."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import field, replace
from functools import cached_property
from numbers import Integral
from pathlib import Path
from typing import Annotated, ClassVar, Literal, Self

import numpy as np
import torch
from pydantic import BeforeValidator, Field
from torch import Tensor

from hfwm.arrays import Array, Floats, Ids
from hfwm.errors import require
from hfwm.hook.routes import TokenRoutes
from hfwm.keys import Key
from hfwm.loading import Model, Tokenizer
from hfwm.prf.streams import MAX_PAYLOAD_BITS, MAX_STREAMS, MAX_VOICES, stream_of
from hfwm.results.detection import UnitName
from hfwm.sampling.spans import DelimiterPairs, parse_pairs
from hfwm.schemes.parameters import OMITTED_AT_DEFAULT
from hfwm.schemes.watermark import Mechanism, Watermark
from hfwm.secrecy import Json, PathLike, refuse_key, write_secret
from hfwm.stats.laws import NullDistribution

MAX_CONTEXT_WIDTH = 256
Deduplication = Literal["single_turn", "all", "none"]
Voices = Annotated[int, Field(ge=1, le=MAX_VOICES)]
# The parameters that vLLM's config has under the same names.
SHARED_WITH_VLLM = ("context_width", "deduplicate_contexts", "alpha")


class TokenScheme(TokenRoutes, Watermark, abstract=True):
    """The base class for a watermark that steers the choice of each token.

    At each step, a pseudorandom function (PRF) of the key and the last few tokens, the context,
    gives every candidate token a value. A scheme says three things: how those values change the
    choice (`reweight`), what evidence a token then gives (`evidence`), and how that evidence is
    distributed in unmarked text (`null`). This class does the rest. See docs/own-scheme.md.

    Args:
        key: From `hfwm.new_key()`, or a passphrase.
        context_width: How many generated tokens seed each step. An edit spoils the tokens whose
            context it touches, so fewer survive edits better, but are easier to forge.
        deduplicate_contexts: A repeated context would bring the same PRF values, and make the
            model loop, so it is sampled plainly. Look for it in this answer ("single_turn"), in the
            prompt too ("all"), or nowhere ("none").
        skip_between: (open, close) pairs of delimiters, as text or token ids. What stands between
            them, such as a tool call, is not marked.
        voices: Each answer takes one of this many independent sets of PRF values at random, so that
            answers to one prompt differ more. The detector tries all, and multiplies p by this.
        payload_bits: The size of a number that the mark carries, up to 20 bits. Each bit doubles
            the detector's search, and with it the p-value.
        payload: That number. Set it by `with_payload`.

    Raises:
        ValueError: If a parameter is out of range.

    Example:
        >>> from hfwm.prf.philox import uniforms
        >>> from hfwm.stats.laws import Binomial
        >>> class UpperHalf(hfwm.TokenScheme):
        ...     null = Binomial(0.5)
        ...     def evidence(self, contexts, tokens):
        ...         return uniforms(self.hash_key, contexts, tokens) > 0.5
        ...     def reweight(self, contexts, tokens, logits):
        ...         return logits + 2 * self.evidence(contexts, tokens)
        >>> handle = UpperHalf(hfwm.new_key()).apply(pipe)
        >>> handle.remove()
    """

    context_width: Annotated[int, Field(ge=1, le=MAX_CONTEXT_WIDTH)] = 4
    deduplicate_contexts: Deduplication = "single_turn"
    skip_between: Annotated[DelimiterPairs, BeforeValidator(parse_pairs)] = ()
    voices: Voices = field(default=1, metadata=OMITTED_AT_DEFAULT)
    payload_bits: Annotated[int, Field(ge=0, le=MAX_PAYLOAD_BITS)] = field(
        default=0, metadata=OMITTED_AT_DEFAULT
    )
    payload: int | tuple[int, ...] | None = field(default=None, metadata=OMITTED_AT_DEFAULT)

    unit: ClassVar[UnitName] = "token"
    mechanism: ClassVar[Mechanism] = "reweighting"
    # The tests that can detect it. The detector takes the last one that it has the means for.
    tests: ClassVar[tuple[str, ...]] = ("plain", "entropy")
    # False for a scheme that also marks greedy decoding and beam search.
    needs_sampling: ClassVar[bool] = True
    # True if, on a GPU, `reweight` over the whole vocabulary beats waiting to count the survivors.
    takes_whole_rows: ClassVar[bool] = False
    # True if `contexts` looks at the repeats, so that it matters where an answer begins.
    has_history: ClassVar[bool] = False
    # With fewer scored tokens than this, a text that is not flagged is "inconclusive".
    min_scored: ClassVar[int] = 50
    # How many contexts of one answer get marked at most, if there is a limit.
    max_marked: ClassVar[int | None] = None
    # The name of vLLM's identical algorithm. A subclass does not inherit it.
    vllm_algorithm: ClassVar[str | None] = None
    _offered: ClassVar[tuple[str, ...]] = (
        *(*Watermark._offered, "processor", "to_vllm", "with_payload"),
    )

    # What a scheme must say.

    @abstractmethod
    def reweight(self, contexts: Tensor, tokens: Tensor, logits: Tensor) -> Tensor:
        """Mark one step.

        Args:
            contexts: [rows, width], to pass on to the PRF. With voices or a payload, they have one
                more column than `context_width`, which holds those.
            tokens: [rows, candidates], the ids that survive the sampling filters.
            logits: [rows, candidates], their logits. A logit of -inf must stay -inf.

        Returns:
            [rows, candidates], the logits to sample from.
        """

    @abstractmethod
    def evidence(self, contexts: Ids, tokens: Ids) -> Floats:
        """[n, width] contexts and the [n, 1] tokens that followed them -> [n, 1] evidence."""

    @property
    @abstractmethod
    def null(self) -> NullDistribution:
        """The exact distribution of one token's evidence, over a random key."""

    # What a scheme may say.

    def contexts(self, preceding: Array, repeat_lengths: Callable[[], Array]) -> Array:
        """Give the context of each position, for marking and for detection alike.

        Args:
            preceding: [n, context_width], the tokens before each position.
            repeat_lengths: Computes [n], how many of the last of those have stood together earlier
                in the answer.

        Returns:
            [n, context_width] ids, with `NO_TOKEN` in the leading places that are not used.
        """
        return preceding

    def identity(self, contexts: Ids, tokens: Ids) -> Ids:
        """[n, any], what makes a token a repeat. The detector counts each identity once."""
        return contexts

    def prf_values(self, contexts: Ids, tokens: Ids) -> list[Floats]:
        """For each key, the [n, candidates] uniform PRF values, if the scheme works with such."""
        return []

    def choose_keys(self, rows: int, device: torch.device) -> Tensor | None:
        """[rows], which of two keys a fresh coin picks for this step, if the scheme tosses one."""
        return None

    @property
    def early_bias(self) -> float | None:
        """The most that `reweight` adds to a logit, if it acts before temperature and top-k."""
        return None

    @property
    def min_entropy(self) -> float | None:
        """Mark only the steps at which the model's entropy, in nats, is above this."""
        return None

    @property
    def is_deterministic(self) -> bool:
        """Whether the key leaves so little to chance that answers which begin alike stay alike."""
        return False

    @property
    def reuses_prf_values(self) -> bool:
        """Whether tokens after different contexts can have one and the same PRF value."""
        return self.context_width == 0

    @property
    def fpr_varies_by_key(self) -> bool:
        return self.context_width <= 1 or self.reuses_prf_values

    @cached_property
    def hash_key(self) -> Key:
        """The key to hash with. By default it is derived for this scheme alone."""
        return self.secret.derive(self.name)

    @property
    def hash_keys(self) -> tuple[Key, ...]:
        """Every key that the scheme hashes with."""
        return (self.hash_key,)

    # What users call.

    def with_payload(self, payload: int | Sequence[int] | Ids | Tensor) -> Self:
        """Return this watermark with a number for the mark to carry, such as a customer's.

        The detector needs only the watermark without it, and reports the number as `payload`.

        Args:
            payload: From 0 to `2**payload_bits - 1`, or a list of such with one for each row of
                the batch.

        Returns:
            A watermark to generate with.

        Raises:
            ValueError: If the watermark has no `payload_bits`, or the number does not fit them.
            TypeError: If it is not a whole number, or a list of such.

        Example:
            >>> wm = hfwm.TextSeal(hfwm.new_key(), payload_bits=8)
            >>> with wm.with_payload(42).apply(pipe):
            ...     [reply] = pipe("Once upon a time", max_new_tokens=100)
            >>> hfwm.Detector(wm, tokenizer).detect(reply["generated_text"]).payload
            42
        """
        values = payload.tolist() if isinstance(payload, Tensor | np.ndarray) else payload
        if isinstance(values, list | tuple | range):
            return replace(self, payload=tuple(map(_whole_number, values)))
        return replace(self, payload=_whole_number(values))

    def to_vllm(self, key_file: PathLike, *, overwrite: bool = False) -> dict[str, Json]:
        """Make the `--watermark-config` with which vLLM writes this same mark.

        Args:
            key_file: Where to write the key, which the config names by its absolute path.
            overwrite: Replace a file that holds another key.

        Returns:
            The config. It has `enforce` on, so that no request can opt out.

        Raises:
            ValueError: Unless this is a `Gumbel` or a `TextSeal` with options that vLLM has.

        Example:
            >>> hfwm.TextSeal(hfwm.new_key()).to_vllm("vllm.key")["algorithm"]
            'dual_key_gumbel'
        """
        algorithm = vars(type(self)).get("vllm_algorithm")
        require(algorithm, f"vLLM cannot reproduce {self.title}, only Gumbel and TextSeal.")
        require(
            not self.skip_between and self.voices == 1 and not self.payload_bits,
            "vLLM cannot reproduce skip_between, voices or payload_bits. Leave them out.",
        )
        refuse_key(key_file, "a path to write to")
        path, content = Path(key_file).expanduser().resolve(), f"{self.secret.reveal()}\n"
        if not (path.is_file() and path.read_bytes() == content.encode()):
            write_secret(path, content, overwrite=overwrite)
        config: dict[str, Json] = {"algorithm": algorithm, "key_file": str(path), "prf": "philox"}
        shared = {name: v for name, v in self.parameters.items() if name in SHARED_WITH_VLLM}
        return config | shared | {"enforce": True}

    # What the rest of hfwm calls.

    def __post_init__(self) -> None:
        super().__post_init__()
        require(
            self.context_width or self.deduplicate_contexts == "none",
            'With no context, every step repeats the first: deduplicate_contexts must be "none".',
        )
        require(
            self.voices << self.payload_bits <= MAX_STREAMS,
            f"voices times 2**payload_bits may be {MAX_STREAMS:,} at most: the detector tries all.",
        )
        if self.payload is not None:
            require(self.payload_bits, "A payload needs a watermark made with payload_bits=.")
            values = self.payload if isinstance(self.payload, tuple) else (self.payload,)
            require(
                values and all(0 <= value < 2**self.payload_bits for value in values),
                f"A payload of {self.payload_bits} bits is from 0 to {2**self.payload_bits - 1}.",
            )

    def shares_prf_values(self, other: Watermark) -> bool:
        return (
            isinstance(other, TokenScheme)
            and not set(other.hash_keys).isdisjoint(self.hash_keys)
            and other.context_width == self.context_width
            and (other.payload_bits > 0) == (self.payload_bits > 0)
            and (self.payload_bits > 0 or (other.voices > 1) == (self.voices > 1))
        )

    def marking_rule(self, tokenizer: Tokenizer | None) -> Self:
        self.prepare(tokenizer)
        require(
            self.payload is not None or not self.payload_bits,
            "This watermark has payload_bits, so it marks only with a payload: pass "
            "wm.with_payload(number), or --payload on the command line.",
        )
        return self

    @property
    def marking_uses_tokenizer(self) -> bool:
        return bool(self.pin or any(isinstance(d, str) for ds in self.skip_between for d in ds))

    def generate_arguments(
        self, model: Model, tokenizer: Tokenizer, arguments: dict[str, object]
    ) -> dict[str, object]:
        return arguments | {"watermarking_config": self}

    def sample_streams(self, prompts: int, copies: int) -> Tensor | None:
        """[prompts * copies], a random voice for each answer, joined with its prompt's payload."""
        if self.voices == 1 and self.payload is None:
            return None
        payloads = None
        if self.payload is not None:
            payloads = torch.tensor(self.payload, device="cpu")
            if payloads.ndim and len(payloads) != prompts:
                raise ValueError(f"The batch has {prompts} rows, but {len(payloads)} payloads.")
            payloads = payloads.expand(prompts).repeat_interleave(copies)
        # With one voice no random number is used, so that a payload changes nothing else.
        voices = torch.zeros(prompts * copies, dtype=torch.long, device="cpu")
        return stream_of(voices.random_(self.voices) if self.voices > 1 else voices, payloads)

    def all_streams(self) -> Ids | None:
        """Every stream that a text may be marked in, or None if the scheme has no streams."""
        if not self.payload_bits:
            return np.arange(self.voices) if self.voices > 1 else None
        return stream_of(np.arange(self.voices), np.arange(2**self.payload_bits)[:, None]).ravel()


def _whole_number(payload: object) -> int:
    if isinstance(payload, Tensor):
        payload = payload.item()
    if isinstance(payload, bool) or not isinstance(payload, Integral):
        raise TypeError(
            "A payload is a whole number, or a list with one for each row, not "
            f"{type(payload).__name__}. Keep a table from your own ids to numbers."
        )
    return int(payload)
