"""What the running `generate` call knows, read from its stack frames.

No public API tells a logits processor about the prompt or the sampling settings. The names of
transformers' local variables appear in this file only.
"""

import sys
from collections.abc import Iterator
from dataclasses import dataclass
from types import FrameType
from typing import Any

from torch import Tensor
from transformers.generation.logits_process import LogitsProcessor, LogitsProcessorList

IN_GENERATE = ("prepared_logits_processor", "input_ids_length", "inputs_tensor")


@dataclass(frozen=True)
class GenerateCall:
    processors: list[Any]  # the list that `generate` built for this call, and iterates live
    given: list[Any]  # the caller's own `logits_processor=`
    config: Any
    prompt_length: int
    encoder_ids: Tensor | None

    @classmethod
    def read(cls, frame: FrameType, *names: str) -> "GenerateCall | None":
        variables = frame.f_locals
        names = ("self", "logits_processor", "generation_config", *names)
        if any(name not in variables for name in names):
            return None
        model, given, config, processors, prompt_length, inputs = (variables[n] for n in names)
        has_ids = inputs is not None and inputs.dim() == 2 and not inputs.is_floating_point()
        encoder_ids = inputs if has_ids and model.config.is_encoder_decoder else None
        return cls(processors, list(given), config, prompt_length or 0, encoder_ids)


def call_being_built(frame: FrameType) -> GenerateCall | None:
    """The call whose `frame` is asking a watermarking config for its processor."""
    return GenerateCall.read(frame, "processors", "input_ids_seq_length", "encoder_input_ids")


def calls_running(frame: FrameType) -> tuple[GenerateCall, GenerateCall] | None:
    """The call whose processor list `frame` is iterating, and the call that it serves.

    They differ while an assistant drafts. None if `generate` did not build this list.
    """
    iterated = frame.f_locals.get("self")
    if not isinstance(iterated, LogitsProcessorList):
        return None
    found = (GenerateCall.read(outer, *IN_GENERATE) for outer in _outward(frame, "generate"))
    calls = (call for call in found if call)
    inner = next(calls, None)
    if inner is None or inner.processors is not iterated:
        return None
    if not inner.config.is_assistant:
        return inner, inner
    outer = next((call for call in calls if not call.config.is_assistant), None)
    return (inner, outer) if outer else None


def call_delegating(processors: list[Any]) -> tuple[GenerateCall | None, Any]:
    """The call that handed these processors to a strategy, and the streamer that it kept back."""
    for frame in _outward(sys._getframe(), "generate"):
        call = GenerateCall.read(frame, *IN_GENERATE)
        if call and call.processors is processors:
            return call, frame.f_locals.get("streamer")
    return None, None


def find_tokenizer() -> Any:
    """The running call's `tokenizer=`, or else its strategy's or its pipeline's, or else None."""
    for frame in _outward(sys._getframe(), "generate", "_forward"):
        if frame.f_code.co_name == "generate":
            of_strategy = getattr(frame.f_locals.get("custom_generate"), "tokenizer", None)
            given = frame.f_locals.get("generation_mode_kwargs", {})
            tokenizer = given.get("tokenizer", of_strategy)
        else:
            tokenizer = getattr(frame.f_locals.get("self"), "tokenizer", None)
        if tokenizer is not None:
            return tokenizer
    return None


def is_generating() -> bool:
    return any(_outward(sys._getframe(), "generate"))


def _outward(frame: FrameType | None, *function_names: str) -> Iterator[FrameType]:
    while frame is not None:
        if frame.f_code.co_name in function_names:
            yield frame
        frame = frame.f_back


class UnlessProbed(LogitsProcessor):
    """Prompt lookup tries its drafts on fake logits, and drops those that come back -inf."""

    def __init__(self, processor: Any) -> None:
        self.processor = processor

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Tensor:
        probed = sys._getframe(2).f_code.co_name == "get_candidates"
        return scores if probed else self.processor(input_ids, scores)
