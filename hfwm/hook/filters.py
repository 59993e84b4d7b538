"""Temperature, top-k, top-p and min-p, without sorting the vocabulary.

They keep the same tokens as transformers' filters, except that tokens tied at the top-p cut all
stay, where an unstable sort would split them.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from hfwm.prf import gpu

# (tokens, logits) -> logits
Bias = Callable[[Tensor, Tensor], Tensor]

GROUP = 32
SORTABLE = 2048
USUAL_NUCLEUS = 1024
BINS, BINS_PER_NAT = 2048, 64


class Candidates(NamedTuple):
    """The tokens still in play, in order of id. Logits of -inf fill the rows to one width."""

    tokens: Tensor  # [rows, width]
    logits: Tensor  # [rows, width]

    @classmethod
    def everything(cls, scores: Tensor) -> "Candidates":
        tokens = torch.arange(scores.shape[1], device=scores.device)
        return cls(tokens.expand_as(scores), scores)

    def only(self, keep: Tensor) -> "Candidates":
        """Drop what is not kept, and close the gaps where that pays."""
        if keep.shape[1] > SORTABLE:
            counts = keep.sum(1, dtype=torch.int32)
            if (width := max(int(counts.max()), 1)) < keep.shape[1] // 4:
                rows, columns = keep.nonzero(as_tuple=True)
                filled = torch.arange(width, device=keep.device) < counts[:, None]
                tokens = self.tokens.new_zeros(filled.shape)
                logits = self.logits.new_full(filled.shape, -torch.inf)
                return Candidates(
                    tokens.masked_scatter_(filled, self.tokens[rows, columns]),
                    logits.masked_scatter_(filled, self.logits[rows, columns]),
                )
        return Candidates(self.tokens, self.logits.where(keep, -torch.inf))

    def spread(self, vocabulary_size: int) -> Tensor:
        if self.tokens.shape[1] == vocabulary_size:
            return self.logits
        scores = self.logits.new_full((len(self.logits), vocabulary_size), -torch.inf)
        # Fillers repeat token 0, and must not overwrite it.
        return scores.scatter_reduce_(1, self.tokens, self.logits, "amax")


@dataclass(frozen=True)
class Filters:
    temperature: float = 1.0
    top_k: int | None = None
    top_p: float | None = None
    min_p: float | None = None

    def __post_init__(self) -> None:
        if not self.temperature > 0 or (self.top_k or 0) < 0:
            raise ValueError("temperature must be above 0, and top_k must not be negative.")
        if not (0 <= (self.top_p or 0) <= 1 and 0 <= (self.min_p or 0) <= 1):
            raise ValueError("top_p and min_p must lie between 0 and 1.")

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Tensor:
        return self.survivors(scores).spread(scores.shape[1])

    def survivors(self, scores: Tensor, bias: Bias | None = None, most: float = 0) -> Candidates:
        """Filter [rows, vocabulary] scores, after a `bias` that adds from 0 to `most` to each."""
        top_k = self.top_k if self.top_k and self.top_k < scores.shape[1] else 0
        top_p = 1.0 if self.top_p is None else self.top_p
        if (top_k or top_p < 1 or self.min_p) and gpu.serves(scores):
            scores = bias(*Candidates.everything(scores)) if bias else scores
            settings = self.temperature, top_k, top_p, self.min_p
            tokens, logits = gpu.kernels("hook").survivors(scores, *settings)
            return Candidates.everything(logits) if tokens is None else Candidates(tokens, logits)
        candidates = self._top_k(scores, bias, most)
        # Every cut keeps NaN, so that a broken model fails as it does unmarked.
        if top_p < 1:
            candidates = _top_p(candidates, top_p)
        if self.min_p:
            probs = candidates.logits.softmax(1)
            candidates = candidates.only(~(probs < self.min_p * probs.amax(1, keepdim=True)))
        return candidates

    def _top_k(self, scores: Tensor, bias: Bias | None, most: float) -> Candidates:
        def prepare(tokens: Tensor, logits: Tensor) -> Candidates:
            logits = bias(tokens, logits) if bias else logits
            return Candidates(
                tokens, logits if self.temperature == 1 else logits / self.temperature
            )

        if not self.top_k or self.top_k >= scores.shape[1]:
            return prepare(*Candidates.everything(scores))
        # Tokens below the k-th can tie with it, or be lifted past it. Look at a few more than k,
        # and at more again until even the last of them could not have made the cut.
        width = self.top_k * (8 if bias else 1) + 16
        while True:
            shortlist = _largest(scores, width)
            candidates = prepare(*shortlist)
            cut = candidates.logits.topk(self.top_k).values[:, -1:]
            last = (shortlist.logits.amin(1, keepdim=True) + most) / self.temperature
            if width >= scores.shape[1] or not ((last >= cut) & (last > -torch.inf)).any():
                return candidates.only(~(candidates.logits < cut))
            width *= 4


def _largest(scores: Tensor, width: int) -> Candidates:
    rows, size = scores.shape
    if width >= size:
        return Candidates.everything(scores)
    if 4 * width * GROUP > size:
        tokens = scores.topk(width, sorted=False).indices
    else:
        # The largest scores lie in the groups with the largest maxima, and maxima are far
        # cheaper than top-k. Group g holds tokens g, g + n_groups, g + 2 * n_groups, ...
        n_groups = size // GROUP
        grouped = n_groups * GROUP
        maxima = scores[:, :grouped].reshape(rows, GROUP, n_groups).amax(1)
        groups = maxima.topk(width, sorted=False).indices
        members = groups[:, :, None] + torch.arange(0, grouped, n_groups, device=scores.device)
        leftover = torch.arange(grouped, size, device=scores.device).expand(rows, -1)
        pool = torch.cat([members.flatten(1), leftover], 1)
        tokens = pool.gather(1, scores.gather(1, pool).topk(width, sorted=False).indices)
    tokens = tokens.sort().values
    return Candidates(tokens, scores.gather(1, tokens))


def _top_p(candidates: Candidates, top_p: float) -> Candidates:
    logits, probs = candidates.logits, candidates.logits.softmax(1)
    if logits.shape[1] <= SORTABLE:
        return candidates.only(~(logits < _floor(logits, probs, 1 - top_p)))
    columns, head = _largest(logits, USUAL_NUCLEUS)
    head_probs = probs.gather(1, columns)
    floor = _floor(head, head_probs, head_probs.sum(1, keepdim=True) - top_p)
    if (floor > head.amin(1, keepdim=True)).all():
        return Candidates(candidates.tokens.gather(1, columns), head).only(head >= floor)

    # The law is flat. A histogram of its mass tells roughly where the cut is, and only that
    # band gets sorted: the cut's bin and, against rounding, the next filled bin on each side.
    depths = (logits.amax(1, keepdim=True) - logits).mul_(BINS_PER_NAT)
    bins = depths.nan_to_num_(0).clamp_(max=BINS - 1).long()
    mass = probs.new_zeros(len(probs), BINS).scatter_add_(1, bins, probs)
    rank = (mass > 0).cumsum(1)
    cut = rank.gather(1, (mass.cumsum(1) < top_p).sum(1, keepdim=True).clamp(max=BINS - 1))
    above = depths < (rank < cut - 1).sum(1, keepdim=True)
    below = depths >= (rank <= cut + 1).sum(1, keepdim=True)
    columns, band = Candidates.everything(logits).only(~(above | below))
    band_probs = probs.gather(1, columns).where(band > -torch.inf, 0)
    floor = _floor(band, band_probs, 1 - top_p - probs.mul_(below).sum(1, keepdim=True))
    return candidates.only(~(logits < floor))


def _floor(logits: Tensor, probs: Tensor, spare: Tensor | float) -> Tensor:
    """[rows, 1], the smallest logit left after dropping, from the bottom, a mass up to `spare`."""
    ascending, order = logits.sort()
    dropped = (probs.gather(1, order).cumsum(1) <= spare) | (ascending == -torch.inf)
    return ascending.gather(1, dropped[:, :-1].sum(1, keepdim=True))
