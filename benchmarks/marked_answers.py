"""Generates the answers of robustness.py, to prompts that no fit has seen.

    python benchmarks/marked_answers.py DATA CACHE

It takes about an hour on two CPU cores, and whatever is finished is kept. Have a model that sees no
key and no scores rewrite the answers, and add those texts to the rows: marked_answers.jsonl.gz,
beside this file, is one such run.
"""

import json
import random
import sys
from functools import partial
from pathlib import Path

import torch
from common import KEY, LARGE, SAMPLING, load, read_rows, unseen_prompts

import hfwm
from hfwm.strategies.answers import answers

N_KEYS, MAX_TOKENS, LONG = 6, 300, 220
PAYLOAD_BITS = 16
# Each arm's scheme, and its number of answers to each prompt.
ARMS = {
    "SuffixCascade": (hfwm.SuffixCascade, 2),
    "TextSeal": (hfwm.TextSeal, 2),
    "payload": (partial(hfwm.SuffixCascade, payload_bits=PAYLOAD_BITS), 1),
    "unmarked": (lambda key: None, 2),
}


def watermark(arm: str, key_number: int):
    return ARMS[arm][0](KEY + key_number)


def generate(prompts: list[str], wm, seed: int) -> list[str]:
    model, tokenizer = load(LARGE)
    torch.manual_seed(seed)
    # In this loop, finished answers leave the batch.
    settings = SAMPLING | {"custom_generate": hfwm.BestOfN(tokenizer, n=1)}
    return answers(model, tokenizer, prompts, wm, max_new_tokens=MAX_TOKENS, **settings)


def long_prompts(data: Path, cache: Path) -> list[str]:
    """Those that drew a long answer without a watermark, in a trial that is not used again."""
    if not (path := cache / "long-prompts.json").exists():
        prompts, tokenizer = sorted(unseen_prompts(data), key=len), load(LARGE)[1]
        texts = [
            t
            for at in range(0, len(prompts), 48)
            for t in generate(prompts[at : at + 48], None, at)
        ]
        pairs = zip(prompts, texts, strict=True)
        path.write_text(json.dumps([p for p, text in pairs if len(tokenizer.encode(text)) >= LONG]))
    return json.loads(path.read_text())


def main(data: Path, cache: Path) -> None:
    cache.mkdir(exist_ok=True)
    prompts = long_prompts(data, cache)
    prompt_ids = {row["prompt"]: row["id"] for row in read_rows(data, "prompts")}
    for arm_number, (arm, (_, samples)) in enumerate(ARMS.items()):
        if (path := cache / f"{arm}.jsonl").exists():
            continue
        rows = []
        for key_number in range(N_KEYS):
            batch = [prompt for prompt in prompts[key_number::N_KEYS] for _ in range(samples)]
            wm, payloads = watermark(arm, key_number), [None] * len(batch)
            if arm == "payload":
                payloads = random.Random(key_number).sample(range(2**PAYLOAD_BITS), len(batch))
                wm = wm.with_payload(payloads)
            texts = generate(batch, wm, 1000 * arm_number + key_number)
            rows += [
                {"arm": arm, "key": key_number, "prompt_id": prompt_ids[p], "payload": n, "text": t}
                for p, n, t in zip(batch, payloads, texts, strict=True)
            ]
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
        print(arm, len(rows), flush=True)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
