"""Zhao, Li and Wang (2025)."""

from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from hfwm.prf import philox
from hfwm.schemes.base import Ids, TokenScheme
from hfwm.schemes.gumbel import race
from hfwm.stats.laws import Exponential
from hfwm.stats.tails import Floats


def exponential_noise(uniforms: Any) -> Any:
    return -torch.log(uniforms)


class PermuteAndFlip(TokenScheme):
    """Takes the largest logit after keyed exponential noise. Its law is sharper than the model's.

    The key makes every marked choice, so answers that begin alike often stay alike.
    """

    takes_whole_rows: ClassVar[bool] = True

    def reweight(self, contexts: Tensor, tokens: Tensor, logits: Tensor) -> Tensor:
        return race(exponential_noise, [self.hash_key], None, contexts, tokens, logits)

    def evidence(self, contexts: Ids, tokens: Ids) -> Floats:
        return -np.log(philox.uniforms(self.hash_key, contexts, tokens).astype(float))

    @property
    def null(self) -> Exponential:
        return Exponential()
