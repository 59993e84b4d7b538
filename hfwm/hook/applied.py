"""`apply`: which watermarks are in force on a model, and for whom.

The promise is this. While a watermark is applied, a call that generates is marked with the key
that its caller meant, or has opted out by keyword, or raises.

Nothing is written into the model's generation config, which users replace, save and share between
threads. Instead a `Guard` stands in front of the model object's own methods, and decides anew for
each call. No class of transformers is changed.
"""

import inspect
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from copy import deepcopy
from dataclasses import dataclass, field
from functools import partial
from typing import Self
from weakref import WeakKeyDictionary, WeakSet

from torch import nn
from transformers import GenerationConfig

from hfwm.errors import require
from hfwm.hook import frames
from hfwm.hook.continuous.manager import ATTRIBUTE, ManagerGuard, managers_of
from hfwm.hook.ledger import LEDGER, Ledger
from hfwm.hook.placement import WATERMARKS
from hfwm.hook.receipts import Listener, with_logger
from hfwm.hook.strategy_arguments import SentenceStrategy, with_sentence_strategy
from hfwm.hook.witness import report_marking, setting, witness_marking
from hfwm.loading import Model, Tokenizer

# Marks a keyword that a call did not pass, since passing None means something.
_ABSENT = object()
_LOCK = threading.RLock()
# Up to two of the payloads that were ever applied to each model, to tell whether they vary.
_PAYLOADS: WeakKeyDictionary[Model, set[object]] = WeakKeyDictionary()


class Applied:
    """A watermark in force on a model, until `remove()` or the end of a `with` block.

    Attributes:
        watermark: The watermark.
        strategy: For a sentence watermark, the `SentenceSampler` that generates with it.
        tokenizer: The model's tokenizer, if `apply` was told it.
        on_answer: Gets a `Receipt` for each answer.
    """

    def __init__(
        self,
        watermark: object,
        model: Model,
        tokenizer: Tokenizer | None,
        strategy: SentenceStrategy | None = None,
        on_answer: Listener | None = None,
    ) -> None:
        if on_answer is not None and not callable(on_answer):
            raise TypeError("on_answer takes a function, such as receipts.append.")
        self.watermark, self.tokenizer, self.strategy = watermark, tokenizer, strategy
        self.on_answer = on_answer
        self._guards: WeakSet[Guard] = WeakSet()
        # Some models, such as BLIP and PEFT's, leave generating to an inner one.
        parts = [part for part in model.modules() if hasattr(type(part), Guard.CONFIG_METHOD)]
        if not parts:
            raise TypeError(
                f"apply needs a model that generates with transformers, and {type(model).__name__} "
                "does not. In a decoding loop of your own, use wm.processor()."
            )
        with _LOCK:
            self._covers = WeakSet(handle for handle in _APPLIED_HERE.get() if handle._guards)
            for part in parts:
                Guard.of(part).add(self)
            _APPLIED_HERE.set((*self._covers, self))

    def remove(self) -> None:
        """Take this watermark off the model and its copies. One applied before it comes back."""
        with _LOCK:
            for guard in list(self._guards):
                guard.discard(self)
            _APPLIED_HERE.set(tuple(handle for handle in _APPLIED_HERE.get() if handle._guards))

    @property
    def _payload(self) -> object:
        return getattr(self.watermark, "payload", None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()

    def __repr__(self) -> str:
        return f"<{'applied' if self._guards else 'removed'} {self.watermark!r}>"

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __getstate__(self) -> dict[str, object]:
        # A model that was pickled under `apply` comes back with a watermark that has no key. So
        # its calls raise, until another watermark is applied.
        kept = {"watermark": self.watermark, "strategy": self.strategy}
        return kept | {"tokenizer": None, "on_answer": None}

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state, _guards=WeakSet(), _covers=WeakSet(), _is_from_pickle=True)


# What this thread, or this asyncio task, has applied.
_APPLIED_HERE: ContextVar[tuple[Applied, ...]] = ContextVar("hfwm_applied", default=())
# The model whose `generate` is running here, and the token watermark that its guard chose.
_CHOSEN: ContextVar[tuple[object, object]] = ContextVar("hfwm_chosen", default=(None, None))
_SET_ASIDE: ContextVar[bool] = ContextVar("hfwm_set_aside", default=False)


