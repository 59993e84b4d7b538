"""Wu et al. (2024)."""

import numpy as np
import torch
from torch import Tensor

from hfwm.errors import require
from hfwm.prf import philox
from hfwm.schemes.base import Ids, TokenScheme
from hfwm.stats.laws import Binomial
from hfwm.stats.tails import Floats


class DiPmark(TokenScheme):
    """Lines the candidates up in keyed order, and moves mass from the front to the back.

    Args:
        alpha: How much mass moves.
        gamma: A token counts as evidence when its keyed number is at least this.
    """

    alpha: float = 0.45
    gamma: float = 0.5

    def check_parameters(self) -> None:
        require(0 < self.alpha <= 0.5, "alpha must be above 0 and at most 0.5.")
        require(0 < self.gamma < 1, "gamma must be between 0 and 1.")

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


def _order(uniforms: Tensor) -> Tensor:
    """A stable argsort. NumPy sorts the numbers with their places attached ten times as fast."""
    if not uniforms.is_cpu:
        return uniforms.argsort(dim=1, stable=True)
    placed = uniforms.numpy().view(np.int32).astype(np.int64) << 32 | np.arange(uniforms.shape[1])
    placed.sort()
    return torch.from_numpy(placed & philox.MASK)
