"""Lee et al. (2024)."""

from typing import Annotated

from pydantic import Field

from hfwm.schemes.kirchenbauer import GreenListScheme
from hfwm.schemes.parameters import Share


class SWEET(GreenListScheme):
    """A green-list watermark for code, which leaves the model's confident steps alone.

    It favours a pseudorandom share of the vocabulary, as `Kirchenbauer` does, but only where the
    model is unsure, so that syntax stays correct. A `Detector` with a model scores only the steps
    that it finds uncertain too. From Lee et al., "Who Wrote this Code? Watermarking for Code
    Generation" (2024).

    Args:
        key: From `hfwm.new_key()`, or a passphrase.
        gamma: The share of the vocabulary that is green.
        delta: What is added to green logits. More gives a stronger mark and worse text.
        entropy_threshold: Mark where the entropy before temperature, in nats, is above this.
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
        >>> wm = hfwm.SWEET(hfwm.new_key())
        >>> with wm.apply(pipe):
        ...     [reply] = pipe("Once upon a time", max_new_tokens=100)
        >>> hfwm.Detector(wm, tokenizer).detect(reply["generated_text"]).verdict
        'watermarked'
    """

    gamma: Share = 0.5
    entropy_threshold: Annotated[float, Field(ge=0, lt=20)] = 0.9

    @property
    def min_entropy(self) -> float:
        return self.entropy_threshold
