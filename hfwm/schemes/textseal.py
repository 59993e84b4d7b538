"""Sander et al. (2026): TextSeal and TextSeal2, two ways to give a Gumbel race variety."""

import math
from functools import cached_property

import torch
from scipy import special
from torch import Tensor

from hfwm.errors import require
from hfwm.keys import Key
from hfwm.prf import philox
from hfwm.schemes.base import Ids
from hfwm.schemes.gumbel import RaceScheme, gumbel_noise, only_winner, race
from hfwm.stats.tails import Floats


class TwoKeyScheme(RaceScheme):
    @cached_property
    def hash_keys(self) -> tuple[Key, Key]:
        return self.secret.derive("key_a"), self.secret.derive("key_b")

    def both_uniforms(self, contexts: philox.Array, tokens: philox.Array) -> list[philox.Array]:
        return [philox.uniforms(key, contexts, tokens) for key in self.hash_keys]


class TextSeal(TwoKeyScheme):
    """`Gumbel` under one of two keys, by a fresh coin. It is vLLM's `dual_key_gumbel`.

    Args:
        alpha: The chance of the second key. Nearer 0.5, answers vary more and the mark is weaker.
    """

    alpha: float = 0.1

    def check_parameters(self) -> None:
        require(0 <= self.alpha <= 1, "alpha must be from 0 to 1.")

    def route(self, rows: int, device: torch.device) -> Tensor:
        """[rows], true where the fresh coin picks the second key."""
        return torch.rand(rows, device=device) < self.alpha

    def reweight(self, contexts: Tensor, tokens: Tensor, logits: Tensor) -> Tensor:
        route = self.route(len(logits), logits.device)
        return race(gumbel_noise, self.hash_keys, route, contexts, tokens, logits)

    @property
    def shares(self) -> tuple[float, ...]:
        return 1 - self.alpha, self.alpha

    def uniforms(self, contexts: Ids, tokens: Ids) -> list[Floats]:
        return self.both_uniforms(contexts, tokens)


class TextSeal2(TwoKeyScheme):
    """`Gumbel` on keyed normal numbers with fresh noise mixed in.

    Args:
        rho: The correlation of the mixture with the keyed part. At 1 nothing is fresh.
    """

    rho: float = 0.9

    def check_parameters(self) -> None:
        require(0 < self.rho <= 1, "rho must be above 0 and at most 1.")

    def reweight(self, contexts: Tensor, tokens: Tensor, logits: Tensor) -> Tensor:
        # erfinv(2u - 1) is u's normal score over √2. torch's ndtri and log_ndtr are far slower.
        a, b = (u.mul_(2).sub_(1).erfinv_() for u in self.both_uniforms(contexts, tokens))
        fresh = torch.randn_like(logits).mul_(math.sqrt(1 - self.rho**2))
        # Further down, a clock would round to infinity.
        z = fresh.add_(a.add_(b), alpha=self.rho).clamp_(min=-5)
        clocks = z.mul_(math.sqrt(0.5)).erfc_().mul_(-0.5).log1p_().neg_()  # -ln Φ(z)
        return only_winner(logits, clocks.log_().neg_())

    def uniforms(self, contexts: Ids, tokens: Ids) -> list[Floats]:
        return [fuse(*self.both_uniforms(contexts, tokens))]

    @property
    def clock_correlation(self) -> float:
        return self.rho


def fuse(uniforms_a: Floats, uniforms_b: Floats) -> Floats:
    """Two keys' numbers as one, which is uniform too: their normal scores are averaged."""
    a, b = special.ndtri(uniforms_a.astype(float)), special.ndtri(uniforms_b.astype(float))
    return special.ndtr((a + b) / math.sqrt(2)).clip(max=1 - 2**-53)
