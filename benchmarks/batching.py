"""Throughput of continuous batching with a watermark, against none.

python benchmarks/batching.py DATA [--scheme NAME ...] [--rounds N]
"""

import argparse
import statistics
import time
from itertools import product
from pathlib import Path

import transformers
from common import (
    KEY,
    SAMPLING,
    SMALL,
    describe_machine,
    heading,
    load,
    row,
    unseen_prompts,
)

import hfwm

REQUESTS = 32
SETTINGS = {"top-k and top-p": SAMPLING, "no truncation": {}}


def tokens_a_second(model, prompts: list[list[int]], sampling: dict, wm, on_answer=None) -> float:
    """By the process's CPU time, which other work on the machine disturbs less than the clock."""
    config = transformers.GenerationConfig(do_sample=True, eos_token_id=-1, **sampling)
    paging = transformers.ContinuousBatchingConfig(
        page_size=16, num_blocks=512, max_batch_tokens=256
    )
    handle = wm and wm.apply(model, on_answer=on_answer)
    with model.continuous_batching_context_manager(
        config, continuous_batching_config=paging
    ) as manager:
        start = time.process_time()
        for index, prompt in enumerate(prompts):
            manager.add_request(prompt, max_new_tokens=16 + index)
        n_tokens = sum(len(manager.get_result().generated_tokens) for _ in prompts)
        seconds = time.process_time() - start
    if handle:
        handle.remove()
    return n_tokens / seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--scheme", nargs="+", default=["SuffixCascade", "TextSeal", "SynthID"])
    parser.add_argument("--rounds", type=int, default=1)
    args = parser.parse_args()

    model, tokenizer = load(SMALL)
    prompts = [tokenizer.encode(prompt) for prompt in unseen_prompts(args.data)[:REQUESTS]]
    schemes = [getattr(hfwm, name) for name in args.scheme]
    arms = {"no watermark": (None,)} | {scheme.title: (scheme(KEY),) for scheme in schemes}
    arms[f"{schemes[0].title}, with receipts"] = (schemes[0](KEY), lambda receipt: None)
    # Numba compiles on first use, and has other loops for whole rows.
    for arm, sampling in product(arms.values(), SETTINGS.values()):
        tokens_a_second(model, prompts[:1], sampling, *arm)

    speeds = {(name, setting): [] for setting in SETTINGS for name in arms}
    for _ in range(args.rounds):
        for name, setting in speeds:
            speeds[name, setting].append(
                tokens_a_second(model, prompts, SETTINGS[setting], *arms[name])
            )
    median = {arm: statistics.median(values) for arm, values in speeds.items()}

    describe_machine()
    print(f"Prompts of {min(map(len, prompts))} to {max(map(len, prompts))} tokens")
    heading("New tokens a CPU second", "Watermark", *SETTINGS)
    for name in arms:
        cells = ((median[name, s], median[name, s] / median["no watermark", s]) for s in SETTINGS)
        row(name, *(f"{speed:.0f} ({ratio:.2f}×)" for speed, ratio in cells))


if __name__ == "__main__":
    main()
