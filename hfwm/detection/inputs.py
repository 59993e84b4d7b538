"""Checks what users pass to a detector: text or ids, alone or in batches."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence, Sized
from dataclasses import dataclass, replace

import numpy as np
from torch import Tensor

from hfwm.arrays import Ids
from hfwm.errors import require
from hfwm.files.reading import Origin, read_document
from hfwm.limits import MAX_LENGTH, TOO_LONG
from hfwm.secrecy import HOLDS_KEY, holds_key

# Characters or ids in one pass over a batch, which bounds the memory.
GROUP_LENGTH = 500_000

type TextOrIds = str | Sequence[int] | Tensor | np.ndarray
type Texts = Iterable[TextOrIds] | Mapping[str, Tensor]
type Mask = Tensor | np.ndarray | Sequence[Sequence[int]]
# A prompt as a dictionary can key on it.
type HashablePrompt = str | tuple[int, ...] | None


@dataclass(frozen=True, slots=True)
class Input:
    """One checked input: a text, or ids with the positions that a mask kept of their row."""

    content: str | Ids
    positions: Ids | None = None
    prompt: HashablePrompt = None
    origin: Origin | None = None


def checked_input(item: TextOrIds, prompt: TextOrIds | None = None) -> Input:
    """One text or row of ids, or an error that says what it should be."""
    is_sized = isinstance(item, Sized) and getattr(item, "ndim", None) != 0
    require(not is_sized or len(item) <= MAX_LENGTH, TOO_LONG)
    if isinstance(item, str):
        return _with_prompt(Input(item), prompt)

    ids = _as_array(item)
    if ids.ndim == 2 and len(ids) == 1:
        return checked_input(ids[0], prompt)
    if ids.ndim != 1 or (ids.size and ids.dtype.kind not in "iu"):
        raise TypeError(
            f"A document is a string or one row of integer token ids, not this "
            f"{type(item).__name__}. For several documents, use detect_batch."
        )
    ids = ids.astype(np.int64)  # a copy, since the result keeps it
    require(
        not np.bitwise_or.reduce(ids) >> 31,
        "Token ids must lie in [0, 2**31). Labels such as -100 need a mask.",
    )
    return _with_prompt(Input(ids), prompt)


def file_input(data: bytes, name: str, prompt: TextOrIds | None, keys: Collection[str]) -> Input:
    """The text of a file, or an error if it holds a key, which a result would display."""
    if not isinstance(data, bytes | bytearray):
        raise TypeError("detect_bytes takes a file's bytes. For a path, use detect_file.")
    text, origin = read_document(bytes(data), name)
    require(not any(holds_key(part, keys) for part in (text, origin.source or "")), HOLDS_KEY)
    return _with_prompt(Input(text, origin=origin), prompt)


def input_groups(
    texts: Texts, attention_mask: Mask | None, prompts: str | Sequence[TextOrIds] | None
) -> Iterator[list[Input]]:
    """Check a batch, and cut it into groups of bounded size."""
    if isinstance(texts, Mapping) and "input_ids" in texts:
        attention_mask = texts.get("attention_mask") if attention_mask is None else attention_mask
        texts = texts["input_ids"]
    if isinstance(texts, str | bytes | Mapping) or not isinstance(texts, Iterable):
        raise TypeError("detect_batch takes a list of texts or id lists. For one, use detect.")

    rows = _as_array(texts) if isinstance(texts, Tensor) else texts
    inputs: Iterable[Input] = map(checked_input, rows)
    if attention_mask is not None:
        rows = list(rows)
        require(len(attention_mask) == len(rows), "attention_mask must have one row for each row.")
        inputs = map(_masked, rows, attention_mask)
    if isinstance(prompts, str):
        inputs = (_with_prompt(item, prompts) for item in inputs)
    elif prompts is not None:
        inputs = list(inputs)
        require(
            len(prompts) == len(inputs),
            "prompts must be one string, or one prompt for each document.",
        )
        inputs = map(_with_prompt, inputs, prompts)

    group: list[Input] = []
    length = 0
    for item in inputs:
        group.append(item)
        length += len(item.content) + 16  # an empty text takes some memory too
        if length >= GROUP_LENGTH:
            yield group
            group, length = [], 0
    if group:
        yield group


def checked_texts(texts: Iterable[str], name: str) -> list[str]:
    """The texts as a list, or an error that calls them by this name."""
    listed = [] if (is_one := isinstance(texts, str | dict)) else list(texts)
    are_strings = not is_one and all(isinstance(text, str) for text in listed)
    require(are_strings, f"{name} must be a list of strings.")
    return listed


def _with_prompt(item: Input, prompt: TextOrIds | None) -> Input:
    if prompt is None:
        return item
    try:
        content = checked_input(prompt).content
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


def _masked(row: TextOrIds, mask: TextOrIds) -> Input:
    ids, kept = _as_array(row), _as_array(mask)
    require(
        ids.ndim == 1 and ids.shape == kept.shape,
        "attention_mask must have the same shape as the ids.",
    )
    positions = np.flatnonzero(kept)
    return Input(checked_input(ids[positions]).content, positions)


def _as_array(value: TextOrIds) -> np.ndarray:
    return value.numpy(force=True) if isinstance(value, Tensor) else np.asarray(value)
