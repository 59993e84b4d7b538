"""The logits processors that do the marking."""

import warnings
from dataclasses import dataclass, field, replace
from typing import Protocol

import torch
from torch import Tensor
from transformers.generation.logits_process import LogitsProcessor

from hfwm.hook.filters import Candidates, Filters
from hfwm.spans import MAX_DELIMITER_LENGTH, Pairs, Spans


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

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Tensor:
        return self.candidates(input_ids, scores).spread(scores.shape[1])

    def candidates(self, input_ids: Tensor, scores: Tensor) -> Candidates:
        """The marked law to draw from, without the tokens that are ruled out."""
        scheme, scores = self.scheme, scores.float()
        context_start = input_ids.shape[1] - scheme.context_width
        if context_start < self.prompt_length:
            return self.filters.survivors(scores)
        input_ids = input_ids.to(scores.device)
        contexts = input_ids[:, context_start:]
        plain = self._plain_rows(input_ids, contexts, scores)[:, None]

        def mark(tokens: Tensor, logits: Tensor) -> Tensor:
            return torch.where(plain, logits, scheme.reweight(contexts, tokens, logits))

        if scheme.early_bias is not None:
            return self.filters.survivors(scores, mark, scheme.early_bias)
        survivors = self.filters.survivors(scores)
        if survivors.logits.shape == scores.shape:
            # Another filter or a grammar may already have ruled most tokens out.
            survivors = survivors.only(survivors.logits != -torch.inf)
        return Candidates(survivors.tokens, mark(*survivors))

    def _plain_rows(self, input_ids: Tensor, contexts: Tensor, scores: Tensor) -> Tensor:
        """[rows], true where this step is left to ordinary sampling."""
        scheme = self.scheme
        plain = torch.zeros(len(scores), dtype=torch.bool, device=scores.device)
        skipped = None
        if self.spans:
            start = max(0, self.prompt_length - MAX_DELIMITER_LENGTH)
            skipped = self.spans.inside(input_ids[:, start:], self.prompt_length - start)
            skipped[:, : self.prompt_length - start] = False
            skipped = torch.nn.functional.pad(skipped, (start, 0))
            plain |= skipped[:, -1]
        if scheme.deduplicate_contexts != "none":
            whole_chat = scheme.deduplicate_contexts == "all"
            start = 0 if whole_chat else self.prompt_length
            seen = _occurrences(contexts, input_ids[:, start:])[:, :-1]
            if skipped is not None:
                # A skipped span used no keyed numbers, so its contexts are still fresh.
                seen &= ~skipped[:, start + scheme.context_width : -1]
            plain |= seen.any(1)
            if whole_chat and self.encoder_ids is not None:
                copies = len(scores) // len(self.encoder_ids)
                prompts = self.encoder_ids.to(scores.device).repeat_interleave(copies, 0)
                plain |= _occurrences(contexts, prompts).any(1)
        if scheme.min_entropy is not None:
            log_probs = scores.log_softmax(1).clamp_(min=-80)
            plain |= -log_probs.exp().mul_(log_probs).sum(1) <= scheme.min_entropy
        return plain


def _occurrences(contexts: Tensor, history: Tensor) -> Tensor:
    """[rows, places], true where the row's context starts at that place in its history."""
    places = max(0, history.shape[1] - contexts.shape[1] + 1)
    found = torch.ones(len(history), places, dtype=torch.bool, device=history.device)
    for offset in range(contexts.shape[1]):
        found &= history[:, offset : offset + places] == contexts[:, offset, None]
    return found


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
