"""`wm.processor()`: marking in a decoding loop that the user wrote."""

import sys
import warnings
from dataclasses import replace

from torch import Tensor
from transformers.generation.logits_process import LogitsProcessor

from hfwm.errors import require
from hfwm.hook import frames
from hfwm.hook.processor import MarkingProcessor

# After this many steps in a row with nothing past the prompt, the loop is probably wrong.
PATIENCE = 8


class ManualProcessor(LogitsProcessor):
    """Marks right where it is put. It tells answers apart, which `generate` does for the others."""

    def __init__(self, processor: MarkingProcessor, finds_prompt: bool) -> None:
        self.processor, self.finds_prompt = processor, finds_prompt
        self._prompt: Tensor | None = None
        self._last_length = self._steps_without_answer = 0

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Tensor:
        siblings = frames.processor_list(sys._getframe(1)) or ()
        require(
            sum(isinstance(p, ManualProcessor) for p in siblings) <= 1
            and not getattr(scores, "hfwm_marked", False),
            "These scores would be marked twice, which distorts the text. Keep one wm.processor().",
        )
        if not self._continues(input_ids):
            self._begin_answer(input_ids)
        self._last_length = input_ids.shape[1]
        self._warn_if_stuck(input_ids)

        marked = self.processor(input_ids, scores)
        if marked is not scores:
            vars(marked)["hfwm_marked"] = True
        return marked

    def _continues(self, input_ids: Tensor) -> bool:
        length = self.processor.prompt_length
        if self._prompt is None or input_ids.shape[1] <= length:
            return False
        # A chat's next turn begins with the same prompt, but brings several new tokens at once.
        if self.finds_prompt and input_ids.shape[1] > self._last_length + 1:
            return False
        return input_ids[:, :length].equal(self._prompt)

    def _begin_answer(self, input_ids: Tensor) -> None:
        length = input_ids.shape[1] if self.finds_prompt else self.processor.prompt_length
        self._prompt = input_ids[:, :length].clone()
        streams = self.processor.scheme.sample_streams(len(input_ids), 1)
        self.processor = replace(self.processor, prompt_length=length, streams=streams)

    def _warn_if_stuck(self, input_ids: Tensor) -> None:
        has_answer = input_ids.shape[1] > self.processor.prompt_length
        self._steps_without_answer = 0 if has_answer else self._steps_without_answer + 1
        if self._steps_without_answer == PATIENCE:
            warnings.warn(
                "Nothing is being marked, because step after step brings no ids past the prompt. "
                "Pass the processor all the ids so far, not the last token or a window.",
                stacklevel=3,
            )
