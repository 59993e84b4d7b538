"""Whether a row has had its context before.

Beams, drafts and strategies rewrite rows between steps, so nothing can be remembered. The search
is one pass over the ids, and costs about as much as the copy that `generate` makes of them.
"""

from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor


def occurs(contexts: Tensor, history: Tensor, skipped: Tensor | None = None) -> Tensor:
    """[rows], true where the context stands in the history, at a place that is not `skipped`."""
    if not history.is_cpu:
        return occurs_on_device(contexts, history, skipped)
    ignored = None if skipped is None else skipped.numpy()
    return torch.from_numpy(_occurs(contexts.numpy(), history.numpy(), ignored))


def occurs_on_device(contexts: Tensor, history: Tensor, skipped: Tensor | None) -> Tensor:
    places = max(0, history.shape[1] - contexts.shape[1] + 1)
    found = history.new_ones(len(history), places, dtype=torch.bool)
    for offset in range(contexts.shape[1]):
        found &= history[:, offset : offset + places] == contexts[:, offset, None]
    return (found if skipped is None else found & ~skipped).any(1)


@numba.njit(cache=True, nogil=True)
def _occurs(contexts: Any, history: Any, skipped: Any) -> Any:
    found, width = np.zeros(len(history), np.bool_), contexts.shape[1]
    for row in range(len(history)):
        ids, first = history[row], contexts[row, 0]
        for place in range(len(ids) - width + 1):
            if ids[place] == first and (skipped is None or not skipped[row, place]):
                length = 1
                while length < width and ids[place + length] == contexts[row, length]:
                    length += 1
                found[row] |= length == width
    return found
