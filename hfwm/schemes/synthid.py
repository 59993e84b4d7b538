"""Dathathri et al. (2024)."""

import numpy as np
import torch
from torch import Tensor

from hfwm.prf import philox
from hfwm.schemes.base import Ids, TokenScheme
from hfwm.schemes.watermark import require
from hfwm.stats.laws import Binomial
from hfwm.stats.tails import Floats


class SynthID(TokenScheme):
    """A knockout tournament among sampled tokens, in which keyed bits decide each round.

    This runs on our hash. To read text that transformers' SynthID marked, see `from_transformers`.

    Args:
        depth: The number of rounds. Round d is decided by bit d of the keyed word.
    """

    depth: int = 30

    def check_parameters(self) -> None:
        require(1 <= self.depth <= 32, "depth must be from 1 to 32.")

    def reweight(self, contexts: Tensor, tokens: Tensor, logits: Tensor) -> Tensor:
        words = philox.words(self.hash_key, contexts, tokens).int()
        probs = logits.softmax(1)
        for layer in range(self.depth):
            winners = probs * ((words >> layer) & 1)
            # The winner of two draws has the law p * (1 + g - E[g]).
            probs = winners.addcmul_(probs, (1 - winners.sum(1, keepdim=True)).clamp_(min=0))
        return torch.log(probs)

    def evidence(self, contexts: Ids, tokens: Ids) -> Floats:
        words = philox.words(self.hash_key, contexts, tokens)
        return np.bitwise_count(words & (2**self.depth - 1)).astype(float)

    @property
    def null(self) -> Binomial:
        return Binomial(0.5, self.depth)
