"""`generate`'s own random draw on a CPU, with the same tokens in a quarter of the time.

`multinomial` gives every token an exponential clock, a logarithm each, and takes the largest
probability over clock. That is most of a marked step, though nearly all tokens are ruled out.
"""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor

from hfwm.sampling.candidates import in_cache, suits_numpy

SOFTMAX = (torch.nn.functional.softmax, torch.softmax, Tensor.softmax)
MULTINOMIAL = (torch.multinomial, Tensor.multinomial)
ONE_SAMPLE: Any = (((1,), {}), ((), {"num_samples": 1}))  # as (args, kwargs)


def quick_to_draw(scores: Tensor) -> Tensor:
    return scores.as_subclass(QuickToDraw) if suits_numpy(scores) else scores


class QuickToDraw(Tensor):
    """Ordinary scores, whose softmax is drawn from by `draw`. All else gives plain tensors."""

    @classmethod
    def __torch_function__(
        cls, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function in MULTINOMIAL and (args[1:], kwargs or {}) in ONE_SAMPLE:
            return draw(args[0].as_subclass(Tensor))
        result = Tensor.__torch_function__(function, (), args, kwargs)  # type: ignore[no-untyped-call]
        return quick_to_draw(result) if function in SOFTMAX else result


def draw(probs: Tensor) -> Tensor:
    """`probs.multinomial(1)`, from the same random numbers, and leaving the same ones after it."""
    winners = []
    for rows in in_cache(probs):
        winners += _winners(rows.numpy(), torch.rand_like(rows, dtype=torch.float64).numpy())
    if -1 in winners:
        return probs.multinomial(1)  # which raises its usual error
    return torch.tensor(winners, device=probs.device)[:, None]


@numba.njit(cache=True, nogil=True, error_model="numpy")
def _winners(probs: Any, uniforms: Any) -> list[int]:
    """-1 for a row of NaN."""
    winners = []
    for row in range(len(probs)):
        winner, best = -1, np.float32(0)
        for token in range(probs.shape[1]):
            p, u = probs[row, token], uniforms[row, token]
            # A clock is never below its uniform number, so few tokens need the logarithm.
            if p > 0.999 * best * u:
                ratio = p / np.float32(-np.log1p(-u))
                if ratio > best:
                    winner, best = token, ratio
        winners.append(winner)
    return winners
