"""Whether a row has had its context before. Using its PRF values again would make the text loop.

Beams, drafts and strategies rewrite rows between steps, so nothing can be remembered. The search
is one pass over the ids, and costs about as much as the copy that `generate` makes of them.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from hfwm.arrays import Bools, Ids, compiled

# Fills the start of a context that has fewer tokens than the scheme's `context_width`.
NO_TOKEN = -1


def repeat_lengths(contexts: Tensor, history: Tensor, skipped: Tensor | None = None) -> Tensor:
    """Find how much of each context's end stands in the history.

    Args:
        contexts: [rows, width] ids.
        history: [rows, length] ids.
        skipped: [rows, length], true at the tokens on which a match may not end.

    Returns:
        [rows], the most tokens that match in one place, from 0 to `width`.
    """
    if not history.is_cpu:
        return repeat_lengths_by_torch(contexts, history, skipped)
    ignored = None if skipped is None else skipped.numpy()
    return torch.from_numpy(_repeat_lengths(contexts.numpy(), history.numpy(), ignored))


def occurs(contexts: Tensor, history: Tensor, skipped: Tensor | None = None) -> Tensor:
    """[rows], true where all the tokens of the context stand in the history."""
    return repeat_lengths(contexts, history, skipped) >= (contexts != NO_TOKEN).sum(1)


def repeat_lengths_by_torch(contexts: Tensor, history: Tensor, skipped: Tensor | None) -> Tensor:
    """`repeat_lengths` on any device."""
    width = contexts.shape[1]
    # The first window is all padding, so that an empty history has one too.
    windows = pad(history, (width, 0), value=NO_TOKEN - 1).unfold(1, width, 1)
    lengths = (windows == contexts[:, None]).flip(2).cumprod(2, dtype=torch.uint8).sum(2)
    return (lengths if skipped is None else lengths * ~pad(skipped, (1, 0))).amax(1)


@compiled
def _repeat_lengths(contexts: Ids, history: Ids, skipped: Bools | None) -> Ids:
    longest, width = np.zeros(len(history), np.int64), contexts.shape[1]
    for row in range(len(history)):
        ids, context, last = history[row], contexts[row], contexts[row, -1]
        for end in range(len(ids)):
            if ids[end] == last and (skipped is None or not skipped[row, end]):
                length = 1
                while length < min(width, end + 1) and ids[end - length] == context[-1 - length]:
                    length += 1
                longest[row] = max(longest[row], length)
    return longest
