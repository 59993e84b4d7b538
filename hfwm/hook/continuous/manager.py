"""Stands in front of one continuous batching manager, as `Guard` does for a model.

A request's watermark is settled when the request is added, in the caller's thread. That is where
`apply` knows whose it is, and where an error is raised and not just logged. So one batch can mix
keys, payloads and unmarked requests, and a manager outlives any `apply`.
"""

import threading
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import copy
from dataclasses import replace
from typing import TYPE_CHECKING, Protocol, runtime_checkable
from weakref import WeakValueDictionary

from hfwm.errors import require
from hfwm.hook import frames
from hfwm.hook.continuous.request import KEYWORD, Request, Settings
from hfwm.hook.continuous.step import BatchSampler
from hfwm.hook.placement import REPLACEABLE, STOCK_FILTERS, WATERMARKS, check_sampling, take_over
from hfwm.hook.processor import MarkingRule
from hfwm.hook.receipts import LOGGER, Listener, token_receipt, with_logger
from hfwm.hook.witness import report_marking
from hfwm.loading import Model, Tokenizer
from hfwm.sampling.spans import Spans

if TYPE_CHECKING:
    from transformers.generation.continuous_batching import ContinuousBatchingManager as Manager
    from transformers.generation.continuous_batching.requests import GenerationOutput, RequestState

# Under this name a model has the `Guard` of `apply`, and a manager its `ManagerGuard`.
ATTRIBUTE = "_hfwm_guard"
PER_REQUEST = {"temperature": float, "top_k": int, "top_p": float}
# These have not run with a watermark on a GPU. Each with the value that turns it off.
UNTESTED = {
    "use_cuda_graph": (False, False),
    "use_async_batching": False,
    "varlen_compile_config": None,
    "decode_compile_config": None,
}
_LOCK = threading.RLock()


@runtime_checkable
class TokenWatermark(Protocol):
    """What a manager needs of a token watermark."""

    def rule_for(self, model: Model) -> tuple[MarkingRule, Tokenizer | None]: ...


