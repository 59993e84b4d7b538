"""Puts the marking processor where its scheme belongs among the processors of one call.

transformers runs penalties, then the user's processors, then temperature and truncation, and last
the watermarking config. A scheme must see the distribution that is really sampled from, so its
processor goes last, and runs the stock filters itself, which is also much faster.
"""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace

from torch import Tensor
from transformers import GenerationConfig
from transformers.generation import logits_process as stock
from transformers.generation.configuration_utils import BaseWatermarkingConfig

from hfwm.errors import require
from hfwm.hook.frames import GenerateCall, UnlessProbed
from hfwm.hook.manual import ManualProcessor
from hfwm.hook.processor import MarkingProcessor, MarkingRule
from hfwm.loading import Tokenizer
from hfwm.sampling.filters import Filters
from hfwm.sampling.spans import Spans

# The filters that `Filters` can replace, in the order that it runs them.
REPLACEABLE = {
    stock.TemperatureLogitsWarper: "temperature",
    stock.TopKLogitsWarper: "top_k",
    stock.TopPLogitsWarper: "top_p",
    stock.MinPLogitsWarper: "min_p",
}
STOCK_FILTERS = (
    *REPLACEABLE,
    stock.TopHLogitsWarper,
    stock.TypicalLogitsWarper,
    stock.EpsilonLogitsWarper,
    stock.EtaLogitsWarper,
)
# A temperature or top-p under this is how people get greedy decoding past `do_sample=True`.
NEARLY_GREEDY = 0.01
WATERMARKS = (
    BaseWatermarkingConfig,
    MarkingProcessor,
    ManualProcessor,
    stock.WatermarkLogitsProcessor,
    stock.SynthIDTextWatermarkLogitsProcessor,
)


@dataclass(frozen=True, eq=False)
class NoOpProcessor(stock.LogitsProcessor):
    """Holds a watermark's place, so that a list that is being iterated does not shift."""

    supports_continuous_batching = True

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Tensor:
        return scores


def place(scheme: MarkingRule, call: GenerateCall, tokenizer: Tokenizer | None) -> None:
    """Rearrange `call.processors`. The caller's own processors keep their positions."""
    _check_decoding(scheme, call)
    processors = call.processors
    for index, processor in enumerate(processors):
        if isinstance(processor, WATERMARKS):
            require(
                processor == scheme,
                "This call has two different token watermarks, and one would erase the other. "
                "Keep one. To set aside one from wm.apply, pass watermarking_config=None.",
            )
            processors[index] = NoOpProcessor()

    stop = len(processors)
    if stop and type(processors[-1]) is stock.LogitNormalization:
        stop -= 1
    start = stop
    while start and is_added_filter(processors[start - 1], call):
        start -= 1
    filters, remaining = take_over(processors[start:stop])

    marking = MarkingProcessor(
        scheme,
        call.prompt_length,
        filters,
        Spans(scheme.skip_between, tokenizer) if scheme.skip_between else None,
        _streams(scheme, call),
        call.encoder_ids,
        only_sampled_from=call.config.do_sample and not call.config.output_scores,
    )
    replacement = in_order(marking, remaining)
    if call.config.prompt_lookup_num_tokens is not None:
        replacement = [UnlessProbed(processor) for processor in replacement]
    processors[start:stop] = replacement


def in_order(
    marking: MarkingProcessor, remaining: Sequence[stock.LogitsProcessor]
) -> list[stock.LogitsProcessor]:
    """Join the marking processor with the filters that it does not run itself."""
    if marking.scheme.early_bias is not None or not remaining:
        return [marking, *remaining]
    return [marking.filters, *remaining, replace(marking, filters=Filters())]


def is_added_filter(processor: stock.LogitsProcessor, call: GenerateCall) -> bool:
    """Whether `generate` added this filter for a sampling setting, and the caller did not."""
    return type(processor) in STOCK_FILTERS and all(processor is not p for p in call.given)


def take_over(
    filters: list[stock.LogitsProcessor],
) -> tuple[Filters, list[stock.LogitsProcessor]]:
    """Our version of the leading stock filters, and the filters that have to stay."""
    settings = {}
    for stock_type, name in REPLACEABLE.items():
        if filters and type(filters[0]) is stock_type:
            if getattr(filters[0], "min_tokens_to_keep", 1) > 1:
                break
            settings[name] = getattr(filters.pop(0), name)
    return Filters(**settings), filters


def _streams(scheme: MarkingRule, call: GenerateCall) -> Tensor | None:
    beams, copies = call.config.num_beams or 1, call.config.num_return_sequences or 1
    streams = scheme.sample_streams(len(call.inputs), 1 if beams > 1 else copies)
    # Beams swap rows with one another, so all those of one prompt share a stream.
    return None if streams is None else streams.repeat_interleave(beams).to(call.inputs.device)


def _check_decoding(scheme: MarkingRule, call: GenerateCall) -> None:
    config = call.config
    check_sampling(scheme, config)
    if config.max_length and config.max_length - call.prompt_length <= scheme.context_width:
        warnings.warn(
            f"Nothing will be marked: the first {scheme.context_width} new tokens only form the "
            "context. Raise max_new_tokens above context_width.",
            stacklevel=2,
        )


def check_sampling(scheme: MarkingRule, config: GenerationConfig) -> None:
    """Refuse a way of decoding that the scheme cannot mark."""
    name, has_beams = type(scheme).__name__, (config.num_beams or 1) > 1
    require(
        not scheme.needs_sampling or (config.do_sample and not has_beams),
        f"{name} marks text by steering the sampling, so it cannot mark "
        f"{'beam search' if has_beams else 'greedy decoding'}. Pass do_sample=True and "
        "num_beams=1, or use Kirchenbauer, SWEET or Unigram, which can.",
    )
    require(
        getattr(config, "assistant_ensemble_weight", None) is None,
        "assistant_ensemble_weight accepts drafts that the watermark rejected. Leave it unset.",
    )
    if config.do_sample and not has_beams:
        check_choice_is_left(scheme, config.temperature, config.top_k, config.top_p, config.min_p)


def check_choice_is_left(
    scheme: MarkingRule,
    temperature: float | None,
    top_k: int | None,
    top_p: float | None,
    min_p: float | None,
) -> None:
    """Refuse settings that are greedy decoding by another name, unless the mark comes first."""
    greedy = {
        f"temperature={temperature}": temperature is not None and 0 < temperature < NEARLY_GREEDY,
        f"top_p={top_p}": top_p is not None and 0 <= top_p < NEARLY_GREEDY,
        "top_k=1": top_k == 1,
        "min_p=1": min_p == 1,
    }
    for setting, holds in greedy.items():
        require(
            not holds or scheme.early_bias is not None,
            f"{setting} leaves {type(scheme).__name__} no choice, so nothing would be marked. "
            "Keep more tokens, or use Kirchenbauer with after_filters=False.",
        )
