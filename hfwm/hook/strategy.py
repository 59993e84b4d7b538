"""`sem.apply`: a decoding strategy kept on one model object, since no config can hold one."""

from abc import ABC, abstractmethod
from typing import Any, NoReturn

from transformers import StopStringCriteria
from transformers.generation.configuration_utils import BaseWatermarkingConfig

from hfwm.hook.applied import Handle, model_of


class NotAProcessor(ABC):
    """Answers the two routes of a token watermark with an error of our own."""

    @abstractmethod
    def refuse(self) -> NoReturn: ...

    def __call__(self, input_ids: Any, scores: Any) -> NoReturn:
        self.refuse()

    def validate(self) -> NoReturn:
        self.refuse()


BaseWatermarkingConfig.register(NotAProcessor)


class AppliedStrategy(Handle):
    def __init__(self, strategy: Any, target: Any) -> None:
        model = model_of(target)
        if hasattr(model, "get_base_model"):  # which outlives a PEFT wrapper that is merged away
            model = model.get_base_model()
        self.strategy = strategy
        own = vars(model).get("generate")
        self._generate = own if isinstance(own, _Generate) else _Generate(model)
        self._generate.strategies.append(strategy)

    def remove(self) -> None:
        if self.strategy in self._generate.strategies:
            self._generate.strategies.remove(self.strategy)
            if not self._generate.strategies:
                self._generate.restore()


class _Generate:
    """Stands in for one model's `generate`. Of the strategies in force, the last one wins."""

    def __init__(self, model: Any) -> None:
        self.model, self.generate = model, model.generate
        self.strategies: list[Any] = []
        ours = {"generate": self, "generate_batch": _no_continuous_batching}
        self.own = {name: vars(model).get(name) for name in ours}
        vars(model).update(ours)

    def restore(self) -> None:
        for name, own in self.own.items():
            del vars(self.model)[name]
            if own is not None:
                vars(self.model)[name] = own

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        ours = self.strategies[-1]
        kwargs["custom_generate"] = combined(kwargs.get("custom_generate", ours), ours)
        if kwargs["custom_generate"] is not None:
            kwargs = with_stop_criteria(self.model, ours.tokenizer, kwargs)
        return self.generate(*args, **kwargs)


def combined(given: Any, sampler: Any) -> Any:
    """The strategy to run where a call has its own, and a sentence sampler may be in force."""
    if hasattr(given, "over"):
        return given.over(sampler)
    if given is None or sampler is None or isinstance(given, type(sampler)):
        return given
    raise ValueError(
        "This custom_generate= would take the place of the sentence watermark, and leave "
        "the text unmarked. Remove the watermark first."
    )


def with_stop_criteria(model: Any, tokenizer: Any, settings: dict[str, Any]) -> dict[str, Any]:
    """`generate` refuses stop strings beside a strategy, so they go in as a criterion."""
    configs = settings.get("generation_config"), model.generation_config
    defaults = (config.stop_strings for config in configs if config is not None)
    if not (strings := settings.get("stop_strings", next(filter(None, defaults), None))):
        return settings
    criteria = [*(settings.get("stopping_criteria") or ()), StopStringCriteria(tokenizer, strings)]
    return settings | {"stop_strings": None, "stopping_criteria": criteria}


def _no_continuous_batching(*args: Any, **kwargs: Any) -> NoReturn:
    raise ValueError("Continuous batching cannot choose among sentences. Call plain generate.")
