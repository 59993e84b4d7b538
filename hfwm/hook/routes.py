"""The ways into `generate`: `apply`, `watermarking_config=`, `logits_processor=`, or by hand."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Iterator

from torch import Tensor
from transformers.generation.configuration_utils import BaseWatermarkingConfig
from transformers.generation.logits_process import LogitsProcessor

from hfwm.hook import frames
from hfwm.hook.applied import Applied, applied_tokenizer, unwrap
from hfwm.hook.continuous.manager import ManagerGuard
from hfwm.hook.manual import ManualProcessor
from hfwm.hook.placement import NoOpProcessor, check_choice_is_left, is_added_filter, place
from hfwm.hook.processor import MarkingProcessor, MarkingRule
from hfwm.hook.receipts import Listener
from hfwm.loading import Model, Tokenizer, TokenizerLike, open_tokenizer, tokenizer_saved_with
from hfwm.sampling.filters import Filters
from hfwm.sampling.spans import Spans


class ConfigMethods:
    """What transformers calls on a watermarking config when it checks, prints or saves it."""

    def validate(self) -> None:
        """Do nothing: the parameters were checked when the watermark was made."""

    def to_json_string(self) -> str:
        """Return null, so that a saved model carries no watermark."""
        return "null\n"

    def __iter__(self) -> Iterator[object]:
        return iter(())


# Registered, not inherited: its methods would print and save the key.
BaseWatermarkingConfig.register(ConfigMethods)


class TokenRoutes(ConfigMethods, LogitsProcessor, ABC):
    """Makes a token scheme both a logits processor and a watermarking config."""

    @abstractmethod
    def marking_rule(self, tokenizer: Tokenizer | None) -> MarkingRule:
        """This scheme, or an error that says why it cannot mark with this tokenizer."""

    @property
    @abstractmethod
    def marking_uses_tokenizer(self) -> bool:
        """Whether a tokenizer is worth loading, to check it or to find text delimiters with."""

    def apply(
        self,
        target: object,
        tokenizer: TokenizerLike | None = None,
        *,
        on_answer: Listener | None = None,
    ) -> Applied:
        """Mark everything that a model or pipeline generates from now on.

        It acts on the model, so on every pipeline that shares it, and on copies of it. A call uses
        what its own thread applied last. One call opts out with `watermarking_config=None`.

        Args:
            target: A model, a pipeline, or LangChain's wrapper of a pipeline.
            tokenizer: For a bare model that was saved without its tokenizer.
            on_answer: Called with a `Receipt` for each answer, marked or not, before the answer is
                returned. Under continuous batching, the manager's thread calls it.

        Returns:
            A handle. Call its `remove()`, or use it in a `with` block.

        Raises:
            TypeError: If the target does not generate text with transformers.
            ValueError: If the watermark was saved for another tokenizer, or has `payload_bits` and
                no payload. Later calls that it cannot mark, such as greedy ones, raise this too.

        Example:
            >>> wm = hfwm.TextSeal(hfwm.new_key())
            >>> with wm.apply(pipe):
            ...     replies = pipe("Once upon a time", max_new_tokens=20)
        """
        model, found = unwrap(target)
        tokenizer = self._tokenizer_for(model, found if tokenizer is None else tokenizer)
        self.marking_rule(tokenizer)
        return Applied(self, model, tokenizer, on_answer=on_answer)

    def processor(
        self,
        prompt_length: int | None = None,
        *,
        temperature: float = 1.0,
        top_k: int | None = None,
        top_p: float | None = None,
        min_p: float | None = None,
        tokenizer: TokenizerLike | None = None,
    ) -> LogitsProcessor:
        """Make a logits processor for a decoding loop of your own. It acts right where it is put.

        Give it the sampling settings, or put it after your own filters. Each step must pass all
        the ids so far. A step that brings other ids, or several new ones, begins a new answer. Use
        one for each thread.

        Args:
            prompt_length: How many ids come before the answer. By default, all of the first step's.
            temperature: As in `generate`.
            top_k: As in `generate`, but off by default.
            top_p: As in `generate`.
            min_p: As in `generate`.
            tokenizer: Needed if `skip_between` has delimiters given as text.

        Returns:
            A function from `input_ids` and `scores` to the scores to sample from.

        Raises:
            ValueError: If the settings leave no choice of token to mark.

        Example:
            >>> step = hfwm.TextSeal(hfwm.new_key()).processor(temperature=0.7, top_k=50)
            >>> ids = tokenizer("Once upon a time", return_tensors="pt").input_ids
            >>> token = step(ids, model(ids).logits[:, -1]).softmax(-1).multinomial(1)
        """
        tokenizer = None if tokenizer is None else open_tokenizer(tokenizer)
        rule = self.marking_rule(tokenizer)
        check_choice_is_left(rule, temperature, top_k, top_p, min_p)
        spans = Spans(rule.skip_between, tokenizer) if rule.skip_between else None
        filters = Filters(temperature, top_k, top_p, min_p)
        processor = MarkingProcessor(rule, prompt_length or 0, filters, spans)
        return ManualProcessor(processor, finds_prompt=prompt_length is None)

    def rule_for(self, model: Model) -> tuple[MarkingRule, Tokenizer | None]:
        """`marking_rule` for the running call of this model, and the tokenizer that it has."""
        tokenizer = self._tokenizer_for(model, frames.find_tokenizer() or applied_tokenizer(model))
        return self.marking_rule(tokenizer), tokenizer

    def place_in(self, call: frames.GenerateCall) -> None:
        """Put this watermark's processor into a running call's list."""
        rule, tokenizer = self.rule_for(call.model)
        place(rule, call, tokenizer)

    def construct_processor(self, vocab_size: int, device: object = None) -> LogitsProcessor:
        """The `watermarking_config=` route: `generate` calls this while it builds its list."""
        if device is None:  # or a continuous batching manager does
            ManagerGuard.of(frames.manager_being_built()).check(self)
            return NoOpProcessor()
        call = frames.call_being_built(sys._getframe(1))
        if not call.config.is_assistant:
            self.place_in(call)
            return call.processors.pop()  # `generate` appends what this returns
        if any(isinstance(processor, MarkingProcessor) for processor in call.given):
            # The assistant was handed the main call's list, which filters and marks already.
            call.processors[:] = [p for p in call.processors if not is_added_filter(p, call)]
        return NoOpProcessor()

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Tensor:
        """The `logits_processor=` route: at the first step, hand over to a processor further on."""
        iterated = frames.processor_list(sys._getframe(1))
        running = frames.call_with(iterated) if iterated else None
        if running is None or all(processor is not self for processor in running.processors):
            raise RuntimeError(
                "A watermark must stand directly in generate's logits_processor=[...], or it "
                "cannot see the sampling settings. Pass it as watermarking_config=wm instead, "
                "or use wm.processor() in a hand-written loop."
            )
        position = _position(running.processors, self)
        main = frames.main_call() if running.config.is_assistant else running
        if any(processor is self for processor in main.processors):
            self.place_in(main)
        if running is not main:
            # Each round of drafts gets a new list, which has the main call's filters twice.
            no_op = next(p for p in main.processors if isinstance(p, NoOpProcessor))
            running.processors[position:] = main.processors[_position(main.processors, no_op) :]
        return scores

    def _tokenizer_for(self, model: Model, given: TokenizerLike | None) -> Tokenizer | None:
        if not self.marking_uses_tokenizer:
            return None
        return tokenizer_saved_with(model) if given is None else open_tokenizer(given)


def _position(processors: list[LogitsProcessor], wanted: object) -> int:
    return next(index for index, processor in enumerate(processors) if processor is wanted)
