"""Generates many answers, and leaves the model and the random generators as they were."""

import random
import time
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, cast

from hfwm.errors import require
from hfwm.loading import Model, Tokenizer
from hfwm.running import running, seeded
from hfwm.schemes.token_scheme import TokenScheme
from hfwm.schemes.watermark import Watermark
from hfwm.strategies.answers import answer_ids
from hfwm.strategies.prompts import Prompt
from hfwm.vocabulary import decode


class Answers(NamedTuple):
    """The answers to a list of prompts, in its order."""

    ids: list[list[int]]
    texts: list[str]
    tokens_per_second: float
    payloads: Sequence[int] | None


def checked_settings(settings: Mapping[str, object]) -> dict[str, object]:
    """The `generate` arguments that marked and unmarked answers share."""
    for name in ("watermarking_config", "num_return_sequences", "return_dict_in_generate"):
        require(name not in settings, f"{name} cannot be set here: hfwm sets it for each answer.")
    require(cast(int, settings["max_new_tokens"]) >= 1, "max_new_tokens must be at least 1.")
    # Training turns the cache off, and a model's defaults could ask for several answers.
    return {"use_cache": True, **settings, "num_return_sequences": 1}


def random_payloads(wm: Watermark | None, n_answers: int, seed: int) -> list[int] | None:
    """A payload for each answer, if the watermark has room for one."""
    if not (isinstance(wm, TokenScheme) and wm.payload_bits):
        return None
    rng = random.Random(seed)
    return [rng.getrandbits(wm.payload_bits) for _ in range(n_answers)]


def write(
    model: Model,
    tokenizer: Tokenizer,
    prompts: Sequence[Prompt],
    wm: Watermark | None,
    settings: Mapping[str, object],
    batch_size: int = 16,
    seed: int = 0,
    on_batch: Callable[[int], object] | None = None,
    payloads: Sequence[int] | None = None,
) -> Answers:
    """Generate one answer to each prompt, with the payload at its place if there are any.

    `on_batch` is told the size of each finished batch.
    """
    # Prompts of like length share a batch. The longest go first, so what cannot fit fails early.
    order = sorted(range(len(prompts)), key=lambda index: len(str(prompts[index])))
    ids: list[list[int]] = [[] for _ in prompts]
    tokens, start = 0, time.perf_counter()
    with seeded(model, seed), running(model, exact=True):
        for at in reversed(range(0, len(order), batch_size)):
            batch = order[at : at + batch_size]
            if payloads and isinstance(wm, TokenScheme):
                wm = wm.with_payload([payloads[index] for index in batch])
            rows = answer_ids(model, tokenizer, [prompts[i] for i in batch], wm, **settings)  # type: ignore[arg-type]
            for index, row in zip(batch, rows, strict=True):
                ids[index] = row
            # A batch runs until its longest answer ends, so short ones must not read as slowness.
            # Sentences are generated for one answer after another, and wait for none.
            lengths = list(map(len, rows))
            tokens += sum(lengths) if wm and wm.unit == "sentence" else len(rows) * max(lengths)
            if on_batch:
                on_batch(len(rows))
    speed = tokens / (time.perf_counter() - start)
    return Answers(ids, [decode(tokenizer, row) for row in ids], speed, payloads)
