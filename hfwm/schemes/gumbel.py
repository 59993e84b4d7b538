"""Aaronson (2023), and the base of the schemes that race their candidates."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from hfwm import gpu
from hfwm.keys import Key
from hfwm.prf import philox
from hfwm.sampling.candidates import in_cache
from hfwm.schemes.base import Ids, TokenScheme
from hfwm.stats.laws import Exponential
from hfwm.stats.tails import Floats

# How likely a chat model's tokens are when it has a choice, and how often: (probability, weight).
TYPICAL_SPREAD = ((0.9, 0.18), (0.7, 0.22), (0.5, 0.22), (0.3, 0.18), (0.15, 0.13), (0.05, 0.07))


def only_winner(logits: Tensor, noise: Tensor) -> Tensor:
    """Rule out all but the largest of logits + noise. Ties go to the lowest id. Uses up `noise`."""
    winner = noise.add_(logits).max(1, keepdim=True).indices
    return noise.to(logits.dtype).fill_(-torch.inf).scatter_(1, winner, logits.gather(1, winner))


def gumbel_noise(uniforms: Any) -> Any:
    """Token v has the clock -ln(u_v) and finishes at that over p_v. The first to finish wins."""
    return -torch.log(-torch.log(uniforms))


def race(
    noise: Callable[[Any], Any],
    keys: Sequence[Key],
    route: Tensor | None,
    contexts: Tensor,
    tokens: Tensor,
    logits: Tensor,
) -> Tensor:
    """`only_winner` with the `noise` of keyed uniforms. Rows where `route` holds use `keys[1]`.

    On CUDA Triton compiles `noise`, so it may use only operators and `torch.log`.
    """
    if gpu.serves(logits):
        return gpu.kernels().race(noise, keys, route, contexts, tokens, logits)
    if route is None:
        values = philox.uniforms(keys[0], contexts, tokens)
    else:
        values = philox.routed_uniforms(keys, route, contexts, tokens)
    for rows in in_cache(values):
        rows.copy_(noise(rows))
    return only_winner(logits, values)


class RaceScheme(TokenScheme):
    """A scheme whose chosen token tends to have a high keyed number, under one key or two."""

    takes_whole_rows: ClassVar[bool] = True

    @property
    def clock_correlation(self) -> float:
        """Below 1 if fresh noise is mixed into the keyed numbers before the race."""
        return 1.0

    @property
    def shares(self) -> tuple[float, ...]:
        """How often each key is used."""
        return (1.0,)

    def uniforms(self, contexts: Ids, tokens: Ids) -> list[Floats]:
        """For each share, the keyed numbers of [n, candidates] tokens."""
        return [philox.uniforms(self.hash_key, contexts, tokens)]

    def evidence(self, contexts: Ids, tokens: Ids) -> Floats:
        pairs = zip(self.shares, self.uniforms(contexts, tokens), strict=True)
        return sum(share * -np.log(1.0 - u.astype(np.float64)) for share, u in pairs)  # type: ignore[return-value]

    @property
    def null(self) -> Exponential:
        return Exponential(self.shares)

    def ratio(self, contexts: Ids, tokens: Ids) -> Floats:
        ratio = np.zeros(tokens.shape)
        for share, u in zip(self.shares, self.uniforms(contexts, tokens), strict=True):
            for p, weight in TYPICAL_SPREAD:
                # The density of u for a token of probability p that won its race.
                ratio += share * weight / p * u ** (1 / p - 1)
        return ratio


class Gumbel(RaceScheme):
    """Replaces the random draw by a keyed one with the same law. It is vLLM's `gumbel`.

    The key makes every marked choice, so answers that begin alike often stay alike.
    `TextSeal` varies more.
    """

    @cached_property
    def hash_key(self) -> Key:
        return self.secret

    def reweight(self, contexts: Tensor, tokens: Tensor, logits: Tensor) -> Tensor:
        return race(gumbel_noise, [self.hash_key], None, contexts, tokens, logits)
