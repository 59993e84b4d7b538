"""What the running `generate` call knows, read from its stack frames.

No public API tells a logits processor about the prompt or the sampling settings. The names of
transformers' local variables appear in this file only, and a missing one is always an error.
"""

import sys
from collections.abc import Iterator, Sized
from dataclasses import dataclass
from threading import Thread
from types import FrameType
from typing import TYPE_CHECKING, Self

from torch import Tensor
from transformers import GenerationConfig
from transformers.generation.logits_process import LogitsProcessor, LogitsProcessorList
from transformers.generation.streamers import BaseStreamer

from hfwm.loading import Model, Tokenizer

if TYPE_CHECKING:
    from transformers.generation.continuous_batching import ContinuousBatchingManager

BATCHING_MODULE = "transformers.generation.continuous_batching.continuous_api"
# The variables that hold the first six fields of a `GenerateCall`, in each of two functions.
_SHARED = ("self", "generation_config", "logits_processor")
IN_GENERATE = (*_SHARED, "prepared_logits_processor", "input_ids_length", "inputs_tensor")
IN_GET_LOGITS_PROCESSOR = (*_SHARED, "processors", "input_ids_seq_length", "encoder_input_ids")
ONLY_IN_GENERATE = ("streamer", "custom_generate", "generation_mode_kwargs")


@dataclass(frozen=True)
class GenerateCall:
    """One running call of `generate`."""

    model: Model
    config: GenerationConfig
    given: list[LogitsProcessor]  # the caller's `logits_processor=`
    processors: list[LogitsProcessor]  # the list that `generate` built, and iterates live
    prompt_length: int
    inputs: Tensor  # the prompts, as ids or in any other form, one row each
    streamer: BaseStreamer | None

    @classmethod
    def read(cls, frame: FrameType, names: tuple[str, ...]) -> Self:
        """Read the call from a frame in which its fields have these names."""
        variables = frame.f_locals
        if any(name not in variables for name in names):
            raise unreadable_call()
        model, config, given, *rest = (variables[name] for name in names)
        if any(value is None for value in rest):
            raise unreadable_call()
        return cls(model, config, list(given or ()), *rest, variables.get("streamer"))  # type: ignore[call-arg]

    @property
    def encoder_ids(self) -> Tensor | None:
        """The prompts of an encoder-decoder model, if they came as token ids."""
        are_ids = self.inputs.dim() == 2 and not self.inputs.is_floating_point()
        return self.inputs if are_ids and self.model.config.is_encoder_decoder else None


def unreadable_call() -> RuntimeError:
    """The error for a caller that is not the `generate` that this file knows."""
    return RuntimeError(
        "hfwm cannot read the settings of this generate call, so it cannot tell that the text "
        "would be marked. Upgrade hfwm, if transformers is newer than it. In a decoding loop of "
        "your own, use wm.processor()."
    )


def call_being_built(frame: FrameType) -> GenerateCall:
    """The call whose `frame` is asking a watermarking config for its processor."""
    return GenerateCall.read(frame, IN_GET_LOGITS_PROCESSOR)


def call_with(processors: list[LogitsProcessor]) -> GenerateCall | None:
    """The running call that built this list of processors, if one did."""
    return next((call for call in _running_calls() if call.processors is processors), None)


def main_call() -> GenerateCall:
    """The call that a running assistant model is drafting for."""
    for call in _running_calls():
        if not call.config.is_assistant:
            return call
    raise unreadable_call()


def processor_list(frame: FrameType) -> LogitsProcessorList | None:
    """The list that `frame` is iterating, if that is what it does."""
    iterated = frame.f_locals.get("self") if frame.f_code.co_name == "__call__" else None
    return iterated if isinstance(iterated, LogitsProcessorList) else None


def find_tokenizer() -> Tokenizer | None:
    """The running call's `tokenizer=`, or else its strategy's or its pipeline's."""
    for frame in _outward():
        tokenizer = None
        if _is_generate(frame):
            of_strategy = getattr(frame.f_locals.get("custom_generate"), "tokenizer", None)
            given = frame.f_locals.get("generation_mode_kwargs", {})
            tokenizer = given.get("tokenizer", of_strategy)
        elif frame.f_code.co_name == "_forward":
            tokenizer = getattr(frame.f_locals.get("self"), "tokenizer", None)
        if tokenizer is not None:
            return tokenizer
    return None


def manager_being_built() -> "ContinuousBatchingManager":
    """The continuous batching manager that is asking a watermarking config for its processor."""
    if (manager := _batching_variable("__init__", "self")) is None:
        raise unreadable_call()
    return manager


def manager_in(thread: Thread) -> "ContinuousBatchingManager | None":
    """The continuous batching manager whose worker this thread is."""
    owner = getattr(getattr(thread, "_target", None), "__self__", None)
    return owner if hasattr(type(owner), "_run_generation_loop") else None


def batch_size() -> int | None:
    """How many prompts the running `generate_batch` has, if one is running."""
    inputs = _batching_variable("generate_batch", "inputs")
    return len(inputs) if isinstance(inputs, Sized) else None


def place_in_batch(request_id: str) -> tuple[int, int]:
    """A request's index in the running `add_requests`, which reorders them, and their number."""
    ids = _batching_variable("add_requests", "request_ids")
    return (ids.index(request_id), len(ids)) if isinstance(ids, list) else (0, 1)


def require_attributes(owner: object, *names: str) -> None:
    """Raise unless an object of transformers has what hfwm is about to stand in for."""
    if not all(hasattr(owner, name) for name in names):
        raise unreadable_call()


def is_in_transformers(frame: FrameType) -> bool:
    """Whether the frame runs transformers' code."""
    return frame.f_globals.get("__name__", "").startswith("transformers.")


class UnlessProbed(LogitsProcessor):
    """Steps aside when prompt lookup tries its drafts on fake logits.

    Prompt lookup drops a draft that comes back as -inf, so a marked probe would cost its speed.
    """

    def __init__(self, processor: LogitsProcessor) -> None:
        self.processor = processor

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Tensor:
        is_probe = sys._getframe(2).f_code.co_name == "get_candidates"
        return scores if is_probe else self.processor(input_ids, scores)


def _running_calls() -> Iterator[GenerateCall]:
    """Innermost first. A call that handed over to `custom_generate=` has built no list."""
    for frame in _outward():
        if _is_generate(frame) and "prepared_logits_processor" in frame.f_locals:
            yield GenerateCall.read(frame, IN_GENERATE)


def _is_generate(frame: FrameType) -> bool:
    code = frame.f_code
    module = frame.f_globals.get("__name__")
    if code.co_name != "generate" or module != "transformers.generation.utils":
        return False
    if not {*IN_GENERATE, *ONLY_IN_GENERATE} <= {*code.co_varnames, *code.co_cellvars}:
        raise unreadable_call()
    return True


def _batching_variable(function: str, name: str) -> object:
    for frame in _outward():
        if (frame.f_globals.get("__name__"), frame.f_code.co_name) == (BATCHING_MODULE, function):
            if name not in frame.f_locals:
                raise unreadable_call()
            return frame.f_locals[name]
    return None


def _outward() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        yield frame
        frame = frame.f_back
