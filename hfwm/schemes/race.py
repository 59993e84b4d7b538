"""Sampling as a race, which the Gumbel family of schemes shares.

Give each token v a clock -ln(u_v), for a uniform random u_v, and let it finish at its clock over
its probability. The first to finish is an exact sample from the model. Taking u from the PRF
changes nothing on average, but the winners tend to have a high u, which the key's holder can see.
"""

from collections.abc import Callable, Sequence
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from hfwm import kernels
from hfwm.arrays import Floats, Ids
from hfwm.keys import Key
from hfwm.prf import philox
from hfwm.sampling.candidates import row_chunks
from hfwm.schemes.token_scheme import TokenScheme
from hfwm.stats.laws import Exponential


def gumbel_noise(uniforms: Tensor) -> Tensor:
    """-ln of each clock. The largest of logit + noise is then the first to finish."""
    return -torch.log(-torch.log(uniforms))


def only_winner(logits: Tensor, noise: Tensor) -> Tensor:
    """Rule out all but the largest of logits + noise, which is overwritten. Low ids win ties."""
    winner = noise.add_(logits).max(1, keepdim=True).indices
    return noise.to(logits.dtype).fill_(-torch.inf).scatter_(1, winner, logits.gather(1, winner))


def race(
    noise: Callable[[Tensor], Tensor],
    keys: Sequence[Key],
    key_choice: Tensor | None,
    contexts: Tensor,
    tokens: Tensor,
    logits: Tensor,
) -> Tensor:
    """`only_winner`, with the `noise` of the PRF values. Where `key_choice` holds, by `keys[1]`.

    On CUDA, Triton compiles `noise`, so it may use only operators and `torch.log`.
    """
    if kernels.can_use_triton(logits):
        return kernels.race(noise, keys, key_choice, contexts, tokens, logits)
    if key_choice is None:
        values = philox.uniforms(keys[0], contexts, tokens)
    else:
        values = philox.uniforms_by_row(keys, key_choice, contexts, tokens)
    for rows in row_chunks(values):
        rows.copy_(noise(rows))
    return only_winner(logits, values)


class RaceScheme(TokenScheme, abstract=True):
    """A scheme whose chosen tokens tend to have high PRF values, under one key or two."""

    tests: ClassVar[tuple[str, ...]] = ("plain", "fitted", "entropy", "replay")
    takes_whole_rows: ClassVar[bool] = True

    @property
    def clock_correlation(self) -> float:
        """Below 1 if fresh noise is mixed into the PRF values before the race."""
        return 1.0

    @property
    def shares(self) -> tuple[float, ...]:
        """How often each set of `prf_values` decides a step."""
        return (1.0,)

    def prf_values(self, contexts: Ids, tokens: Ids) -> list[Floats]:
        return self.combine([philox.uniforms(key, contexts, tokens) for key in self.hash_keys])

    def prf_values_by_stream(self, contexts: Ids, tokens: Ids, streams: Ids) -> list[Floats]:
        """`prf_values` of [n, 1] tokens in each of many streams, as [n, streams]."""
        keys = self.hash_keys
        return self.combine([philox.uniforms_by_stream(k, contexts, tokens, streams) for k in keys])

    def combine(self, by_key: list[Floats]) -> list[Floats]:
        """From the values under each of `hash_keys` to those under each of `shares`."""
        return by_key

    def evidence(self, contexts: Ids, tokens: Ids) -> Floats:
        evidence = np.zeros(tokens.shape)
        for share, u in zip(self.shares, self.prf_values(contexts, tokens), strict=True):
            evidence -= share * np.log(1.0 - u.astype(np.float64))
        return evidence

    @property
    def null(self) -> Exponential:
        return Exponential(self.shares)
