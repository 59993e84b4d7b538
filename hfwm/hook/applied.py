"""`wm.apply`: a watermark kept in a model's generation config."""

from abc import ABC, abstractmethod
from typing import Any, Self
from weakref import WeakKeyDictionary

from hfwm.hook import frames
from hfwm.hook.marker import Scheme

NO_CONTINUOUS_BATCHING = (
    "Continuous batching shows a processor only the last token, which is not enough to mark. "
    'Call generate without cache_implementation="paged", or serve with vLLM through wm.to_vllm.'
)


class Handle(ABC):
    """What `apply` returns."""

    @abstractmethod
    def remove(self) -> None:
        """Take this watermark off, which uncovers any that was applied before it."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()


def model_of(target: Any) -> Any:
    model = target if hasattr(target, "generate") else getattr(target, "model", None)
    if not hasattr(model, "generate"):
        raise _not_a_writer(target)
    return model


def _not_a_writer(target: Any) -> TypeError:
    return TypeError(
        f"apply needs a model or pipeline that generates text, not {type(target).__name__}."
    )


class Applied(Handle):
    def __init__(self, scheme: Scheme, target: Any) -> None:
        # Some models, such as BLIP, leave generating to an inner one that has its own config.
        parts = model_of(target).modules()
        self._parts = [part for part in parts if vars(part).get("generation_config") is not None]
        if not self._parts:
            raise _not_a_writer(target)
        self._token = object()
        for part in self._parts:
            if part not in _KEEPERS:
                _KEEPERS[part] = _Keeper(part)
        for part in self._parts:
            _KEEPERS[part].schemes[self._token] = scheme
            _KEEPERS[part].install(part)

    def remove(self) -> None:
        while self._parts:
            part = self._parts.pop()
            keeper = _KEEPERS[part]
            del keeper.schemes[self._token]
            keeper.install(part)
            if not keeper.schemes:
                _KEEPERS.pop(part).hook.remove()


class _Keeper:
    """Watches one model's forward passes for the two ways of generating past its config."""

    def __init__(self, model: Any) -> None:
        self.config = model.generation_config
        self.own = self.config.watermarking_config
        self.schemes: dict[object, Scheme] = {}  # those in force, of which the last one wins
        self.hook = model.register_forward_pre_hook(self, with_kwargs=True)

    def install(self, model: Any) -> None:
        self.config = model.generation_config
        self.config.watermarking_config = [self.own, *self.schemes.values()][-1]

    def __call__(self, model: Any, args: Any, kwargs: dict[str, Any]) -> None:
        if "write_index" in kwargs:
            raise ValueError(NO_CONTINUOUS_BATCHING)
        if model.generation_config is not self.config:  # Seq2SeqTrainer does this, for one
            was_lost = model.generation_config.watermarking_config is None
            self.install(model)
            if was_lost and frames.is_generating():
                raise RuntimeError(
                    "model.generation_config was replaced after wm.apply, so this call would be "
                    "unmarked. The watermark is now back: call again, and next time apply it last."
                )


_KEEPERS: WeakKeyDictionary[Any, _Keeper] = WeakKeyDictionary()
