"""Zhao, Li and Wang (2025)."""

import numpy as np
from torch import Tensor

from hfwm.prf import philox
from hfwm.schemes.base import Ids, TokenScheme
from hfwm.schemes.gumbel import only_winner
from hfwm.stats.laws import Exponential
from hfwm.stats.tails import Floats


class PermuteAndFlip(TokenScheme):
    """Takes the largest logit after keyed exponential noise. Its law is sharper than the model's.

    After the first `context_width` tokens a prompt has only one answer.
    """

    def reweight(self, contexts: Tensor, tokens: Tensor, logits: Tensor) -> Tensor:
        return only_winner(logits, philox.uniforms(self.hash_key, contexts, tokens).log_().neg_())

    def evidence(self, contexts: Ids, tokens: Ids) -> Floats:
        return -np.log(philox.uniforms(self.hash_key, contexts, tokens).astype(float))

    @property
    def null(self) -> Exponential:
        return Exponential()
