"""From prompts to answers under any watermark, for the commands, reports and callbacks."""

from collections.abc import Sequence
from typing import Any

import torch
from transformers import BatchEncoding

from hfwm.hook.strategy import combined, with_stop_criteria
from hfwm.schemes.ksemstamp import KSemStamp
from hfwm.schemes.watermark import Watermark
from hfwm.strategies.sentence_sampler import SentenceSampler
from hfwm.vocabulary import as_text

# The user's words, or a list of chat messages.
Prompt = str | list[dict[str, Any]]


def encode_prompts(model: Any, tokenizer: Any, prompts: Sequence[Prompt]) -> BatchEncoding:
    """Under the chat template if there is one, and padded without touching the tokenizer."""
    rows = [_encode(tokenizer, prompt) for prompt in prompts]
    if not all(rows):
        raise ValueError("A prompt is empty.")
    side = "right" if model.config.is_encoder_decoder else "left"

    def padded(rows: list[list[int]], filler: int) -> torch.Tensor:
        tensors = [torch.tensor(row) for row in rows]
        return torch.nn.utils.rnn.pad_sequence(tensors, True, filler, side).to(model.device)

    ids, mask = padded(rows, _pad_id(tokenizer)), padded([[1] * len(row) for row in rows], 0)
    return BatchEncoding({"input_ids": ids, "attention_mask": mask})


def answer_ids(
    model: Any, tokenizer: Any, prompts: Sequence[Prompt], wm: Watermark | None, **settings: Any
) -> list[list[int]]:
    """Sample one batch of answers, without prompts or padding. With `wm=None` they are unmarked.

    `settings` go to `generate`, and must include `max_new_tokens`.
    """
    inputs = encode_prompts(model, tokenizer, prompts)
    start = 1 if model.config.is_encoder_decoder else inputs["input_ids"].shape[1]
    window = getattr(model.config.get_text_config(), "max_position_embeddings", None)
    if window and start + settings["max_new_tokens"] > window:
        raise ValueError(
            f"The prompt's {start} tokens and {settings['max_new_tokens']} new ones do not fit "
            f"the model's {window}."
        )
    defaults = {"do_sample": True, "num_beams": 1, "pad_token_id": _pad_id(tokenizer)}
    sampler = SentenceSampler(wm, tokenizer) if isinstance(wm, KSemStamp) else None
    strategy = combined(settings.pop("custom_generate", None) or sampler, sampler)
    # Each None sets aside whatever `apply` has put on the model.
    marks = {"watermarking_config": None if sampler else wm, "custom_generate": strategy}
    settings = defaults | marks | {"tokenizer": tokenizer} | settings
    if strategy is not None:
        settings = with_stop_criteria(model, tokenizer, settings)
    rows = model.generate(**inputs, **settings)[:, start:].tolist()
    ends = settings.get("eos_token_id", model.generation_config.eos_token_id)
    ends = set(torch.tensor([] if ends is None else ends).flatten().tolist())
    return [row[: next((i for i, id_ in enumerate(row) if id_ in ends), None)] for row in rows]


def answers(
    model: Any, tokenizer: Any, prompts: Sequence[Prompt], wm: Watermark | None, **settings: Any
) -> list[str]:
    """`answer_ids` as text."""
    return [
        as_text(tokenizer, ids) for ids in answer_ids(model, tokenizer, prompts, wm, **settings)
    ]


def _encode(tokenizer: Any, prompt: Prompt) -> list[int]:
    if isinstance(prompt, str):
        if not tokenizer.chat_template:
            return tokenizer.encode(prompt)
        prompt = [{"role": "user", "content": prompt}]
    return tokenizer.apply_chat_template(prompt, add_generation_prompt=True)["input_ids"]


def _pad_id(tokenizer: Any) -> int:
    return next((i for i in (tokenizer.pad_token_id, tokenizer.eos_token_id) if i is not None), 0)
