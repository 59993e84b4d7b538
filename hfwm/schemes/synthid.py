"""Dathathri et al. (2024)."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from hfwm import gpu
from hfwm.errors import require
from hfwm.prf import philox
from hfwm.sampling.candidates import in_cache
from hfwm.schemes.base import Ids, TokenScheme
from hfwm.stats.laws import Binomial
from hfwm.stats.tails import Floats

# Milder than usual: the first rounds use up a token's entropy, and the later ones add only noise.
TILT = 0.8


def tournament(probs: Any, words: Any, depth: Any) -> Any:
    """The law of the last round's winner. On CUDA Triton compiles this, so it is kept plain."""
    for layer in range(depth):
        winners = probs * ((words >> layer) & 1)
        # The winner of two draws has the law p * (1 + g - E[g]). Rounding can put E[g] past 1.
        rest = 1 - winners.sum(1)[:, None]
        probs = winners + probs * (rest * (rest > 0))
    return probs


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
        probs, words = logits.softmax(1), philox.words(self.hash_key, contexts, tokens).int()
        if gpu.serves(probs):
            return gpu.kernels().each_row(tournament, probs, words, self.depth).log()
        rounds = zip(in_cache(probs), in_cache(words), strict=True)
        return torch.cat([tournament(*rows, self.depth) for rows in rounds]).log_()

    def evidence(self, contexts: Ids, tokens: Ids) -> Floats:
        words = philox.words(self.hash_key, contexts, tokens)
        return np.bitwise_count(words & (2**self.depth - 1)).astype(float)

    @property
    def null(self) -> Binomial:
        return Binomial(0.5, self.depth, TILT)
