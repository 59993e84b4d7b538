"""Runs a `generate` call's processors on any rows, and samples among the survivors alone."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor
from transformers.generation import logits_process as stock

from hfwm.errors import require
from hfwm.hook.batch import Batch
from hfwm.hook.frames import UnlessProbed
from hfwm.hook.placement import STOCK_FILTERS, NoOpProcessor, take_over
from hfwm.hook.processor import MarkingProcessor
from hfwm.prf.streams import advance_voices
from hfwm.sampling.candidates import Candidates
from hfwm.sampling.filters import Filters

STATEFUL = (
    stock.SynthIDTextWatermarkLogitsProcessor,
    stock.UnbatchedClassifierFreeGuidanceLogitsProcessor,
)
SAME_FOR_ALL_ROWS = (stock.MinLengthLogitsProcessor, stock.MinNewTokensLengthLogitsProcessor)
# These take row i of a step for the answer to prompt i.
TIED_TO_ROWS = (
    stock.EncoderNoRepeatNGramLogitsProcessor,
    stock.EncoderRepetitionPenaltyLogitsProcessor,
    stock.PrefixConstrainedLogitsProcessor,
)


class TokenSampler:
    """Samples each row's next token as `generate` would, for rows that fork and drop out.

    Args:
        processors: The call's list.
        n_rows: How many rows `generate` has, after copying them for `num_return_sequences`.
        do_sample: False to take the likeliest token.
    """

    def __init__(
        self, processors: list[stock.LogitsProcessor], n_rows: int, do_sample: bool
    ) -> None:
        self.n_rows, self.do_sample = n_rows, do_sample
        self.leading = [
            p.processor if isinstance(p, UnlessProbed) else p
            for p in processors
            if not isinstance(p, NoOpProcessor | stock.LogitNormalization)
        ]
        for processor in self.leading:
            require(
                not isinstance(processor, STATEFUL),
                f"{type(processor).__name__} remembers its earlier steps, so it cannot follow a "
                "strategy that tries several continuations.",
            )

        # The last stage is ours, marked or not, and hands over just the tokens left in play.
        self.marking: MarkingProcessor | None = None
        if self.leading and isinstance(self.leading[-1], MarkingProcessor):
            self.marking = self.leading.pop()
            self.filters = self.marking.filters
        else:
            self.filters = self._take_over_filters()

    def __call__(self, batch: Batch, unmarked: list[int] | None = None) -> Tensor:
        """[rows, 1] tokens. The rows listed in `unmarked` are sampled without the watermark."""
        scores = self.scores(batch)
        if self.marking is None:
            return self._sample(self.filters.survivors(scores))
        tokens = self._sample(self._for_rows(self.marking, batch).candidates(batch.ids, scores))
        if unmarked:
            tokens[unmarked] = self._sample(self.filters.survivors(scores[unmarked]))
        return tokens

    def scores(self, batch: Batch) -> Tensor:
        """[rows, vocabulary], after every processor but the last stage."""
        scores = batch.logits()
        for processor in self.leading:
            if isinstance(processor, MarkingProcessor):
                scores = self._for_rows(processor, batch)(batch.ids, scores)
            elif type(processor) in SAME_FOR_ALL_ROWS:
                scores = scores + processor(batch.ids[:1], torch.zeros_like(scores[:1]))
            else:
                scores = call_with_original_rows(processor, batch, self.n_rows, scores.clone())
        return scores

    def _take_over_filters(self) -> Filters:
        start = len(self.leading)
        while start and type(self.leading[start - 1]) in STOCK_FILTERS:
            start -= 1
        filters, remaining = take_over(self.leading[start:])
        if remaining:
            return Filters()
        del self.leading[start:]
        return filters

    def _for_rows(self, marking: MarkingProcessor, batch: Batch) -> MarkingProcessor:
        """The same processor, with what it knows of each row in the order of this batch."""
        if marking.encoder_ids is not None:
            copies = self.n_rows // len(marking.encoder_ids)
            prompts = [origin // copies for origin in batch.origins]
            marking = replace(marking, encoder_ids=marking.encoder_ids[prompts])
        if marking.streams is not None:
            # Candidates for one answer take the voices in turn, which keeps them apart.
            steps = marking.streams.new_tensor(batch.candidate_numbers)
            streams = advance_voices(marking.streams[batch.origins], steps, marking.scheme.voices)
            marking = replace(marking, streams=streams)
        return marking

    def _sample(self, candidates: Candidates) -> Tensor:
        tokens, logits = candidates
        if not self.do_sample:
            return tokens.gather(1, logits.argmax(1, keepdim=True))
        if not logits.is_cpu:
            return tokens.gather(1, logits.softmax(1).multinomial(1))
        # One random number a row, where multinomial would make one for every token.
        cumulative = logits.softmax(1).cumsum_(1)
        if cumulative[:, -1].isnan().any():
            raise RuntimeError("No next token can be sampled: the logits are NaN, or all -inf.")
        level = (1 - torch.rand(len(cumulative), 1)) * cumulative[:, -1:]
        return tokens.gather(1, torch.searchsorted(cumulative, level))


def call_with_original_rows(
    function: Callable[[Tensor, Tensor | None], Tensor],
    batch: Batch,
    n_rows: int,
    scores: Tensor | None,
) -> Tensor:
    """Call a processor or a stopping criterion, which may take row i for the call's row i."""
    is_stock = type(function).__module__.startswith("transformers.")
    takes_any_rows = is_stock and not isinstance(function, TIED_TO_ROWS)
    if takes_any_rows or batch.origins == list(range(n_rows)):
        return function(batch.ids, scores)

    # Deal the rows into batches of the original shape. Row 0 fills the places that are left over.
    dealt: Counter[int] = Counter()
    places = []
    for origin in batch.origins:
        places.append(dealt[origin] * n_rows + origin)
        dealt[origin] += 1
    layout = torch.zeros(max(dealt.values()) * n_rows, dtype=torch.long)
    layout[places] = torch.arange(len(places))

    results = []
    for index in torch.split(layout, n_rows):
        result = function(batch.ids[index], None if scores is None else scores[index])
        # A criterion may answer for all rows with one bool.
        results.append(torch.as_tensor(result).expand(n_rows) if scores is None else result)
    return torch.cat(results)[places]
