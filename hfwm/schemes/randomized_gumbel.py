"""Verma, Phan and Trivedi (2025)."""

import torch
from torch import Tensor

from hfwm.prf import philox
from hfwm.schemes.gumbel import Gumbel


class RandomizedGumbel(Gumbel):
    """Draws with weights u**(1/p) where `Gumbel` takes the largest.

    Answers vary freely. In return the mark is weaker, and the model's law is flattened a little.
    """

    def reweight(self, contexts: Tensor, tokens: Tensor, logits: Tensor) -> Tensor:
        log_u = philox.uniforms(self.hash_key, contexts, tokens).log_()
        # Far below the rest, weights are exactly 0, and 1/p would overflow.
        probs = logits.softmax(1)
        return (log_u / probs).masked_fill_(probs < 1e-20, -torch.inf)
