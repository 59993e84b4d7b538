"""Temperature, top-k, top-p and min-p, on as few tokens as can be.

They keep the same tokens as transformers' filters, except that tokens tied at the top-p cut all
stay, where an unstable sort would split them.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from hfwm import kernels
from hfwm.sampling.candidates import NARROW, Candidates, largest, row_chunks, suits_numpy

# (tokens, logits) -> logits
Bias = Callable[[Tensor, Tensor], Tensor]

# Top-p seldom keeps more tokens than this, so it looks at these before it sorts them all.
USUAL_NUCLEUS = 1024
MARGIN = 0.1  # in nats, against rounding


@dataclass(frozen=True)
class Filters:
    """A call's sampling settings, which act in the order of these fields."""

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
        return self.survivors(scores).to_scores(scores.shape[1])

    def survivors(
        self, scores: Tensor, bias: Bias | None = None, max_bias: float = 0
    ) -> Candidates:
        """Filter [rows, vocabulary] scores, after a `bias` that adds 0 to `max_bias` to each."""
        top_k = self.top_k if self.top_k and self.top_k < scores.shape[1] else 0
        top_p = 1.0 if self.top_p is None else self.top_p
        if (top_k or top_p < 1 or self.min_p) and kernels.can_use_triton(scores):
            scores = bias(*Candidates.everything(scores)) if bias else scores
            settings = self.temperature, top_k, top_p, self.min_p or 0.0
            return Candidates.of(*kernels.survivors(scores, *settings))
        candidates = self._shortlist(scores, bias, max_bias)
        if top_p < 1:
            candidates = _top_p(candidates, top_p)
        if self.min_p:
            logits = _within(candidates, MARGIN - math.log(self.min_p)).logits
            probs = logits.softmax(1)
            unlikely = probs < self.min_p * probs.amax(1, keepdim=True)
            candidates = candidates.at_least(logits.masked_fill(unlikely, torch.inf).amin(1, True))
        return candidates

    def _shortlist(self, scores: Tensor, bias: Bias | None, max_bias: float) -> Candidates:
        """Bias, temperature and top-k. Tokens that no bias could save are dropped first."""

        def prepare(tokens: Tensor, logits: Tensor) -> Candidates:
            logits = bias(tokens, logits) if bias else logits
            return Candidates(
                tokens, logits if self.temperature == 1 else logits / self.temperature
            )

        if not self.top_k or self.top_k >= scores.shape[1]:
            candidates = Candidates.everything(scores)
            if bias and self.min_p and self.top_p in (None, 1):  # top-p would need the whole mass
                reach = max_bias + self.temperature * (MARGIN - math.log(self.min_p))
                candidates = _within(candidates, reach)
            return prepare(*candidates)
        # Tokens below the k-th can tie with it, or be lifted past it. Look at a few more than k,
        # and at more again until even the last of them could not have made the cut.
        width = self.top_k * (8 if bias else 1) + 16
        while True:
            shortlist = largest(scores, width)
            candidates = prepare(*shortlist)
            cut = candidates.logits.topk(self.top_k).values[:, -1:]
            last = (shortlist.logits.amin(1, keepdim=True) + max_bias) / self.temperature
            if width >= scores.shape[1] or not ((last >= cut) & (last > -torch.inf)).any():
                return candidates.at_least(cut)
            width *= 4


def _within(candidates: Candidates, reach: float) -> Candidates:
    """At least the tokens whose logit is within `reach` of the largest."""
    return candidates.packed(candidates.logits.amax(1, keepdim=True) - reach) or candidates


def _top_p(candidates: Candidates, top_p: float) -> Candidates:
    tokens, logits = candidates
    if logits.shape[1] > NARROW:
        columns, head = largest(logits, USUAL_NUCLEUS)
        mass = logits.softmax(1).gather(1, columns).sum(1, keepdim=True)
        floors = _floors(head, 1 - top_p / mass)
        if (floors > head.amin(1, keepdim=True)).all():
            return Candidates(tokens.gather(1, columns), head).at_least(floors)
    return candidates.at_least(torch.cat([_floors(rows, 1 - top_p) for rows in row_chunks(logits)]))


def _floors(logits: Tensor, droppable: Tensor | float) -> Tensor:
    """[rows, 1], the smallest logit left after dropping the unlikeliest mass, up to `droppable`."""
    ascending = torch.tensor(np.sort(logits.numpy())) if suits_numpy(logits) else logits.sort()[0]
    below = ascending.softmax(1).cumsum(1)
    dropped = torch.searchsorted(below, torch.zeros_like(below[:, :1]) + droppable, right=True)
    return ascending.gather(1, dropped.clamp_(max=logits.shape[1] - 1))
