"""The ways into `generate`: `apply`, `watermarking_config=` and `logits_processor=`."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

from torch import Tensor
from transformers.generation.configuration_utils import BaseWatermarkingConfig
from transformers.generation.logits_process import LogitsProcessor

from hfwm.hook import frames
from hfwm.hook.applied import NO_CONTINUOUS_BATCHING, Applied
from hfwm.hook.marker import LoopMarker, Marker, Scheme
from hfwm.hook.placement import Vacancy, is_own_filter, place
from hfwm.sampling.filters import Filters
from hfwm.spans import Spans


class Routes(LogitsProcessor, ABC):
    """Makes a scheme both a logits processor and a watermarking config."""

    @abstractmethod
    def for_marking(self, tokenizer: Any = None) -> Scheme:
        """This scheme, or an error that says why it cannot mark (with this tokenizer)."""

    def apply(self, target: Any) -> Applied:
        """Mark all that a model or pipeline generates, until `.remove()` or the end of `with`.

        It acts on the model, so on every pipeline that shares it. One call opts out with
        `watermarking_config=None`.
        """
        return Applied(self.for_marking(getattr(target, "tokenizer", None)), target)

    def processor(
        self,
        prompt_length: int | None = None,
        *,
        temperature: float = 1.0,
        top_k: int | None = None,
        top_p: float | None = None,
        min_p: float | None = None,
        tokenizer: Any = None,
    ) -> LogitsProcessor:
        """A processor for a hand-written loop. It acts right where it is put.

        Give it the sampling settings, or put it after your own filters. Each step must pass all
        the ids so far. Without `prompt_length`, the prompt is what the first step passes.
        """
        scheme = self.for_marking(tokenizer)
        spans = Spans(scheme.skip_between, tokenizer) if scheme.skip_between else None
        filters = Filters(temperature, top_k, top_p, min_p)
        marker = Marker(scheme, prompt_length or 0, filters, spans)
        return LoopMarker(marker, finds_prompt=prompt_length is None)

    def construct_processor(self, vocab_size: int, device: Any = None) -> LogitsProcessor:
        """The `watermarking_config=` route: `generate` calls this while it builds its list."""
        if device is None:
            raise ValueError(NO_CONTINUOUS_BATCHING)
        tokenizer = frames.find_tokenizer()
        scheme = self.for_marking(tokenizer)
        call = frames.call_being_built(sys._getframe(1))
        if call is None:
            if scheme.early_bias is not None:
                raise RuntimeError(
                    "This caller puts the watermark after its sampling filters, and the bias "
                    "belongs before them. Use after_filters=True, or place wm.processor() yourself."
                )
            return self.processor(tokenizer=tokenizer)
        if not call.config.is_assistant:
            place(scheme, call, tokenizer, Routes)
            return call.processors.pop()  # `generate` puts it back, and has one fewer to call
        if any(isinstance(processor, Marker) for processor in call.given):
            # The assistant was handed the main list, which filters and marks already.
            call.processors[:] = [p for p in call.processors if not is_own_filter(p, call)]
        return Vacancy()

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Tensor:
        """The `logits_processor=` route: on the first step, hand over to a marker further on."""
        calls = frames.calls_running(sys._getframe(1))
        if calls is None or all(processor is not self for processor in calls[0].processors):
            raise RuntimeError(
                "A watermark must stand directly in generate's logits_processor=[...], or it "
                "cannot see the sampling settings. Pass it as watermarking_config=wm instead, "
                "or use wm.processor() in a hand-written loop."
            )
        running, main = calls
        position = _position(running.processors, self)
        if any(processor is self for processor in main.processors):
            tokenizer = frames.find_tokenizer()
            place(self.for_marking(tokenizer), main, tokenizer, Routes)
        if running is not main:
            # Each draft round gets a new list that has the main one's filters twice.
            vacancy = next(p for p in main.processors if isinstance(p, Vacancy))
            running.processors[position:] = main.processors[_position(main.processors, vacancy) :]
        return scores

    # transformers calls these when it checks, prints or saves a generation config. A saved model
    # must carry no watermark, and an empty dict would reload as transformers' own public one.
    def validate(self) -> None:
        return None

    def to_dict(self) -> None:
        return None

    def to_json_string(self) -> str:
        return "null\n"

    def __iter__(self) -> Iterator[Any]:
        return iter(())


# Registered, not inherited: its methods would print and save the key.
BaseWatermarkingConfig.register(Routes)


def _position(processors: list[Any], wanted: Any) -> int:
    return next(index for index, processor in enumerate(processors) if processor is wanted)
