"""Step 1 of the replay fit: unmarked answers, the law each token was drawn from, and readings.

    python fitting/collect.py DATA CACHE

DATA holds prompts.jsonl.gz. About half an hour on two CPU cores; finished runs are kept.
"""

import gzip
import json
import random
import sys
import zlib
from pathlib import Path

import numpy as np
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, TopPLogitsWarper

from hfwm.detection.reader import Reader

LARGE, SMALL = "HuggingFaceTB/SmolLM2-360M-Instruct", "HuggingFaceTB/SmolLM2-135M-Instruct"
GPT2, DISTIL = "openai-community/gpt2", "distilbert/distilgpt2"
# writer, temperature, top-p, answers, readers
RUNS = [
    (LARGE, 0.7, 0.9, 192, [LARGE, SMALL]),
    (LARGE, 0.45, 0.95, 48, [LARGE, SMALL]),
    (LARGE, 1.0, 0.95, 48, [LARGE, SMALL]),
    (SMALL, 0.6, 0.99, 48, [SMALL]),
    (GPT2, 0.9, 0.9, 48, [GPT2, DISTIL]),
    (LARGE, 0.75, 0.9, 144, [LARGE, SMALL]),
]
TOP_K, MAX_TOKENS, BATCH = 50, 200, 48


def fitting_prompts(data: Path) -> list[str]:
    """Three prompts in four. The benchmarks use the fourth."""
    with gzip.open(data / "prompts.jsonl.gz", "rt", encoding="utf-8") as lines:
        rows = [json.loads(line) for line in lines]
    return [
        r["prompt"] for r in rows if zlib.crc32(r["id"].encode()) % 4 and len(r["prompt"]) < 400
    ]


def load(name: str) -> Reader:
    tokenizer = AutoTokenizer.from_pretrained(name, padding_side="left")
    tokenizer.pad_token = tokenizer.eos_token
    return Reader(AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32), tokenizer)


@torch.inference_mode()
def write(writer: Reader, prompts: list[str], temperature: float, top_p: float) -> list[dict]:
    """Sample by hand, to keep each step's law and to drop finished rows."""
    tokenizer, model = writer.tokenizer, writer.model
    inputs = tokenizer.pad({"input_ids": [writer.lead_in(p) for p in prompts]}, return_tensors="pt")
    ids, mask, cache = inputs.input_ids, inputs.attention_mask, None
    answers = [{"prompt": p, "ids": [], "candidates": [], "probs": []} for p in prompts]
    live = torch.arange(len(prompts))
    for _ in range(MAX_TOKENS):
        positions = (mask.cumsum(1) - 1).clamp(min=0)[:, -ids.shape[1] :]
        out = model(ids, attention_mask=mask, position_ids=positions, cache=cache, logits_to_keep=1)
        logits, candidates = (out.logits[:, -1] / temperature).topk(TOP_K)
        probs = TopPLogitsWarper(top_p)(ids, logits).softmax(-1)
        ids, cache = candidates.gather(1, probs.multinomial(1)), out.cache
        going = (ids[:, 0] != tokenizer.eos_token_id).nonzero()[:, 0]
        for row in going:
            answer = answers[live[row]]
            answer["ids"].append(ids[row].item())
            answer["candidates"].append(candidates[row].numpy())
            answer["probs"].append(probs[row].numpy())
        if not len(going):
            break
        if len(going) < len(live):
            cache.reorder_cache(going)
        live, ids, mask = (
            live[going],
            ids[going],
            torch.nn.functional.pad(mask[going], (0, 1), value=1),
        )
    return [answer for answer in answers if len(answer["ids"]) > 8]


def main(data: Path, cache: Path) -> None:
    cache.mkdir(exist_ok=True)
    pool = fitting_prompts(data)
    random.Random(0).shuffle(pool)
    pool *= 2
    for run, (name, temperature, top_p, n, readers) in enumerate(RUNS):
        prompts, pool = sorted(pool[:n], key=len), pool[n:]
        if (cache / f"{run}-{len(readers) - 1}-0.npz").exists():
            continue
        torch.manual_seed(run)
        writer = load(name)
        answers = [
            answer
            for start in range(0, n, BATCH)
            for answer in write(writer, prompts[start : start + BATCH], temperature, top_p)
        ]
        for index, reader in enumerate(map(load, readers)):
            for prompted, chosen in [(1, answers[::5]), (0, answers)]:
                documents = [np.array(answer["ids"]) for answer in chosen]
                reading = reader.read(
                    documents, [a["prompt"] if prompted else None for a in chosen]
                )
                np.savez(
                    cache / f"{run}-{index}-{prompted}.npz",
                    lengths=[len(ids) for ids in documents],
                    prompts=[zlib.crc32(answer["prompt"].encode()) for answer in chosen],
                    **{
                        field: np.concatenate([answer[field] for answer in chosen])
                        for field in ("ids", "candidates", "probs")
                    },
                    **vars(reading),
                )
        print(f"{name} at {temperature}: {sum(len(a['ids']) for a in answers)} tokens", flush=True)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
