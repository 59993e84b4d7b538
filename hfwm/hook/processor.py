"""The logits processor that does the marking: one step of one call."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial, reduce
from typing import ClassVar, Protocol, Self

import torch
from torch import Tensor
from torch.nn.functional import pad
from transformers.generation.logits_process import LogitsProcessor

from hfwm import kernels
from hfwm.arrays import Floats, Ids
from hfwm.hook.witness import OBSERVER, Step, report_marking
from hfwm.prf.streams import with_streams
from hfwm.running import log_probs_and_entropy
from hfwm.sampling.candidates import Candidates
from hfwm.sampling.filters import Filters
from hfwm.sampling.multinomial import with_fast_multinomial
from hfwm.sampling.repeats import occurs, repeat_lengths
from hfwm.sampling.spans import MAX_DELIMITER_LENGTH, DelimiterPairs, Spans
from hfwm.stats.laws import NullDistribution

# (unmarked logits, marked logits) -> the marked ones, except in rows that are sampled plainly
Restore = Callable[[Tensor, Tensor], Tensor]
# Fills rows of different lengths on the left. No vocabulary has this id, so it matches nothing.
PADDING = 2**31 - 1


class MarkingRule(Protocol):
    """What marking needs of a scheme. `hfwm.TokenScheme` says what each member means."""

    name: ClassVar[str]

    @property
    def fingerprint(self) -> str: ...
    @property
    def payload_bits(self) -> int: ...
    @property
    def payload(self) -> int | tuple[int, ...] | None: ...
    @property
    def null(self) -> NullDistribution: ...
    @property
    def context_width(self) -> int: ...
    @property
    def deduplicate_contexts(self) -> str: ...
    @property
    def skip_between(self) -> DelimiterPairs: ...
    @property
    def voices(self) -> int: ...
    @property
    def needs_sampling(self) -> bool: ...
    @property
    def is_deterministic(self) -> bool: ...
    @property
    def takes_whole_rows(self) -> bool: ...
    @property
    def early_bias(self) -> float | None: ...
    @property
    def min_entropy(self) -> float | None: ...
    def sample_streams(self, prompts: int, copies: int) -> Tensor | None: ...
    def contexts(self, preceding: Tensor, repeat_lengths: Callable[[], Tensor]) -> Tensor: ...
    def reweight(self, contexts: Tensor, tokens: Tensor, logits: Tensor) -> Tensor: ...
    def evidence(self, contexts: Ids, tokens: Ids) -> Floats: ...
    def identity(self, contexts: Ids, tokens: Ids) -> Ids: ...
    def with_payload(self, payload: int) -> Self: ...


@dataclass(frozen=True, eq=False)
class MarkingProcessor(LogitsProcessor):
    """Filters and marks the answers to one batch of prompts.

    It keeps no state between steps, because beams reorder rows and drafts take tokens back.

    Attributes:
        prompt_length: How many ids of each row came before the answer.
        filters: The call's temperature and truncation, which this runs in transformers' place.
        spans: Finds the spans of `skip_between`.
        streams: [rows], each answer's voice and payload, if the scheme has such.
        encoder_ids: The prompts of an encoder-decoder model.
        only_sampled_from: Whether `generate` samples from the scores and shows them to nobody.
        answer_starts: [rows, 1], for answers of different lengths. `prompt_length` is the least of
            them, and every answer must be long enough for a context.
    """

    scheme: MarkingRule
    prompt_length: int
    filters: Filters = field(default_factory=Filters)
    spans: Spans | None = None
    streams: Tensor | None = None
    encoder_ids: Tensor | None = None
    only_sampled_from: bool = False
    answer_starts: Tensor | None = None

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Tensor:
        scores = self.candidates(input_ids, scores).to_scores(scores.shape[1])
        return with_fast_multinomial(scores) if self.only_sampled_from else scores

    def candidates(self, input_ids: Tensor, scores: Tensor) -> Candidates:
        """The marked distribution of the next token, without the tokens that are ruled out."""
        report_marking("token")
        scheme, scores = self.scheme, scores.float()
        if observer := OBSERVER.get():
            observer(self, input_ids, self._steps(input_ids.to(scores.device), scores))
        if not self._has_context(input_ids):
            return self.filters.survivors(scores)

        input_ids = input_ids.to(scores.device)
        skipped = self._skipped(input_ids)
        contexts = self._contexts(input_ids, skipped)
        restore = self._restorer(input_ids, scores, contexts, skipped)
        contexts = with_streams(contexts, self.streams)

        def mark(tokens: Tensor, logits: Tensor) -> Tensor:
            return restore(logits, scheme.reweight(contexts, tokens, logits))

        if scheme.early_bias is not None:
            return self.filters.survivors(scores, mark, scheme.early_bias)
        survivors = self.filters.survivors(scores)
        is_whole = survivors.logits.shape == scores.shape
        if is_whole and not (scheme.takes_whole_rows and kernels.can_use_triton(scores)):
            # Another filter or a grammar may already have ruled most tokens out.
            finite = scores.new_full((len(scores), 1), torch.finfo(scores.dtype).min)
            survivors = survivors.packed(finite) or survivors
        return Candidates(survivors.tokens, mark(*survivors))

    def is_marked(self, input_ids: Tensor, scores: Tensor) -> Tensor:
        """[rows], false where this step is left to ordinary sampling."""
        nowhere = scores.new_zeros(len(scores), dtype=torch.bool)
        if not self._has_context(input_ids):
            return nowhere
        input_ids = input_ids.to(scores.device)
        skipped = self._skipped(input_ids)
        reasons = self._reasons_not_to_mark(
            input_ids, scores, self._contexts(input_ids, skipped), skipped
        )
        return ~reduce(torch.logical_or, reasons, nowhere)

    def prf_contexts(self, input_ids: Tensor) -> Tensor | None:
        """What the PRF takes as this step's contexts, or None while the answer is too short."""
        if not self._has_context(input_ids):
            return None
        return with_streams(self._contexts(input_ids, self._skipped(input_ids)), self.streams)

    def _steps(self, input_ids: Tensor, scores: Tensor) -> list[Step]:
        if (contexts := self.prf_contexts(input_ids)) is None:
            return [Step()] * len(scores)
        steps = list(map(Step, contexts.tolist(), self.is_marked(input_ids, scores).tolist()))
        if (skipped := self._skipped(input_ids)) is not None:
            for row in skipped[:, -1].nonzero()[:, 0].tolist():
                steps[row] = Step()
        return steps

    def _without_prompts(self, input_ids: Tensor) -> Tensor:
        """Ids of which those from `prompt_length` on are all generated, or else padding."""
        if self.answer_starts is None:
            return input_ids
        positions = torch.arange(input_ids.shape[1], device=input_ids.device)
        return input_ids.masked_fill(positions < self.answer_starts, PADDING)

    def _has_context(self, input_ids: Tensor) -> bool:
        # Contexts hold generated tokens only, so that the detector needs no prompt.
        return input_ids.shape[1] - self.prompt_length >= self.scheme.context_width

    def _contexts(self, input_ids: Tensor, skipped: Tensor | None) -> Tensor:
        preceding = input_ids[:, input_ids.shape[1] - self.scheme.context_width :]
        history = _history(self._without_prompts(input_ids), skipped, self.prompt_length)
        return self.scheme.contexts(preceding, partial(repeat_lengths, preceding, *history))

    def _skipped(self, input_ids: Tensor) -> Tensor | None:
        """[rows, length + 1], true at each token in a span of `skip_between`, the next one too."""
        if not self.spans:
            return None
        start = max(0, self.prompt_length - MAX_DELIMITER_LENGTH)
        first = (self.prompt_length if self.answer_starts is None else self.answer_starts) - start
        skipped = self.spans.inside(input_ids[:, start:], first)
        skipped &= torch.arange(skipped.shape[1], device=skipped.device) >= first
        return pad(skipped, (start, 0))

    def _restorer(
        self, input_ids: Tensor, scores: Tensor, contexts: Tensor, skipped: Tensor | None
    ) -> Restore:
        scheme = self.scheme
        has_one_reason = skipped is None and scheme.min_entropy is None
        if (
            has_one_reason
            and scheme.deduplicate_contexts == "single_turn"
            and kernels.can_use_triton(scores)
        ):
            answers = self._without_prompts(input_ids)[:, self.prompt_length :]
            return partial(kernels.restore_repeats, answers, scheme.context_width)

        reasons = list(self._reasons_not_to_mark(input_ids, scores, contexts, skipped))
        plain = reduce(torch.logical_or, reasons) if reasons else None
        if plain is None or (plain.is_cpu and not plain.any()):
            return lambda logits, marked: marked
        return lambda logits, marked: torch.where(plain[:, None], logits, marked)

    def _reasons_not_to_mark(
        self, input_ids: Tensor, scores: Tensor, contexts: Tensor, skipped: Tensor | None
    ) -> Iterator[Tensor]:
        """Each is [rows], and true where it holds."""
        scheme = self.scheme
        if skipped is not None:
            yield skipped[:, -1]
        if scheme.deduplicate_contexts != "none":
            whole_chat = scheme.deduplicate_contexts == "all"
            start = 0 if whole_chat else self.prompt_length
            searched = input_ids if whole_chat else self._without_prompts(input_ids)
            yield occurs(contexts, *_history(searched, skipped, start))
            if whole_chat and self.encoder_ids is not None:
                copies = len(scores) // len(self.encoder_ids)
                prompts = self.encoder_ids.to(scores.device).repeat_interleave(copies, 0)
                yield occurs(contexts, prompts)
        if scheme.min_entropy is not None:
            yield log_probs_and_entropy(scores)[1] <= scheme.min_entropy


def _history(input_ids: Tensor, skipped: Tensor | None, start: int) -> tuple[Tensor, Tensor | None]:
    """The ids from `start` on in which earlier contexts end, and which of those were never used."""
    # A skipped token used no PRF values, so the context that ends just before it is still fresh.
    return input_ids[:, start:-1], None if skipped is None else skipped[:, start + 1 : -1]
