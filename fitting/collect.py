"""Step 1 of fitting the scores: unmarked answers, edits of them, and a reader's view of each.

    python fitting/collect.py DATA CACHE

DATA holds prompts.jsonl.gz and rewrites.jsonl.gz. The answers keep the distribution that each token
was sampled from. It takes about an hour on two CPU cores, and whatever is finished is kept.
"""

import gzip
import json
import pickle
import random
import sys
import zlib
from functools import cache
from pathlib import Path

import numpy as np
import torch
from transformers import AutoTokenizer, TopPLogitsWarper

from hfwm.detection.reader import Reader
from hfwm.evaluation.edits import delete_words, substitute_words
from hfwm.running import running

LARGE, SMALL = "HuggingFaceTB/SmolLM2-360M-Instruct", "HuggingFaceTB/SmolLM2-135M-Instruct"
GPT2, DISTIL = "openai-community/gpt2", "distilbert/distilgpt2"
# The generating model, temperature, top-p, number of answers, and the usual reader.
RUNS = [
    (LARGE, 0.7, 0.9, 192, SMALL),
    (LARGE, 0.45, 0.95, 48, SMALL),
    (LARGE, 1.0, 0.95, 48, SMALL),
    (SMALL, 0.6, 0.99, 48, SMALL),
    (GPT2, 0.9, 0.9, 48, DISTIL),
    (LARGE, 0.75, 0.9, 144, SMALL),
]
TOP_K, MAX_TOKENS, BATCH = 50, 300, 48
# 200 more answers of the large model, each with a model-written copy-edit.
COPY_EDITS = Path(__file__).with_name("copy_edits.jsonl.gz")


def read_rows(path: Path) -> list[dict]:
    with gzip.open(path, "rt", encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]


def fitting_prompts(data: Path) -> list[str]:
    """Three prompts in four. The benchmarks use the fourth."""
    rows = read_rows(data / "prompts.jsonl.gz")
    return [
        r["prompt"] for r in rows if zlib.crc32(r["id"].encode()) % 4 and len(r["prompt"]) < 400
    ]


@cache
def load(name: str) -> Reader:
    tokenizer = AutoTokenizer.from_pretrained(name, padding_side="left")
    tokenizer.pad_token = tokenizer.eos_token
    return Reader(name, tokenizer)


def sample(source: Reader, prompts: list[str], temperature: float, top_p: float) -> list[dict]:
    """Sample by hand, to keep each step's distribution and to drop finished rows."""
    tokenizer, model = source.tokenizer, source.model
    inputs = tokenizer.pad({"input_ids": [source.lead_in(p) for p in prompts]}, return_tensors="pt")
    ids, mask, past = inputs.input_ids, inputs.attention_mask, None
    answers = [{"prompt": p, "ids": [], "candidates": [], "probabilities": []} for p in prompts]
    live = torch.arange(len(prompts))
    for _ in range(MAX_TOKENS):
        positions = (mask.cumsum(1) - 1).clamp(min=0)[:, -ids.shape[1] :]
        with running(model):
            out = model(
                ids, attention_mask=mask, position_ids=positions, cache=past, logits_to_keep=1
            )
        logits, candidates = (out.logits[:, -1] / temperature).topk(TOP_K)
        probs = TopPLogitsWarper(top_p)(ids, logits).softmax(-1)
        ids, past = candidates.gather(1, probs.multinomial(1)), out.cache
        going = (ids[:, 0] != tokenizer.eos_token_id).nonzero()[:, 0]
        for row in going:
            answer, kept = answers[live[row]], probs[row] > 0
            answer["ids"].append(ids[row].item())
            answer["candidates"].append(candidates[row, kept].tolist())
            answer["probabilities"].append([round(p, 6) for p in probs[row, kept].tolist()])
        if not len(going):
            break
        if len(going) < len(live):
            past.reorder_cache(going)
        live, ids, mask = (
            live[going],
            ids[going],
            torch.nn.functional.pad(mask[going], (0, 1), value=1),
        )
    return [answer for answer in answers if len(answer["ids"]) > 8]


def read(
    path: Path, model: str, reader: str, answers: list[dict], texts: list[str], prompted=False
):
    """Save each text as a reader saw it, beside the answer that it was made from."""
    if path.exists():
        return
    ids = [np.array(load(model).tokenizer.encode(text), np.int64) for text in texts]
    reading = load(reader).read(ids, [a["prompt"] if prompted else None for a in answers])
    record = {"model": model, "answers": answers, "ids": ids, "reading": vars(reading)}
    path.write_bytes(pickle.dumps(record))
    print(f"{path.stem}: {len(reading.entropy):,} tokens", flush=True)


def main(data: Path, folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    pool = fitting_prompts(data)
    random.Random(0).shuffle(pool)
    pool *= 2
    for run, (model, temperature, top_p, n, reader) in enumerate(RUNS):
        prompts, pool = sorted(pool[:n], key=len), pool[n:]
        if not (path := folder / f"answers-{run}.jsonl.gz").exists():
            torch.manual_seed(run)
            batches = [prompts[start : start + BATCH] for start in range(0, n, BATCH)]
            answers = [
                a for batch in batches for a in sample(load(model), batch, temperature, top_p)
            ]
            path.write_bytes(gzip.compress("".join(json.dumps(a) + "\n" for a in answers).encode()))

        answers = read_rows(path)
        texts = load(model).tokenizer.batch_decode([answer["ids"] for answer in answers])
        read(folder / f"clean-{run}.pickle", model, reader, answers, texts)
        read(folder / f"self-{run}.pickle", model, model, answers[::4], texts[::4])
        read(folder / f"prompted-{run}.pickle", model, model, answers[1::8], texts[1::8], True)
        damaged = [
            *delete_words(texts[::3], 0.3, run),
            *substitute_words(texts[1::6], 0.15, run, unmarked=texts),
        ]
        read(folder / f"damaged-{run}.pickle", model, reader, answers[::3] + answers[1::6], damaged)

    answers = read_rows(COPY_EDITS)
    read(folder / "edited-own.pickle", LARGE, SMALL, answers, [a["edited"] for a in answers])
    answers = read_rows(data / "rewrites.jsonl.gz")
    for name, field in [("clean", "text"), ("edited", "edited"), ("translated", "round_trip")]:
        read(folder / f"{name}-set.pickle", LARGE, SMALL, answers, [a[field] for a in answers])
    damaged = delete_words([answer["text"] for answer in answers], 0.3)
    read(folder / "damaged-set.pickle", LARGE, SMALL, answers, damaged)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
