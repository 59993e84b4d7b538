"""The tokens still in play at one step, kept as few as they really are."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from hfwm import kernels
from hfwm.arrays import Bools, Floats, Ids, compiled

GROUP_SIZE = 32
# Rows up to this wide are cheaper to carry whole than to pack.
NARROW = 2048


class Candidates(NamedTuple):
    """The tokens still in play, in order of id. Logits of -inf fill the rows to one width."""

    tokens: Tensor  # [rows, width]
    logits: Tensor  # [rows, width]

    @classmethod
    def everything(cls, scores: Tensor) -> "Candidates":
        """Every token of the [rows, vocabulary] scores."""
        tokens = torch.arange(scores.shape[1], device=scores.device)
        return cls(tokens.expand_as(scores), scores)

    @classmethod
    def of(cls, tokens: Tensor | None, logits: Tensor) -> "Candidates":
        """From a kernel's output, which has no ids if the rows are still whole."""
        return cls.everything(logits) if tokens is None else cls(tokens, logits)

    def at_least(self, floors: Tensor) -> "Candidates":
        """Drop what is under the [rows, 1] floors. NaN stays, so that a broken model fails."""
        if packed := self.packed(floors):
            return packed
        if not suits_numpy(self.logits):
            return Candidates(self.tokens, self.logits.masked_fill(self.logits < floors, -np.inf))
        logits = torch.empty_like(self.logits)
        _rule_out(self.logits.numpy(), floors.numpy(), logits.numpy())
        return Candidates(self.tokens, logits)

    def packed(self, floors: Tensor) -> "Candidates | None":
        """As `at_least`, in narrower rows, or None if too many tokens are left to gain by it.

        On a GPU this makes the host wait, to count the tokens.
        """
        (rows, size), on_cpu = self.logits.shape, suits_numpy(self.logits)
        if size <= NARROW:
            return None
        if on_cpu:
            dropped = self.logits.numpy() < floors.numpy()
            fewest_dropped = int(min(np.count_nonzero(row) for row in dropped))
        else:
            fewest_dropped = int((self.logits < floors).sum(1).min())
        if (width := max(size - fewest_dropped, 1)) >= size // 4:
            return None
        if on_cpu:
            columns = self.tokens.new_zeros(rows, width)
            logits = self.logits.new_full((rows, width), -np.inf)
            _pack(self.logits.numpy(), dropped, columns.numpy(), logits.numpy())
        else:
            kept = self.logits.masked_fill(self.logits < floors, -np.inf)
            if kernels.can_use_triton(kept):
                columns, logits = Candidates.of(*kernels.survivors(kept, 1, width, 1, 0))
            else:
                columns, logits = largest(kept, width)
        return Candidates(self.tokens.gather(1, columns), logits)

    def to_scores(self, vocabulary_size: int) -> Tensor:
        """[rows, vocabulary] logits, with -inf for every token that is out of play."""
        if self.tokens.shape[1] == vocabulary_size:
            return self.logits
        scores = self.logits.new_full((len(self.logits), vocabulary_size), -torch.inf)
        # The filling repeats a token's id, and must not overwrite its logit.
        return scores.scatter_reduce_(1, self.tokens, self.logits, "amax")


def suits_numpy(logits: Tensor) -> bool:
    """On a CPU, NumPy and Numba compare, select and sort several times faster than torch."""
    return logits.is_cpu and logits.dtype == torch.float32 and not logits.requires_grad


@compiled
def _rule_out(logits: Floats, floors: Floats, out: Floats) -> None:
    for row in range(len(logits)):
        floor = floors[row, 0]
        for column in range(logits.shape[1]):
            logit = logits[row, column]
            out[row, column] = np.float32(-np.inf) if logit < floor else logit


@compiled
def _pack(logits: Floats, dropped: Bools, columns: Ids, out: Floats) -> None:
    for row in range(len(logits)):
        filled = 0
        for column in range(logits.shape[1]):
            if not dropped[row, column]:
                columns[row, filled], out[row, filled] = column, logits[row, column]
                filled += 1


def largest(scores: Tensor, width: int) -> Candidates:
    """Each row's `width` largest scores."""
    rows, size = scores.shape
    if width >= size:
        return Candidates.everything(scores)
    if 4 * width * GROUP_SIZE > size:
        tokens = scores.topk(width, sorted=False).indices
    else:
        # The largest scores lie in the groups with the largest maxima, and maxima are far
        # cheaper than top-k. Group g holds tokens g, g + n_groups, g + 2 * n_groups, ...
        n_groups = size // GROUP_SIZE
        grouped = n_groups * GROUP_SIZE
        maxima = scores[:, :grouped].reshape(rows, GROUP_SIZE, n_groups).amax(1)
        groups = maxima.topk(width, sorted=False).indices
        members = groups[:, :, None] + torch.arange(0, grouped, n_groups, device=scores.device)
        leftover = torch.arange(grouped, size, device=scores.device).expand(rows, -1)
        pool = torch.cat([members.flatten(1), leftover], 1)
        tokens = pool.gather(1, scores.gather(1, pool).topk(width, sorted=False).indices)
    tokens = tokens.sort().values
    return Candidates(tokens, scores.gather(1, tokens))


def row_chunks(matrix: Tensor) -> tuple[Tensor, ...]:
    """Split a matrix into chunks that fit a CPU's cache. Other devices take it whole."""
    rows = max(torch.get_num_threads(), 2**17 // matrix.shape[1])
    return torch.split(matrix, rows) if matrix.is_cpu else (matrix,)
