"""Zhao, Li and Wang (2025)."""

from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from hfwm.arrays import Floats, Ids
from hfwm.prf import philox
from hfwm.schemes.race import race
from hfwm.schemes.token_scheme import TokenScheme
from hfwm.stats.laws import Exponential


def exponential_noise(uniforms: Tensor) -> Tensor:
    """A standard exponential number for each uniform one."""
    return -torch.log(uniforms)


class PermuteAndFlip(TokenScheme):
    """A watermark whose sampling is a little sharper than the model's own.

    It adds pseudorandom exponential noise to the logits, and takes the largest. The key makes every
    marked choice, so answers that begin alike often stay alike. Choose it for text of lower
    perplexity at a given temperature. From Zhao, Li and Wang, "Permute-and-Flip" (2025).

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
        >>> wm = hfwm.PermuteAndFlip(hfwm.new_key())
        >>> with wm.apply(pipe):
        ...     [reply] = pipe("Once upon a time", max_new_tokens=100)
        >>> hfwm.Detector(wm, tokenizer).detect(reply["generated_text"]).verdict
        'watermarked'
    """

    takes_whole_rows: ClassVar[bool] = True

    def reweight(self, contexts: Tensor, tokens: Tensor, logits: Tensor) -> Tensor:
        return race(exponential_noise, self.hash_keys, None, contexts, tokens, logits)

    def evidence(self, contexts: Ids, tokens: Ids) -> Floats:
        return -np.log(philox.uniforms(self.hash_key, contexts, tokens).astype(float))

    @property
    def null(self) -> Exponential:
        return Exponential()

    def prf_values(self, contexts: Ids, tokens: Ids) -> list[Floats]:
        return [philox.uniforms(self.hash_key, contexts, tokens)]

    @property
    def is_deterministic(self) -> bool:
        return True
