"""The arguments of a `generate` call that decodes with a strategy, such as a sentence sampler."""

from collections.abc import Mapping
from typing import Protocol

import transformers

from hfwm.loading import Model, Tokenizer


class SentenceStrategy(Protocol):
    """What this folder needs to know of a `SentenceSampler`."""

    tokenizer: Tokenizer


def with_sentence_strategy(
    sampler: SentenceStrategy, model: Model, config: object, arguments: Mapping[str, object]
) -> dict[str, object]:
    """Make a call generate with this sampler, under any `custom_generate=` that can take one."""
    strategy = arguments.get("custom_generate")
    if hasattr(strategy, "with_sampler"):
        strategy = strategy.with_sampler(sampler)
    elif strategy is None:
        strategy = sampler
    elif not isinstance(strategy, type(sampler)):
        raise ValueError(
            "This custom_generate= would take the place of the sentence watermark, and leave "
            "the text unmarked. Remove the watermark first."
        )
    arguments = {**arguments, "custom_generate": strategy}
    return with_stop_criteria(sampler.tokenizer, model, config, arguments)


def with_stop_criteria(
    tokenizer: Tokenizer, model: Model, config: object, arguments: dict[str, object]
) -> dict[str, object]:
    """`generate` refuses stop strings beside a strategy, so they go in as a criterion."""
    defaults = (getattr(c, "stop_strings", None) for c in (config, model.generation_config))
    strings = arguments.get("stop_strings", next(filter(None, defaults), None))
    if not strings:
        return arguments
    criteria = transformers.StoppingCriteriaList(arguments.get("stopping_criteria") or ())
    criteria.append(transformers.StopStringCriteria(tokenizer, strings))
    return arguments | {"stop_strings": None, "stopping_criteria": criteria}