class ManagerGuard:
    """Marks the requests of one manager.

    Attributes:
        config: The generation config whose watermark a request gets, unless it names its own.
    """

    def __init__(self, manager: "Manager") -> None:
        self.manager, self.config = manager, manager.generation_config
        self._sampling = copy(self.config)
        self._sampling.watermarking_config = None
        self._open: WeakValueDictionary[str | None, Request] = WeakValueDictionary()
        # Every way to add a request ends in this queue, and every answer in the router.
        _before(manager.input_queue, "put", self._admit)
        _before(manager.output_router, "deliver", self._settle)
        _before(manager.output_router, "deliver_batch", lambda outputs: self._settle(*outputs))
        _before(manager, "cancel_request", self._send_receipt)
        _before(manager, "_generation_step", self._take_over_sampling)
        # A config's watermark gets here before the manager has worked out its settings.
        _before(manager, "warmup", self._prepare)
        _before(manager, "start", self._prepare)

    @classmethod
    def of(cls, manager: "Manager") -> "ManagerGuard":
        """The manager's guard, which is installed if it has none."""
        with _LOCK:
            if ATTRIBUTE not in vars(manager):
                vars(manager)[ATTRIBUTE] = cls(manager)
        return vars(manager)[ATTRIBUTE]

    def check(self, watermark: object) -> None:
        """Raise now what the requests would, since `generate_batch` would only log it."""
        with self._restoring_attention():
            if watermark is not None:
                rule, _ = self._rule(watermark, {})
                if isinstance(rule.payload, tuple) and (count := frames.batch_size()):
                    _payload_for(rule.payload, 0, count)

    def _admit(self, state: "RequestState", **_: object) -> None:
        self._prepare()
        model, arguments = self.manager.model, state.logit_processor_kwargs
        # The worker would fail a request over `temperature=1`, since that is no float.
        for name in ("temperature", "top_p"):
            if isinstance(arguments.get(name), int):
                arguments[name] = float(arguments[name])
        watermark = arguments.get(KEYWORD, self.config.watermarking_config)
        listeners = with_logger(())
        if guard := vars(model).get(ATTRIBUTE):
            watermark = guard.batching_watermark(self.config, arguments)
            listeners = guard.listeners()
        arguments.pop(KEYWORD, None)

        if watermark is not None:
            rule, spans = self._rule(watermark, arguments)
            if isinstance(rule.payload, tuple):
                place = frames.place_in_batch(state.request_id)
                rule = rule.with_payload(_payload_for(rule.payload, *place))
            shared = rule.with_payload(0) if rule.payload else rule
            settings = replace(self._settings(arguments), scheme=shared, spans=spans)
            arguments[KEYWORD] = Request(settings, rule, listeners)
            report_marking("token")
        elif not self._obstacle():
            arguments[KEYWORD] = Request(self._settings(arguments), None, listeners)

    def _rule(
        self, watermark: object, arguments: Mapping[str, float]
    ) -> tuple[MarkingRule, Spans | None]:
        if not isinstance(watermark, TokenWatermark):
            raise TypeError(
                "Under continuous batching, watermarking_config takes one of hfwm's token "
                f"watermarks or None, not {type(watermark).__name__}."
            )
        require(not (obstacle := self._obstacle()), obstacle)
        rule, tokenizer = watermark.rule_for(self.manager.model)
        config = copy(self._sampling)
        vars(config).update(arguments, num_beams=1)  # the manager ignores num_beams
        check_sampling(rule, config)
        return rule, Spans(rule.skip_between, tokenizer) if rule.skip_between else None

    def _settings(self, arguments: Mapping[str, float]) -> Settings:
        """The filters that `generate` would build, from the config and a request's own values."""
        sampling = {name: arguments[name] for name in PER_REQUEST if name in arguments}
        config = copy(self._sampling)
        vars(config).update(sampling, num_beams=1)
        processors = self.manager.model._get_logits_processor(config)
        filters, remaining = take_over([p for p in processors if type(p) in STOCK_FILTERS])
        return Settings(None, sampling, filters, remaining)

    def _obstacle(self) -> str:
        """Why this manager cannot mark, if it cannot."""
        if self.manager.distributed_helper.tp_size > 1:
            return "Continuous batching cannot mark with tensor parallelism. Use one device."
        if self._is_set_up() and (names := self._untested()):
            return (
                f"This manager was set up with {names} before it had a watermark, which has not "
                "been tested with that. Apply the watermark first, and then make the manager."
            )
        return ""

    def _is_set_up(self) -> bool:
        return self.manager.batch_processor is not None or self.manager.is_running()

    def _untested(self) -> str:
        config = self.manager.continuous_batching_config
        return ", ".join(name for name, off in UNTESTED.items() if getattr(config, name) != off)

    def _prepare(self) -> None:
        if not self._is_set_up() and (names := self._untested()):
            warnings.warn(f"hfwm turned off {names}: not tested with a watermark.", stacklevel=2)
            vars(self.manager.continuous_batching_config).update(UNTESTED)
        if not self._obstacle():
            self.manager.logit_processor.supported_keys |= {KEYWORD: Request, **PER_REQUEST}

    def _take_over_sampling(self) -> None:
        """This runs in the worker thread, so it never falls in the middle of a step."""
        runner = self.manager.batch_processor.model_runner
        if "_sample" not in vars(runner) and not self._obstacle():
            frames.require_attributes(runner, "_sample", "compute_batch")
            BatchSampler(runner, self._request_of)
            processors = self.manager.logit_processor.logits_processor
            processors[:] = [p for p in processors if not _is_replaced(p)]

    def _request_of(self, state: "RequestState") -> Request:
        arguments = state.logit_processor_kwargs
        if KEYWORD not in arguments:  # it was added before any watermark was applied
            arguments[KEYWORD] = Request(self._settings(arguments))
        request = arguments[KEYWORD]
        request.follow(state)
        if request.listeners:
            self._open[state.request_id] = request
        return request

    def _settle(self, *outputs: "GenerationOutput") -> None:
        for output in outputs:
            if output.is_finished():
                self._send_receipt(output.request_id, output.generated_tokens)

    def _send_receipt(self, request_id: str, tokens: Sequence[int] | None = None) -> None:
        """For a finished answer, or for what has been seen of one that is cancelled."""
        if (request := self._open.pop(request_id, None)) is None:
            return
        listeners: Sequence[Listener] = request.listeners
        request.listeners = ()
        tokens = request.ids[request.prompt_length :].tolist() if tokens is None else tokens
        receipt = token_receipt(request.watermark, tokens, request.steps)
        for listener in listeners:
            try:
                listener(replace(receipt, request_id=request_id))
            except Exception:  # it would stop the worker, and fail everybody's requests
                LOGGER.exception("on_answer failed.")

    @contextmanager
    def _restoring_attention(self) -> Iterator[None]:
        """A new manager switches the model's attention, and only `stop` would switch it back."""
        try:
            yield
        except Exception:
            if not self.manager.is_running() and self.manager._original_attn_impl:
                self.manager.model.set_attn_implementation(self.manager._original_attn_impl)
            raise


def managers_of(model: Model) -> list["Manager"]:
    """Those that are running, and the one that the model keeps for its next call."""
    cached = getattr(model, "_cached_continuous_batching_manager", None)
    found = [cached, *map(frames.manager_in, threading.enumerate())]
    return [manager for manager in found if manager is not None and manager.model is model]


def _payload_for(payloads: tuple[int, ...], index: int, count: int) -> int:
    require(len(payloads) == count, f"The batch has {count} rows, but {len(payloads)} payloads.")
    return payloads[index]


def _is_replaced(processor: object) -> bool:
    """Whether it is a filter, in either of its forms, or a watermark of transformers' own."""
    is_per_request = set(getattr(processor, "supported_kwargs", ())) & {*REPLACEABLE.values()}
    return bool(is_per_request) or isinstance(processor, (*STOCK_FILTERS, *WATERMARKS))


def _before(owner: object, name: str, hook: Callable[..., None]) -> None:
    """Have one object's method call `hook` first, with the same arguments."""
    frames.require_attributes(owner, name)
    method = getattr(owner, name)

    def stand_in(*args: object, **kwargs: object) -> object:
        hook(*args, **kwargs)
        return method(*args, **kwargs)

    setattr(owner, name, stand_in)
