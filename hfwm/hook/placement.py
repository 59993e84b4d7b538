"""Puts the marker where its scheme belongs in the processor list of one `generate` call."""

import warnings
from dataclasses import dataclass, replace
from typing import Any

from torch import Tensor
from transformers.generation import logits_process as stock

from hfwm.hook.frames import GenerateCall, UnlessProbed
from hfwm.hook.marker import LoopMarker, Marker, Scheme
from hfwm.sampling.filters import Filters
from hfwm.spans import Spans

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
OTHER_MARKS = (
    Marker,
    LoopMarker,
    stock.WatermarkLogitsProcessor,
    stock.SynthIDTextWatermarkLogitsProcessor,
)


@dataclass(frozen=True, eq=False)
class Vacancy(stock.LogitsProcessor):
    """Holds a watermark's place, so that a list being iterated does not shift."""

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Tensor:
        return scores


def place(scheme: Scheme, call: GenerateCall, tokenizer: Any, scheme_type: type) -> None:
    """Rearrange `call.processors`. Nothing moves up to the end of the caller's own processors."""
    _check_decoding(scheme, call)
    processors = call.processors
    for index, processor in enumerate(processors):
        if isinstance(processor, scheme_type) and processor == scheme:
            processors[index] = Vacancy()
        elif isinstance(processor, (scheme_type, *OTHER_MARKS)):
            raise ValueError(
                "This call has two different token watermarks, and one would erase the other. "
                "Keep one. To set aside one from wm.apply, pass watermarking_config=None."
            )

    stop = len(processors)
    if stop and type(processors[-1]) is stock.LogitNormalization:
        stop -= 1
    start = stop
    while start and is_own_filter(processors[start - 1], call):
        start -= 1
    filters, others = take_over(processors[start:stop])

    spans = Spans(scheme.skip_between, tokenizer) if scheme.skip_between else None
    feeds_draw = call.config.do_sample and not call.config.output_scores
    marker = Marker(scheme, call.prompt_length, filters, spans, call.encoder_ids, feeds_draw)
    if scheme.early_bias is not None or not others:
        replacement = [marker, *others]
    else:
        replacement = [filters, *others, replace(marker, filters=Filters())]
    if call.config.prompt_lookup_num_tokens is not None:
        replacement = [UnlessProbed(processor) for processor in replacement]
    processors[start:stop] = replacement


def is_own_filter(processor: Any, call: GenerateCall) -> bool:
    return type(processor) in STOCK_FILTERS and all(processor is not p for p in call.given)


def take_over(filters: list[Any]) -> tuple[Filters, list[Any]]:
    """Our version of the leading filters, and those that have to stay."""
    settings = {}
    for stock_type, name in REPLACEABLE.items():
        if filters and type(filters[0]) is stock_type:
            if getattr(filters[0], "min_tokens_to_keep", 1) > 1:
                break
            settings[name] = getattr(filters.pop(0), name)
    return Filters(**settings), filters


def _check_decoding(scheme: Scheme, call: GenerateCall) -> None:
    config, name = call.config, type(scheme).__name__
    beams = (config.num_beams or 1) > 1
    if scheme.needs_sampling and (beams or not config.do_sample):
        raise ValueError(
            f"{name} marks text by steering the random draw, so it cannot mark "
            f"{'beam search' if beams else 'greedy decoding'}. Pass do_sample=True and "
            "num_beams=1, or use Kirchenbauer, SWEET or Unigram, which can."
        )
    if getattr(config, "assistant_ensemble_weight", None) is not None:
        raise ValueError(
            "assistant_ensemble_weight accepts drafts that the watermark rejected. Leave it unset."
        )
    if config.do_sample and config.top_k == 1 and scheme.early_bias is None:
        warnings.warn(
            f"top_k=1 leaves {name} no choice, so nothing will be marked. Raise top_k, or use "
            "Kirchenbauer with after_filters=False.",
            stacklevel=2,
        )
    if config.max_length and config.max_length - call.prompt_length <= scheme.context_width:
        warnings.warn(
            f"Nothing will be marked: the first {scheme.context_width} new tokens only form the "
            "context. Raise max_new_tokens above context_width.",
            stacklevel=2,
        )
