"""A Gumbel race on the shortest context that the answer has not used yet."""

from collections.abc import Callable
from typing import ClassVar

from torch import Tensor

from hfwm.arrays import Array
from hfwm.sampling.repeats import NO_TOKEN
from hfwm.schemes.race import RaceScheme, gumbel_noise, race
from hfwm.schemes.token_scheme import Voices
from hfwm.schemes.watermark import Mechanism

# Tokenizers number their tokens by frequency. One below this is so common that it would soon recur,
# so it is never a context by itself. Marked text depends on this number for ever.
COMMON_BELOW = 1000


class SuffixCascade(RaceScheme):
    """The distortion-free watermark that survives editing best.

    It samples with pseudorandom numbers, as `Gumbel` does, but seeds each step with as few tokens
    as it can: one or two, and more only if the answer has had those before. So an edit spoils few
    of its neighbours. Choose it unless you serve with vLLM, write one answer in many short calls,
    or fear forgers, for whom short contexts are easier to learn. The growing context and the voices
    are from AutoMark (ETH Zurich, arXiv 2609.37310).

    Args:
        key: From `hfwm.new_key()`, or a passphrase.
        voices: Each answer takes one of this many independent sets of PRF values at random. With
            fewer, the mark is a little stronger, and answers to one prompt are more alike.
        context_width: The most tokens that a context grows to. An answer's first
            `context_width` tokens are not marked.
        deduplicate_contexts: Where a repeated context is looked for: "single_turn", "all", "none".
        skip_between: Pairs of delimiters, such as ("<tool_call>", "</tool_call>"), to leave alone.
        payload_bits: The size of a number that the mark carries. See `with_payload`.

    Raises:
        ValueError: If a parameter is out of range.

    Example:
        >>> wm = hfwm.SuffixCascade(hfwm.new_key())
        >>> with wm.apply(pipe):
        ...     [reply] = pipe("Once upon a time", max_new_tokens=100, return_full_text=False)
        >>> hfwm.Detector(wm, tokenizer).detect(reply["generated_text"]).verdict
        'watermarked'
    """

    voices: Voices = 4

    mechanism: ClassVar[Mechanism] = "race"
    has_history: ClassVar[bool] = True

    def contexts(self, preceding: Array, repeat_lengths: Callable[[], Array]) -> Array:
        """Keep one token more than has stood in the answer before, and blank the others.

        After "a b c d", the context is "d" if the answer has had no "d" yet. If it has, but no
        "c d", the context is "c d", and so on.
        """
        is_common = preceding[:, -1] < COMMON_BELOW
        widths = (repeat_lengths() + 1).clip(min=1 + is_common)
        return _keep_last(preceding, widths)

    def reweight(self, contexts: Tensor, tokens: Tensor, logits: Tensor) -> Tensor:
        return race(gumbel_noise, self.hash_keys, None, contexts, tokens, logits)

    @property
    def is_deterministic(self) -> bool:
        return True


def _keep_last(tokens: Array, widths: Array) -> Array:
    """Put `NO_TOKEN` before each row's last `widths` tokens."""
    # In arithmetic alone, since marking passes tensors and detection passes arrays.
    kept, n_columns = tokens + 0, tokens.shape[1]
    for column in range(n_columns - 1):
        is_blank = column < n_columns - widths
        kept[:, column] += is_blank * (NO_TOKEN - kept[:, column])
    return kept
