"""Runs a `generate` call's processors on any rows, and draws among the survivors alone."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from transformers.generation import logits_process as stock

from hfwm.hook.frames import UnlessProbed
from hfwm.hook.marker import Marker
from hfwm.hook.placement import STOCK_FILTERS, Vacancy, take_over
from hfwm.hook.rows import Rows
from hfwm.sampling.candidates import Candidates
from hfwm.sampling.filters import Filters

REMEMBER_STEPS = (
    stock.SynthIDTextWatermarkLogitsProcessor,
    stock.UnbatchedClassifierFreeGuidanceLogitsProcessor,
)
SAME_BAN_FOR_ALL_ROWS = (stock.MinLengthLogitsProcessor, stock.MinNewTokensLengthLogitsProcessor)
KNOW_THEIR_ROWS = (
    stock.EncoderNoRepeatNGramLogitsProcessor,
    stock.EncoderRepetitionPenaltyLogitsProcessor,
    stock.PrefixConstrainedLogitsProcessor,
)


class Draw:
    """`batch` is the number of rows that `generate` was given, after its own copying."""

    def __init__(self, processors: list[Any], batch: int, do_sample: bool) -> None:
        self.batch, self.do_sample = batch, do_sample
        self.first = [
            p.processor if isinstance(p, UnlessProbed) else p
            for p in processors
            if not isinstance(p, Vacancy | stock.LogitNormalization)
        ]
        for processor in self.first:
            if isinstance(processor, REMEMBER_STEPS):
                raise ValueError(
                    f"{type(processor).__name__} remembers its earlier steps, so it cannot "
                    "follow a strategy that tries several continuations."
                )
        # The last stage is ours, marked or not, and hands over just the tokens left in play.
        self.marker: Marker | None = None
        if self.first and isinstance(self.first[-1], Marker):
            self.marker = self.first.pop()
            self.filters = self.marker.filters
        else:
            start = len(self.first)
            while start and type(self.first[start - 1]) in STOCK_FILTERS:
                start -= 1
            self.filters, others = take_over(self.first[start:])
            if others:
                self.filters, start = Filters(), len(self.first)
            del self.first[start:]

    def scores(self, rows: Rows) -> Tensor:
        """[rows, vocabulary], after all that comes before `marker`, or before `filters`."""
        scores = rows.logits()
        for processor in self.first:
            if type(processor) in SAME_BAN_FOR_ALL_ROWS:
                scores = scores + processor(rows.ids[:1], torch.zeros_like(scores[:1]))
            else:
                scores = in_place_of_origins(processor, rows, self.batch, scores.clone())
        return scores

    def __call__(self, rows: Rows, unmarked: list[int] | None = None) -> Tensor:
        """[rows, 1] tokens. The rows listed in `unmarked` get the plain draw."""
        scores, marker = self.scores(rows), self.marker
        if marker is None:
            return self._pick(self.filters.survivors(scores))
        if marker.encoder_ids is not None:
            copies = self.batch // len(marker.encoder_ids)
            own = marker.encoder_ids[[origin // copies for origin in rows.origins]]
            marker = replace(marker, encoder_ids=own)
        tokens = self._pick(marker.candidates(rows.ids, scores))
        if unmarked:
            tokens[unmarked] = self._pick(self.filters.survivors(scores[unmarked]))
        return tokens

    def _pick(self, candidates: Candidates) -> Tensor:
        tokens, logits = candidates
        if not self.do_sample:
            return tokens.gather(1, logits.argmax(1, keepdim=True))
        if logits.device.type != "cpu":
            return tokens.gather(1, logits.softmax(1).multinomial(1))
        # One random number a row, where multinomial would make one for every token.
        below = logits.softmax(1).cumsum_(1)
        if below[:, -1].isnan().any():
            raise RuntimeError("The next token has no valid law: its logits are NaN, or all -inf.")
        level = (1 - torch.rand(len(below), 1)) * below[:, -1:]
        return tokens.gather(1, torch.searchsorted(below, level))


def in_place_of_origins(
    function: Callable[[Tensor, Any], Tensor], rows: Rows, batch: int, scores: Tensor | None
) -> Tensor:
    """Call a processor or a stopping criterion, which may take row i for the call's row i."""
    is_stock = type(function).__module__.startswith("transformers.")
    if rows.origins == list(range(batch)) or (
        is_stock and not isinstance(function, KNOW_THEIR_ROWS)
    ):
        return function(rows.ids, scores)
    # Deal the rows into full batches. Any other row stands in where an origin has none left.
    dealt: Counter[int] = Counter()
    places = []
    for origin in rows.origins:
        places.append(dealt[origin] * batch + origin)
        dealt[origin] += 1
    layout = torch.zeros(max(dealt.values()) * batch, dtype=torch.long)
    layout[places] = torch.arange(len(places))
    results = []
    for index in torch.split(layout, batch):
        result = function(rows.ids[index], None if scores is None else scores[index])
        # A criterion may answer for all rows with one bool.
        results.append(torch.as_tensor(result).expand(batch) if scores is None else result)
    return torch.cat(results)[places]
