"""`torch.multinomial` on a CPU, with the same tokens in a quarter of the time.

torch divides each token's probability by an exponential random number, and takes the largest.
Those numbers need a logarithm each, which is most of a marked step, though nearly all tokens are
ruled out by then. `generate` calls `multinomial` itself, so a tensor subclass carries ours to it.
"""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from hfwm.arrays import Floats, compiled
from hfwm.sampling.candidates import row_chunks, suits_numpy

SOFTMAX = (torch.nn.functional.softmax, torch.softmax, Tensor.softmax)
MULTINOMIAL = (torch.multinomial, Tensor.multinomial)
ONE_SAMPLE: tuple[object, ...] = (((1,), {}), ((), {"num_samples": 1}))  # as (args, kwargs)


def with_fast_multinomial(scores: Tensor) -> Tensor:
    """The same scores, from whose softmax `torch.multinomial` samples faster."""
    return scores.as_subclass(FastMultinomialScores) if suits_numpy(scores) else scores


class FastMultinomialScores(Tensor):
    """Scores whose softmax is sampled by `multinomial` below. All else gives plain tensors."""

    @classmethod
    def __torch_function__(
        cls,
        function: Callable[..., object],
        types: Sequence[type],
        args: Sequence[Tensor] = (),
        kwargs: Mapping[str, object] | None = None,
    ) -> object:
        if function in MULTINOMIAL and (args[1:], kwargs or {}) in ONE_SAMPLE:
            return multinomial(args[0].as_subclass(Tensor))
        result = Tensor.__torch_function__(function, (), args, kwargs)  # type: ignore[no-untyped-call]
        return with_fast_multinomial(result) if function in SOFTMAX else result


def multinomial(probs: Tensor) -> Tensor:
    """`probs.multinomial(1)`, from the same random numbers, and leaving the same ones after it."""
    winners = []
    for rows in row_chunks(probs):
        winners += _winners(rows.numpy(), torch.rand_like(rows, dtype=torch.float64).numpy())
    if -1 in winners:
        return probs.multinomial(1)  # which raises its usual error
    return torch.tensor(winners, device=probs.device)[:, None]


@compiled
def _winners(probs: Floats, uniforms: Floats) -> list[int]:
    """Each row's sampled token, or -1 for a row of NaN."""
    winners = []
    for row in range(len(probs)):
        winner, best = -1, np.float32(0)
        for token in range(probs.shape[1]):
            p, u = probs[row, token], uniforms[row, token]
            # -ln(1 - u) is never below u, so few tokens need the logarithm.
            if p > 0.999 * best * u:
                ratio = p / np.float32(-np.log1p(-u))
                if ratio > best:
                    winner, best = token, ratio
        winners.append(winner)
    return winners
