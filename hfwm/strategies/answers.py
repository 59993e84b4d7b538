"""From prompts to answers under any watermark, for the commands, reports, traces and callback."""

from collections.abc import Sequence
from typing import Protocol

import torch

from hfwm.errors import require
from hfwm.hook.applied import applied_watermarks_set_aside
from hfwm.hook.strategy_arguments import with_stop_criteria
from hfwm.loading import Model, Tokenizer
from hfwm.strategies.prompts import Prompt, encode_prompts, pad_id
from hfwm.vocabulary import decode


class Generates(Protocol):
    """A watermark of any kind. Each knows its own way into `generate`."""

    def generate_arguments(
        self, model: Model, tokenizer: Tokenizer, arguments: dict[str, object]
    ) -> dict[str, object]: ...


def answer_ids(
    model: Model,
    tokenizer: Tokenizer,
    prompts: Sequence[Prompt],
    wm: Generates | None,
    *,
    max_new_tokens: int,
    **settings: object,
) -> list[list[int]]:
    """Sample one batch of answers, without prompts or padding.

    They carry `wm` and no other mark, whatever is applied to the model. `settings` go to
    `generate`.
    """
    inputs = encode_prompts(model, tokenizer, prompts)
    start = 1 if model.config.is_encoder_decoder else inputs["input_ids"].shape[1]
    window = getattr(model.config.get_text_config(), "max_position_embeddings", None)
    require(
        not window or start + max_new_tokens <= window,
        f"The prompt's {start} tokens and {max_new_tokens} new ones do not fit the model's "
        f"{window}.",
    )

    defaults = {"do_sample": True, "num_beams": 1, "pad_token_id": pad_id(tokenizer)}
    settings = defaults | {"tokenizer": tokenizer, "watermarking_config": None} | settings
    if wm is not None:
        settings = wm.generate_arguments(model, tokenizer, settings)
    if settings.get("custom_generate") is not None:
        settings = with_stop_criteria(tokenizer, model, settings.get("generation_config"), settings)
    with applied_watermarks_set_aside():
        rows = model.generate(**inputs, max_new_tokens=max_new_tokens, **settings)[:, start:]

    ends = settings.get("eos_token_id", model.generation_config.eos_token_id)
    end_ids = set(torch.tensor([] if ends is None else ends).flatten().tolist())
    return [
        row[: next((at for at, token in enumerate(row) if token in end_ids), None)]
        for row in rows.tolist()
    ]


def answers(
    model: Model,
    tokenizer: Tokenizer,
    prompts: Sequence[Prompt],
    wm: Generates | None,
    *,
    max_new_tokens: int,
    **settings: object,
) -> list[str]:
    """`answer_ids`, as text."""
    rows = answer_ids(model, tokenizer, prompts, wm, max_new_tokens=max_new_tokens, **settings)
    return [decode(tokenizer, ids) for ids in rows]
