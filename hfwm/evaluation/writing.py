"""Draws many answers from a model, and leaves the model and the random generators as they were."""

import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from hfwm.errors import require
from hfwm.running import running, seeded
from hfwm.schemes.watermark import Watermark
from hfwm.strategies.answers import answer_ids
from hfwm.strategies.prompts import Prompt
from hfwm.vocabulary import decode


class Answers(NamedTuple):
    ids: list[list[int]]
    texts: list[str]
    tokens_per_second: float


def checked_settings(settings: dict[str, Any]) -> dict[str, Any]:
    """The `generate` arguments that marked and unmarked answers share."""
    for name in ("watermarking_config", "num_return_sequences", "return_dict_in_generate"):
        require(name not in settings, f"{name} cannot be set here: hfwm sets it for each answer.")
    require(settings["max_new_tokens"] >= 1, "max_new_tokens must be at least 1.")
    # Training turns the cache off, and a model's own defaults could ask for several answers.
    return {"use_cache": True, **settings, "num_return_sequences": 1}


def write(
    model: Any,
    tokenizer: Any,
    prompts: Sequence[Prompt],
    wm: Watermark | None,
    settings: dict[str, Any],
    batch_size: int = 16,
    seed: int = 0,
    advance: Callable[[int], object] = int,
) -> Answers:
    """One answer to each prompt, in their order. `advance` is told each batch's size."""
    # Prompts of like length share a batch. The longest go first, so what cannot fit fails early.
    order = sorted(range(len(prompts)), key=lambda index: len(str(prompts[index])))
    ids: list[list[int]] = [[] for _ in prompts]
    tokens, start = 0, time.perf_counter()
    with seeded(model, seed), running(model, exact=True):
        for at in reversed(range(0, len(order), batch_size)):
            batch = order[at : at + batch_size]
            rows = answer_ids(model, tokenizer, [prompts[i] for i in batch], wm, **settings)
            for index, row in zip(batch, rows, strict=True):
                ids[index] = row
            # A batch runs until its longest answer ends, so short ones must not read as slowness.
            # Sentences are written for one answer after another, and wait for none.
            lengths = list(map(len, rows))
            tokens += sum(lengths) if wm and wm.unit == "sentence" else len(rows) * max(lengths)
            advance(len(rows))
    speed = tokens / (time.perf_counter() - start)
    return Answers(ids, [decode(tokenizer, row) for row in ids], speed)
