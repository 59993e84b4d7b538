"""The logits processors that do the marking."""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from typing import Protocol

import torch
from torch import Tensor
from transformers.generation.logits_process import LogitsProcessor

from hfwm import gpu
from hfwm.sampling.candidates import Candidates
from hfwm.sampling.filters import Filters
from hfwm.sampling.quick_draw import quick_to_draw
from hfwm.sampling.repeats import occurs
from hfwm.spans import MAX_DELIMITER_LENGTH, Pairs, Spans
from hfwm.stats.entropy import log_probs_and_entropy

# (logits, marked logits) -> the marked ones, save in the rows left to ordinary sampling
Restore = Callable[[Tensor, Tensor], Tensor]


class Scheme(Protocol):
    """What marking needs of a scheme. `hfwm.TokenScheme` says what each member means."""

    @property
    def context_width(self) -> int: ...
    @property
    def deduplicate_contexts(self) -> str: ...
    @property
    def skip_between(self) -> Pairs: ...
    @property
    def needs_sampling(self) -> bool: ...
    @property
    def takes_whole_rows(self) -> bool: ...
    @property
    def early_bias(self) -> float | None: ...
    @property
    def min_entropy(self) -> float | None: ...

    def reweight(self, contexts: Tensor, tokens: Tensor, logits: Tensor) -> Tensor: ...


@dataclass(frozen=True, eq=False)
class Marker(LogitsProcessor):
    """Filters and marks the answers to one batch of prompts.

    It keeps no state between steps, because beams reorder rows and drafts take tokens back.
    """

    scheme: Scheme
    prompt_length: int
    filters: Filters = field(default_factory=Filters)
    spans: Spans | None = None
    encoder_ids: Tensor | None = None
    # Whether `generate` only draws from the scores, so that no user ever holds a `QuickToDraw`.
    feeds_draw: bool = False

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Tensor:
        scores = self.candidates(input_ids, scores).spread(scores.shape[1])
        return quick_to_draw(scores) if self.feeds_draw else scores

    def candidates(self, input_ids: Tensor, scores: Tensor) -> Candidates:
        """The marked law to draw from, without the tokens that are ruled out."""
        scheme, scores = self.scheme, scores.float()
        context_start = input_ids.shape[1] - scheme.context_width
        if context_start < self.prompt_length:
            return self.filters.survivors(scores)
        input_ids = input_ids.to(scores.device)
        contexts = input_ids[:, context_start:]
        restore = self._restorer(input_ids, scores)

        def mark(tokens: Tensor, logits: Tensor) -> Tensor:
            return restore(logits, scheme.reweight(contexts, tokens, logits))

        if scheme.early_bias is not None:
            return self.filters.survivors(scores, mark, scheme.early_bias)
        survivors = self.filters.survivors(scores)
        is_whole = survivors.logits.shape == scores.shape
        if is_whole and not (scheme.takes_whole_rows and gpu.serves(scores)):
            # Another filter or a grammar may already have ruled most tokens out.
            finite = scores.new_full((len(scores), 1), torch.finfo(scores.dtype).min)
            survivors = survivors.packed(finite) or survivors
        return Candidates(survivors.tokens, mark(*survivors))

    def marks(self, input_ids: Tensor, scores: Tensor) -> Tensor:
        """[rows], false where this step is left to ordinary sampling."""
        if input_ids.shape[1] - self.scheme.context_width < self.prompt_length:
            return scores.new_zeros(len(scores), dtype=torch.bool)
        reasons = self._reasons_for_plain(input_ids.to(scores.device), scores)
        return ~reduce(torch.logical_or, reasons, scores.new_zeros(len(scores), dtype=torch.bool))

    def _restorer(self, input_ids: Tensor, scores: Tensor) -> Restore:
        scheme = self.scheme
        only_repeats = not self.spans and scheme.min_entropy is None
        if only_repeats and scheme.deduplicate_contexts == "single_turn" and gpu.serves(scores):
            answers = input_ids[:, self.prompt_length :]
            return partial(gpu.kernels().restore_repeats, answers, scheme.context_width)
        reasons = list(self._reasons_for_plain(input_ids, scores))
        plain = reduce(torch.logical_or, reasons) if reasons else None
        if plain is None or (plain.is_cpu and not plain.any()):
            return lambda logits, marked: marked
        return lambda logits, marked: torch.where(plain[:, None], logits, marked)

    def _reasons_for_plain(self, input_ids: Tensor, scores: Tensor) -> Iterator[Tensor]:
        """Each is [rows], and true where it holds."""
        scheme, skipped = self.scheme, None
        contexts = input_ids[:, input_ids.shape[1] - scheme.context_width :]
        if self.spans:
            start = max(0, self.prompt_length - MAX_DELIMITER_LENGTH)
            skipped = self.spans.inside(input_ids[:, start:], self.prompt_length - start)
            skipped[:, : self.prompt_length - start].zero_()
            skipped = torch.nn.functional.pad(skipped, (start, 0))
            yield skipped[:, -1]
        if scheme.deduplicate_contexts != "none":
            whole_chat = scheme.deduplicate_contexts == "all"
            start = 0 if whole_chat else self.prompt_length
            # A skipped span used no keyed numbers, so its contexts are still fresh.
            unused = None if skipped is None else skipped[:, start + scheme.context_width : -1]
            yield occurs(contexts, input_ids[:, start:-1], unused)
            if whole_chat and self.encoder_ids is not None:
                copies = len(scores) // len(self.encoder_ids)
                prompts = self.encoder_ids.to(scores.device).repeat_interleave(copies, 0)
                yield occurs(contexts, prompts)
        if scheme.min_entropy is not None:
            yield log_probs_and_entropy(scores)[1] <= scheme.min_entropy


class LoopMarker(LogitsProcessor):
    """For a hand-written loop. Unless told, it takes what a first step passes for the prompt."""

    def __init__(self, marker: Marker, finds_prompt: bool) -> None:
        self.marker, self.finds_prompt = marker, finds_prompt
        self.prompt: Tensor | None = None
        self.steps_without_answer = 0

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Tensor:
        if self.finds_prompt and not self._continues(input_ids):
            self.prompt = input_ids.clone()
            self.marker = replace(self.marker, prompt_length=input_ids.shape[1])
        has_answer = input_ids.shape[1] > self.marker.prompt_length
        self.steps_without_answer = 0 if has_answer else self.steps_without_answer + 1
        if self.steps_without_answer == 8:
            warnings.warn(
                "Nothing is being marked, because step after step brings no ids past the prompt. "
                "Pass the processor all the ids so far, not the last token or a window.",
                stacklevel=2,
            )
        return self.marker(input_ids, scores)

    def _continues(self, input_ids: Tensor) -> bool:
        return self.prompt is not None and input_ids[:, : self.prompt.shape[1]].equal(self.prompt)
