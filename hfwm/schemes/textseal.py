"""Sander et al. (2026): TextSeal and TextSeal2, two ways to give a Gumbel race variety."""

import math
from functools import cached_property
from typing import Annotated, ClassVar

import torch
from pydantic import Field
from scipy import special
from torch import Tensor

from hfwm.arrays import Floats
from hfwm.keys import Key
from hfwm.prf import philox
from hfwm.schemes.parameters import Probability
from hfwm.schemes.race import RaceScheme, gumbel_noise, only_winner, race
from hfwm.schemes.watermark import Mechanism


class TwoKeyScheme(RaceScheme, abstract=True):
    """A race with two keys, which are derived from the one that the user holds."""

    @cached_property
    def hash_keys(self) -> tuple[Key, ...]:
        return self.secret.derive("key_a"), self.secret.derive("key_b")


class TextSeal(TwoKeyScheme):
    """A distortion-free watermark that vLLM can also serve.

    It samples with pseudorandom numbers, as `Gumbel` does, but at each step a fresh coin picks
    which of two keys they come from, so that answers to one prompt differ. Choose it to serve with
    vLLM, where it is `dual_key_gumbel`. From Sander et al., "TextSeal" (2026).

    Args:
        key: From `hfwm.new_key()`, or a passphrase.
        alpha: The chance of the second key. Nearer 0.5, answers vary more and the mark is weaker.
        context_width: How many generated tokens seed each step. Fewer survive edits better.
        deduplicate_contexts: Where a repeated context is looked for: "single_turn", "all", "none".
        skip_between: Pairs of delimiters, such as ("<tool_call>", "</tool_call>"), to leave alone.
        voices: How many independent sets of PRF values the answers are spread over.
        payload_bits: The size of a number that the mark carries. See `with_payload`.

    Raises:
        ValueError: If a parameter is out of range.

    Example:
        >>> wm = hfwm.TextSeal(hfwm.new_key())
        >>> with wm.apply(pipe):
        ...     [reply] = pipe("Once upon a time", max_new_tokens=100)
        >>> hfwm.Detector(wm, tokenizer).detect(reply["generated_text"]).verdict
        'watermarked'
    """

    alpha: Probability = 0.1

    mechanism: ClassVar[Mechanism] = "race"
    vllm_algorithm: ClassVar[str | None] = "dual_key_gumbel"

    def choose_keys(self, rows: int, device: torch.device) -> Tensor:
        return torch.rand(rows, device=device) < self.alpha

    def reweight(self, contexts: Tensor, tokens: Tensor, logits: Tensor) -> Tensor:
        key_choice = self.choose_keys(len(logits), logits.device)
        return race(gumbel_noise, self.hash_keys, key_choice, contexts, tokens, logits)

    @property
    def shares(self) -> tuple[float, ...]:
        return 1 - self.alpha, self.alpha

    @property
    def is_deterministic(self) -> bool:
        return self.alpha in (0, 1)


class TextSeal2(TwoKeyScheme):
    """A distortion-free watermark with fresh randomness in every step.

    It runs `Gumbel`'s race on pseudorandom numbers that have a little fresh noise mixed in. Choose
    it where answers to one prompt must vary more than under `TextSeal`. From Meta's textseal
    package (2026).

    Args:
        key: From `hfwm.new_key()`, or a passphrase.
        rho: The correlation of the mixture with the key's numbers. At 1, nothing is fresh.
        context_width: How many generated tokens seed each step. Fewer survive edits better.
        deduplicate_contexts: Where a repeated context is looked for: "single_turn", "all", "none".
        skip_between: Pairs of delimiters, such as ("<tool_call>", "</tool_call>"), to leave alone.
        voices: How many independent sets of PRF values the answers are spread over.
        payload_bits: The size of a number that the mark carries. See `with_payload`.

    Raises:
        ValueError: If a parameter is out of range.

    Example:
        >>> wm = hfwm.TextSeal2(hfwm.new_key())
        >>> with wm.apply(pipe):
        ...     [reply] = pipe("Once upon a time", max_new_tokens=100)
        >>> hfwm.Detector(wm, tokenizer).detect(reply["generated_text"]).verdict
        'watermarked'
    """

    rho: Annotated[float, Field(gt=0, le=1)] = 0.9

    def reweight(self, contexts: Tensor, tokens: Tensor, logits: Tensor) -> Tensor:
        # erfinv(2u - 1) is u's normal score over √2. torch's ndtri and log_ndtr are far slower.
        uniforms = (philox.uniforms(key, contexts, tokens) for key in self.hash_keys)
        a, b = (u.mul_(2).sub_(1).erfinv_() for u in uniforms)
        fresh = torch.randn_like(logits).mul_(math.sqrt(1 - self.rho**2))
        # Further down, a clock would round to infinity.
        z = fresh.add_(a.add_(b), alpha=self.rho).clamp_(min=-5)
        clocks = z.mul_(math.sqrt(0.5)).erfc_().mul_(-0.5).log1p_().neg_()  # -ln Φ(z)
        return only_winner(logits, clocks.log_().neg_())

    def combine(self, by_key: list[Floats]) -> list[Floats]:
        return [fuse(*by_key)]

    @property
    def clock_correlation(self) -> float:
        return self.rho

    @property
    def is_deterministic(self) -> bool:
        return self.rho == 1


def fuse(uniforms_a: Floats, uniforms_b: Floats) -> Floats:
    """Two keys' PRF values as one, which is uniform too: their normal scores are averaged."""
    a, b = special.ndtri(uniforms_a.astype(float)), special.ndtri(uniforms_b.astype(float))
    return special.ndtr((a + b) / math.sqrt(2)).clip(max=1 - 2**-53)
