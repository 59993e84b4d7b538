"""Zhao et al. (2024)."""

from hfwm.errors import require
from hfwm.schemes.kirchenbauer import GreenListScheme
from hfwm.schemes.parameters import Share


class Unigram(GreenListScheme):
    """A watermark with one green list for every step.

    It favours the same pseudorandom share of the vocabulary everywhere, so an edit spoils only the
    tokens that it changes. Choose it against scattered edits, knowing that it shifts the model's
    distribution and is the easiest mark to learn and forge. From Zhao et al., "Provable Robust
    Watermarking for AI-Generated Text" (2024).

    Args:
        key: From `hfwm.new_key()`, or a passphrase.
        gamma: The share of the vocabulary that is green.
        delta: What is added to green logits. More gives a stronger mark and worse text.
        after_filters: Add the bias after temperature and truncation, as transformers does. The mark
            is weaker, but no truncated token gets back in.
        context_width: Always 0.
        deduplicate_contexts: Always "none".
        skip_between: Pairs of delimiters, such as ("<tool_call>", "</tool_call>"), to leave alone.
        voices: How many independent sets of PRF values the answers are spread over.
        payload_bits: The size of a number that the mark carries. See `with_payload`.

    Raises:
        ValueError: If a parameter is out of range.

    Example:
        >>> wm = hfwm.Unigram(hfwm.new_key())
        >>> with wm.apply(pipe):
        ...     [reply] = pipe("Once upon a time", max_new_tokens=100)
        >>> hfwm.Detector(wm, tokenizer).detect(reply["generated_text"]).verdict
        'watermarked'
    """

    gamma: Share = 0.5
    context_width: int = 0

    def check_parameters(self) -> None:
        require(self.context_width == 0, "Unigram's context_width is 0. Use Kirchenbauer for more.")