def applied_watermarks_set_aside() -> AbstractContextManager[None]:
    """For hfwm's own calls, such as a report's, which must have just the mark that they pass."""
    return setting(_SET_ASIDE, True)


def unwrap(target: object) -> tuple[Model, Tokenizer | None]:
    """The model inside a pipeline, a Trainer or a LangChain wrapper, and any tokenizer with it."""
    model, tokenizer = target, None
    for name in ("llm", "pipeline", "model"):
        if not isinstance(model, nn.Module):
            tokenizer = getattr(model, "tokenizer", tokenizer)
            model = getattr(model, name, model)
    if not isinstance(model, nn.Module):
        raise TypeError(
            f"apply needs a model or pipeline that generates text, not {type(target).__name__}."
        )
    return model, tokenizer


def applied_tokenizer(model: Model) -> Tokenizer | None:
    """The tokenizer that the latest `apply` on this model was given."""
    guard = vars(model).get(Guard.ATTRIBUTE)
    tokenizers = [handle.tokenizer for handle in guard.handles] if guard else []
    return next((tokenizer for tokenizer in reversed(tokenizers) if tokenizer is not None), None)


@dataclass(eq=False, repr=False)
class Guard:
    """Stands in front of one model's methods, for as long as it has a watermark applied."""

    ATTRIBUTE = ATTRIBUTE
    # Every `generate` asks this method for its config, however it was reached.
    CONFIG_METHOD = "_prepare_generation_config"
    METHODS = ("generate", "generate_batch", "init_continuous_batching", CONFIG_METHOD)

    model: Model
    handles: list[Applied] = field(default_factory=list)
    # Methods that the model object had in place of those of its class.
    displaced: dict[str, Callable[..., object]] = field(default_factory=dict)
    running_calls: int = 0
    hook_id: int = -1

    @classmethod
    def of(cls, model: Model) -> "Guard":
        """The model's guard, which is installed if it has none."""
        attributes = vars(model)
        if cls.ATTRIBUTE not in attributes:
            guard = attributes[cls.ATTRIBUTE] = cls(model)
            guard.displaced = {name: attributes[name] for name in cls.METHODS if name in attributes}
            attributes.update({name: _StandIn(guard, name) for name in cls.METHODS})
            guard.hook_id = model.register_forward_pre_hook(_refuse_paging, with_kwargs=True).id
        return attributes[cls.ATTRIBUTE]

    def add(self, handle: Applied) -> None:
        """Put a watermark in force."""
        live = [other for other in self.handles if not hasattr(other, "_is_from_pickle")]
        self.handles = [*live, handle]
        payloads = _PAYLOADS.setdefault(self.model, set())
        if handle._payload is not None and len(payloads) < 2:
            payloads.add(handle._payload)
        handle._guards.add(self)
        for manager in managers_of(self.model):
            ManagerGuard.of(manager)

    def discard(self, handle: Applied) -> None:
        """Take a watermark out of force."""
        self.handles = [other for other in self.handles if other is not handle]
        handle._guards.discard(self)
        self._leave_if_idle()

    def original(self, name: str) -> Callable[..., object]:
        """The method that the model would have without this guard."""
        return self.displaced.get(name) or getattr(type(self.model), name).__get__(self.model)

    def generate(self, *args: object, **kwargs: object) -> object:
        """Run `generate` under the watermarks in force, and make sure that they were used."""
        config = kwargs.get("generation_config", args[1] if len(args) > 1 else None)
        with self._running():
            watermark = self._token_watermark(config, kwargs)
            # One of transformers' own watermarks has no unit, and is not ours to check.
            expected = {getattr(watermark, "unit", None)} - {None}
            handle = None
            if kwargs.get("custom_generate", _ABSENT) is not None and self._may_mark(config):
                handle = self._in_force(of_sentences=True)
                if handle and handle.strategy:
                    kwargs = with_sentence_strategy(handle.strategy, self.model, config, kwargs)
                    expected.add("sentence")

            if kwargs.get("cache_implementation") == "paged":
                _refuse_dropped(kwargs.get("logits_processor", args[2] if len(args) > 2 else None))
            ledger = None
            if self._may_mark(config) and (listeners := self.listeners()):
                sem, tokenizer = handle and handle.watermark, applied_tokenizer(self.model)
                ledger = Ledger(self.model, args, kwargs, listeners, sem, tokenizer)
            with setting(_CHOSEN, (self.model, watermark)), witness_marking() as witness:
                call = partial(self.original("generate"), *args, **kwargs)
                output = ledger.follow(call) if ledger else call()
        if not expected <= witness:
            raise RuntimeError(
                "This call's decoding loop never ran the watermark, so its text is unmarked and "
                "is withheld. Have the loop call its logits_processor, or opt out with "
                "watermarking_config=None."
            )
        return output

    def generate_batch(self, *args: object, **kwargs: object) -> object:
        """Settle the watermark of all the requests, since transformers drops the keywords."""
        config = kwargs.get("generation_config", args[1] if len(args) > 1 else None)
        _refuse_dropped(kwargs.get("logits_processor"))
        with self._running():
            watermark = self.batching_watermark(config, kwargs)
            with setting(_CHOSEN, (self.model, watermark)):
                return self.original("generate_batch")(*args, **kwargs)

    def _prepare_generation_config(
        self, generation_config: GenerationConfig | None, *args: object, **kwargs: object
    ) -> object:
        model, watermark = _CHOSEN.get()
        if model is not self.model:
            # The call came past the guard, by a reference to `generate` from before `apply`.
            watermark = self._token_watermark(generation_config, kwargs)
            if self._may_mark(generation_config) and self._in_force(of_sentences=True):
                raise RuntimeError(
                    "This generate was looked up before the sentence watermark was applied, and "
                    "would leave the text unmarked. Call model.generate itself."
                )
        prepared = self.original(self.CONFIG_METHOD)(generation_config, *args, **kwargs)
        config = prepared[0]  # type: ignore[index]
        if watermark is not None and "watermarking_config" not in kwargs:
            config.watermarking_config = watermark
        if (ledger := LEDGER.get()) and ledger.config is None:
            ledger.config = config
        return prepared

    def init_continuous_batching(self, *args: object, **kwargs: object) -> object:
        """Give the manager a guard of its own, which asks this one about each request."""
        config = kwargs.get("generation_config", args[0] if args else None)
        watermark = self.batching_watermark(config, {})
        manager = self.original("init_continuous_batching")(*args, **kwargs)
        guard = ManagerGuard.of(manager)
        # A manager that the model had kept still has the config that it was made with.
        guard.config = self.model.generation_config if config is None else config
        guard.check(watermark)
        return manager

    def batching_watermark(self, config: object, kwargs: Mapping[str, object]) -> object:
        """The watermark of a request to a continuous batching manager."""
        require(
            not (self._may_mark(config) and self._in_force(of_sentences=True)),
            "Continuous batching cannot mark sentences. Use generate, or a token watermark.",
        )
        report_marking("receipt")  # the manager sends them, and not a `generate` around it
        model, watermark = _CHOSEN.get()
        if model is not self.model:
            of_config = getattr(config or self.model.generation_config, "watermarking_config", None)
            watermark = self._token_watermark(config, kwargs) or of_config
        return kwargs.get("watermarking_config", watermark)

    def listeners(self) -> list[Listener]:
        """Who gets the receipts of this thread's calls."""
        applied_here = [handle for handle in self.handles if handle in _APPLIED_HERE.get()]
        return with_logger(handle.on_answer for handle in applied_here or self.handles)

    def _token_watermark(self, config: object, kwargs: Mapping[str, object]) -> object:
        """The call's keyword comes first, then its generation config, and then `apply`."""
        if not self._may_mark(config):
            return None
        if "watermarking_config" in kwargs:
            require(
                not isinstance(kwargs["watermarking_config"], list | tuple),
                "watermarking_config takes one watermark. Only a Detector takes a list.",
            )
            return kwargs["watermarking_config"]
        given = getattr(config, "watermarking_config", None)
        default = getattr(
            getattr(self.model, "generation_config", None), "watermarking_config", None
        )
        # A copy of the model's config has the model's default watermark, which `apply` covers.
        if given is not None and given != default:
            return given
        handle = self._in_force(of_sentences=False)
        return handle and handle.watermark

    def _may_mark(self, config: object) -> bool:
        # An assistant's drafts are marked by the processors of the call that it serves.
        return not _SET_ASIDE.get() and not getattr(config, "is_assistant", False)

    def _in_force(self, of_sentences: bool) -> Applied | None:
        """What this thread applied last or, if it applied nothing, what the others agree on."""
        with _LOCK:
            handles = [h for h in self.handles if (h.strategy is not None) == of_sentences]
            if applied_here := [h for h in handles if h in _APPLIED_HERE.get()]:
                return applied_here[-1]
            on_top = [h for h in handles if not any(h in other._covers for other in handles)]
        if any(handle.watermark != on_top[-1].watermark for handle in on_top):
            raise RuntimeError(
                "Several threads have applied different watermarks to this model, and this one "
                "has applied none. Apply one here, pass it to the call, or start this thread with "
                "contextvars.copy_context().run."
            )
        # Queued work can start after its own `with` block has ended, and inside another customer's.
        if on_top and on_top[-1]._payload is not None and len(_PAYLOADS.get(self.model, ())) > 1:
            raise RuntimeError(
                "Different payloads have been applied to this model, and none is in force for this "
                "thread, so it could get somebody else's. Pass this call its own, as "
                "watermarking_config=wm.with_payload(number)."
            )
        return on_top[-1] if on_top else None

    @contextmanager
    def _running(self) -> Iterator[None]:
        """Another thread may remove the last watermark while this call still needs the guard."""
        with _LOCK:
            self.running_calls += 1
        try:
            yield
        finally:
            with _LOCK:
                self.running_calls -= 1
                self._leave_if_idle()

    def _leave_if_idle(self) -> None:
        attributes = vars(self.model)
        if self.handles or self.running_calls or attributes.get(self.ATTRIBUTE) is not self:
            return
        del attributes[self.ATTRIBUTE]
        for name in self.METHODS:
            # Somebody may have wrapped the stand-in since. It then stays, and passes calls on.
            if isinstance(attributes.get(name), _StandIn):
                del attributes[name]
                attributes.update({name: self.displaced[name]} if name in self.displaced else {})
        self.model._forward_pre_hooks.pop(self.hook_id, None)
        self.model._forward_pre_hooks_with_kwargs.pop(self.hook_id, None)

    def __deepcopy__(self, memo: dict[int, object]) -> "Guard":
        """A copy of the model has the same watermarks, and their handles reach it too."""
        twin = memo[id(self)] = Guard(self.model, hook_id=self.hook_id)
        twin.model, twin.displaced = deepcopy((self.model, self.displaced), memo)
        with _LOCK:
            twin.handles = list(self.handles)
            _PAYLOADS[twin.model] = set(_PAYLOADS.get(self.model, ()))
            for handle in twin.handles:
                handle._guards.add(twin)
        return twin


