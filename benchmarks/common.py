"""What the benchmarks share: timing, tables, data and models."""

import gzip
import json
import platform
import statistics
import time
import zlib
from functools import cache
from pathlib import Path

import torch
import transformers

from hfwm.loading import open_model
from hfwm.schemes.registry import marking_schemes

SCHEMES = [scheme for scheme in marking_schemes() if scheme.unit == "token"]
SMALL, LARGE = "HuggingFaceTB/SmolLM2-135M-Instruct", "HuggingFaceTB/SmolLM2-360M-Instruct"
KEY = 0x243F6A8885A308D3
SAMPLING = {"temperature": 0.7, "top_k": 50, "top_p": 0.9}

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()


def median_seconds(arms: dict, rounds: int) -> dict:
    """Warm each arm up, then time them in turns, so that drift falls on all alike."""
    times = {name: [] for name in arms}
    for _ in range(rounds + 1):
        for name, run in arms.items():
            start = time.perf_counter()
            run()
            times[name].append(time.perf_counter() - start)
    return {name: statistics.median(own[1:]) for name, own in times.items()}


def heading(title: str, *columns: str) -> None:
    print(f"\n## {title}\n")
    row(*columns)
    print("|---" * len(columns) + "|")


def row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def describe_machine() -> None:
    print(
        f"{platform.machine()}, {torch.get_num_threads()} threads, torch {torch.__version__}, "
        f"transformers {transformers.__version__}"
    )


def read_rows(data: Path, name: str) -> list[dict]:
    with gzip.open(data / f"{name}.jsonl.gz", "rt", encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]


def unseen_prompts(data: Path) -> list[str]:
    """The quarter of the prompts that fitting/collect.py leaves out, less those of its rewrites."""
    rewritten = {row["prompt"] for row in read_rows(data, "rewrites")}
    rows = [row for row in read_rows(data, "prompts") if row["prompt"] not in rewritten]
    return [
        r["prompt"]
        for r in rows
        if zlib.crc32(r["id"].encode()) % 4 == 0 and len(r["prompt"]) < 400
    ]


@cache
def load(name: str) -> tuple:
    tokenizer = transformers.AutoTokenizer.from_pretrained(name, padding_side="left")
    tokenizer.pad_token = tokenizer.eos_token
    return open_model(name), tokenizer


def encode_prompts(tokenizer, prompts: list[str]):
    if not tokenizer.chat_template:
        return tokenizer(prompts, padding=True, return_tensors="pt")
    chats = [[{"role": "user", "content": prompt}] for prompt in prompts]
    return tokenizer.apply_chat_template(
        chats, add_generation_prompt=True, padding=True, return_tensors="pt"
    )
