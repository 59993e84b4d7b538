"""Aaronson (2023), and its randomized form by Verma, Phan and Trivedi (2025)."""

from functools import cached_property
from typing import ClassVar

import torch
from torch import Tensor

from hfwm.keys import Key
from hfwm.prf import philox
from hfwm.schemes.race import RaceScheme, gumbel_noise, race
from hfwm.schemes.watermark import Mechanism


class Gumbel(RaceScheme):
    """The original distortion-free watermark, which vLLM can also serve.

    It samples with the key's pseudorandom numbers in place of fresh ones, so that, averaged over
    keys, the text is the model's own. Choose it for strong evidence, if answers to one prompt may
    be alike: the key makes every marked choice. From Aaronson, "Watermarking of large language
    models" (a talk, 2023).

    Args:
        key: From `hfwm.new_key()`, or a passphrase.
        context_width: How many generated tokens seed each step. Fewer survive edits better.
        deduplicate_contexts: Where a repeated context is looked for: "single_turn", "all", "none".
        skip_between: Pairs of delimiters, such as ("<tool_call>", "</tool_call>"), to leave alone.
        voices: How many independent sets of PRF values the answers are spread over.
        payload_bits: The size of a number that the mark carries. See `with_payload`.

    Raises:
        ValueError: If a parameter is out of range.

    Example:
        >>> wm = hfwm.Gumbel(hfwm.new_key())
        >>> with wm.apply(pipe):
        ...     [reply] = pipe("Once upon a time", max_new_tokens=100)
        >>> hfwm.Detector(wm, tokenizer).detect(reply["generated_text"]).verdict
        'watermarked'
    """

    mechanism: ClassVar[Mechanism] = "race"
    vllm_algorithm: ClassVar[str | None] = "gumbel"

    @cached_property
    def hash_key(self) -> Key:
        return self.secret  # as vLLM does

    @property
    def is_deterministic(self) -> bool:
        return True

    def reweight(self, contexts: Tensor, tokens: Tensor, logits: Tensor) -> Tensor:
        return race(gumbel_noise, self.hash_keys, None, contexts, tokens, logits)


class RandomizedGumbel(Gumbel):
    """A form of `Gumbel` under which answers vary freely.

    It samples with the weights u**(1/p), where `Gumbel` takes the largest of them. In return the
    mark is weaker, and the model's distribution is flattened a little. Choose it for varied
    candidates under `BestOfN`. Under one key, its mark and `Gumbel`'s cannot be told apart. From
    Verma, Phan and Trivedi (2025), the paper of Alignment Resampling.

    Args:
        key: From `hfwm.new_key()`, or a passphrase.
        context_width: How many generated tokens seed each step. Fewer survive edits better.
        deduplicate_contexts: Where a repeated context is looked for: "single_turn", "all", "none".
        skip_between: Pairs of delimiters, such as ("<tool_call>", "</tool_call>"), to leave alone.
        voices: How many independent sets of PRF values the answers are spread over.
        payload_bits: The size of a number that the mark carries. See `with_payload`.

    Raises:
        ValueError: If a parameter is out of range.

    Example:
        >>> wm = hfwm.RandomizedGumbel(hfwm.new_key())
        >>> with wm.apply(pipe):
        ...     [reply] = pipe("Once upon a time", max_new_tokens=100)
        >>> hfwm.Detector(wm, tokenizer).detect(reply["generated_text"]).verdict
        'watermarked'
    """

    mechanism: ClassVar[Mechanism] = "reweighting"

    @property
    def is_deterministic(self) -> bool:
        return False

    def reweight(self, contexts: Tensor, tokens: Tensor, logits: Tensor) -> Tensor:
        log_u = philox.uniforms(self.hash_key, contexts, tokens).log_()
        # Far below the rest, weights are exactly 0, and 1/p would overflow.
        probs = logits.softmax(1)
        return (log_u / probs).masked_fill_(probs < 1e-20, -torch.inf)