@dataclass(frozen=True, eq=False, repr=False)
class _StandIn:
    """One of the guard's methods, in the place and with the signature of the model's."""

    guard: Guard
    name: str

    def __call__(self, *args: object, **kwargs: object) -> object:
        # A reference to this may outlive its guard. It is then the model's plain method.
        if vars(self.guard.model).get(Guard.ATTRIBUTE) is not self.guard:
            return self.guard.original(self.name)(*args, **kwargs)
        return getattr(self.guard, self.name)(*args, **kwargs)

    @property
    def __signature__(self) -> inspect.Signature:
        return inspect.signature(self.guard.original(self.name))


def _refuse_paging(model: Model, args: object, kwargs: Mapping[str, object]) -> None:
    """Fails the requests of a manager that `apply` could not find, since it was not running."""
    manager = frames.manager_in(threading.current_thread()) if "write_index" in kwargs else None
    require(
        manager is None or ATTRIBUTE in vars(manager),
        "This continuous batching manager was made before the watermark was applied, and started "
        "after. Apply the watermark first.",
    )


def _refuse_dropped(processors: object) -> None:
    require(
        not isinstance(processors, list) or not any(isinstance(p, WATERMARKS) for p in processors),
        "Continuous batching ignores logits_processor=. Pass watermarking_config= instead.",
    )
