"""Checks what users pass, text or ids, alone or in batches."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from hfwm.limits import MAX_LENGTH, TOO_LONG
from hfwm.schemes.base import Ids

GROUP_LENGTH = 500_000  # characters or ids in one pass over a batch, which bounds the memory
Prompt = str | tuple[int, ...] | None


@dataclass(frozen=True, slots=True)
class Source:
    """One input, checked: text, or ids with the positions that a mask kept."""

    content: str | Ids
    positions: Ids | None = None
    prompt: Prompt = None


def groups(inputs: Any, attention_mask: Any, prompts: Any) -> Iterator[list[Source]]:
    """Check a batch, and cut it into groups of bounded size."""
    if isinstance(inputs, Mapping) and "input_ids" in inputs:
        attention_mask = inputs.get("attention_mask") if attention_mask is None else attention_mask
        inputs = inputs["input_ids"]
    if isinstance(inputs, str | bytes | Mapping) or not isinstance(inputs, Iterable):
        raise TypeError("detect_batch takes a list of texts or id lists. For one, use detect.")
    if attention_mask is None:
        sources: Iterable[Source] = map(source, _on_host(inputs))
    else:
        if len(attention_mask) != len(inputs):  # type: ignore[arg-type]
            raise ValueError("attention_mask must have one row for each row of ids.")
        sources = map(_masked, _on_host(inputs), _on_host(attention_mask))
    if isinstance(prompts, str):
        sources = (with_prompt(item, prompts) for item in sources)
    elif prompts is not None:
        sources = list(sources)
        if len(prompts) != len(sources):
            raise ValueError("prompts must be one string, or one prompt for each document.")
        sources = map(with_prompt, sources, prompts)
    group: list[Source] = []
    length = 0
    for item in sources:
        group.append(item)
        length += len(item.content) + 16
        if length >= GROUP_LENGTH:
            yield group
            group, length = [], 0
    if group:
        yield group


def source(item: Any) -> Source:
    if hasattr(item, "__len__") and getattr(item, "ndim", None) != 0 and len(item) > MAX_LENGTH:
        raise ValueError(TOO_LONG)
    if isinstance(item, str):
        return Source(item)
    ids = np.asarray(_on_host(item))
    if ids.ndim == 2 and len(ids) == 1:
        return source(ids[0])
    if ids.ndim != 1 or (ids.size and ids.dtype.kind not in "iu"):
        raise TypeError(
            f"A document is a string or one row of integer token ids, not this "
            f"{type(item).__name__}. For several documents, use detect_batch."
        )
    ids = ids.astype(np.int64, copy=False)
    if np.bitwise_or.reduce(ids) >> 31:
        raise ValueError("Token ids must lie in [0, 2**31). Labels such as -100 need a mask.")
    return Source(ids)


def with_prompt(item: Source, prompt: Any) -> Source:
    if prompt is None:
        return item
    try:
        content = source(prompt).content
    except TypeError:
        raise TypeError(
            "A prompt is a string or one row of token ids. For a chat, pass the ids from "
            "tokenizer.apply_chat_template(messages, add_generation_prompt=True)."
        ) from None
    if isinstance(content, str):
        return replace(item, prompt=content)
    if item.positions is not None:
        # The rows of a padded batch may begin with their prompts, padding and all.
        unpadded = content[item.positions[item.positions < len(content)]]
        if np.array_equal(item.content[: len(unpadded)], unpadded):
            content = unpadded
    return replace(item, prompt=tuple(content.tolist()))


def _masked(row: Any, mask: Any) -> Source:
    row, mask = np.asarray(_on_host(row)), np.asarray(_on_host(mask))
    if row.ndim != 1 or row.shape != mask.shape:
        raise ValueError("attention_mask must have the same shape as the ids.")
    positions = np.flatnonzero(mask)
    return Source(source(row[positions]).content, positions)


def _on_host(value: Any) -> Any:
    return value.numpy(force=True) if isinstance(value, torch.Tensor) else value
