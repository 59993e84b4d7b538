"""Wu et al. (2024)."""

from typing import Annotated

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from hfwm.arrays import Floats, Ids
from hfwm.prf import philox
from hfwm.schemes.parameters import Share
from hfwm.schemes.token_scheme import TokenScheme
from hfwm.stats.laws import Binomial


class DiPmark(TokenScheme):
    """A gentle distortion-free watermark, which leaves the least evidence of all.

    It lines the candidates up in a pseudorandom order, and moves probability from the front of the
    line to the back. Choose it where answers must stay as random as can be, and are long. From Wu
    et al., "A Resilient and Accessible Distribution-Preserving Watermark for Large Language Models"
    (2024).

    Args:
        key: From `hfwm.new_key()`, or a passphrase.
        alpha: How much probability moves, up to 0.5.
        gamma: A token counts as evidence when it is behind this share of the line.
        context_width: How many generated tokens seed each step. Fewer survive edits better.
        deduplicate_contexts: Where a repeated context is looked for: "single_turn", "all", "none".
        skip_between: Pairs of delimiters, such as ("<tool_call>", "</tool_call>"), to leave alone.
        voices: How many independent sets of PRF values the answers are spread over.
        payload_bits: The size of a number that the mark carries. See `with_payload`.

    Raises:
        ValueError: If a parameter is out of range.

    Example:
        >>> wm = hfwm.DiPmark(hfwm.new_key())
        >>> with wm.apply(pipe):
        ...     [reply] = pipe("Once upon a time", max_new_tokens=100)
        >>> hfwm.Detector(wm, tokenizer).detect(reply["generated_text"]).verdict
        'watermarked'
    """

    alpha: Annotated[float, Field(gt=0, le=0.5)] = 0.45
    gamma: Share = 0.5

    def reweight(self, contexts: Tensor, tokens: Tensor, logits: Tensor) -> Tensor:
        order = _order(philox.uniforms(self.hash_key, contexts, tokens))
        probs = logits.softmax(1).gather(1, order)
        cumulative = probs.cumsum(1)
        # A token gets its mass beyond alpha, and that beyond 1 - alpha once more. Taking
        # differences of the cumulative sums instead would round small probabilities to 0.
        once, twice = (
            (cumulative - cut).relu().minimum(probs) for cut in (self.alpha, 1 - self.alpha)
        )
        return torch.empty_like(probs).scatter_(1, order, once + twice).log_()

    def evidence(self, contexts: Ids, tokens: Ids) -> Floats:
        return (philox.uniforms(self.hash_key, contexts, tokens) >= self.gamma).astype(float)

    @property
    def null(self) -> Binomial:
        return Binomial(1 - self.gamma)

    def prf_values(self, contexts: Ids, tokens: Ids) -> list[Floats]:
        return [philox.uniforms(self.hash_key, contexts, tokens)]


def _order(uniforms: Tensor) -> Tensor:
    """A stable argsort. NumPy sorts the numbers with their places attached ten times as fast."""
    if not uniforms.is_cpu:
        return uniforms.argsort(dim=1, stable=True)
    placed = uniforms.numpy().view(np.int32).astype(np.int64) << 32 | np.arange(uniforms.shape[1])
    placed.sort()
    return torch.from_numpy(placed & 0xFFFFFFFF)
