"""How fast `hfwm detect` works through a corpus, beside the tokenizer, and in how much memory.

python benchmarks/corpus_speed.py DATA [speed|scale|start]
"""

import csv
import json
import subprocess
import sys
import tempfile
import time
from contextlib import chdir, suppress
from functools import partial
from pathlib import Path

import psutil
import pyarrow as pa
from common import KEY, SMALL, describe_machine, heading, median_seconds, read_rows, row
from pyarrow import parquet
from transformers import AutoTokenizer

import hfwm

DETECT = [sys.executable, "-m", "hfwm", "detect", "-w", "wm.json"]
OPENING = f"import torch, transformers; t = transformers.AutoTokenizer.from_pretrained({SMALL!r})"
# The command, timed from inside once it has its detector, which leaves out the start-up.
TIMED = """
import time
from hfwm.cli import corpora, main
def run(*arguments, run=corpora.work_through, **options):
    arguments[0].load()
    start = time.perf_counter()
    tally = run(*arguments, **options)
    open("seconds", "w").write(str(time.perf_counter() - start))
    return tally
corpora.work_through = run
main()
"""


def save(name: str, texts: list[str], copies: int = 1) -> None:
    rows = [{"id": n, "text": text} for n, text in enumerate(texts * copies)]
    if name.endswith(".parquet"):
        parquet.write_table(pa.Table.from_pylist(rows), name, use_dictionary=False)
        return
    with Path(name).open("w", encoding="utf-8", newline="") as file:
        if name.endswith(".csv"):
            csv.writer(file).writerows([("id", "text"), *(r.values() for r in rows)])
        else:
            file.writelines(json.dumps(r) + "\n" for r in rows)


def detect(source: str, output: str) -> tuple[float, float]:
    """Seconds after start-up, and the peak MB of all processes, with shared pages counted once."""
    words = [sys.executable, "-c", TIMED, *DETECT[3:], source, "-o", output, "--overwrite"]
    process, peak = psutil.Popen(words, stderr=subprocess.DEVNULL), 0
    while process.poll() is None:
        with suppress(psutil.Error):
            peak = max(peak, sum(p.memory_full_info().pss for p in [process, *process.children()]))
        time.sleep(0.5)
    assert process.returncode == 0
    return float(Path("seconds").read_text()), peak / 1e6


def speed(texts: list[str], tokenizer) -> None:
    heading("Tokens a second", "Rows", "Files", "hfwm", "`tokenizer(texts)`", "Its backend")
    short = [text[at : at + 200] for text in texts for at in range(0, len(text), 200)]
    for rows in (texts * 2, short):
        batches = [rows[at : at + 1000] for at in range(0, len(rows), 1000)]
        call = partial(tokenizer, add_special_tokens=False, return_attention_mask=False)
        bare = partial(tokenizer.backend_tokenizer.encode_batch_fast, add_special_tokens=False)
        arms = {
            "call": lambda b=batches, f=call: [len(f(batch)) for batch in b],
            "bare": lambda b=batches, f=bare: sum(len(e.ids) for batch in b for e in f(batch)),
        }
        tokens, peers = arms["bare"](), median_seconds(arms, 1).values()
        for suffix in ("jsonl", "csv", "parquet"):
            save(f"in.{suffix}", rows)
            seconds, _ = detect(f"in.{suffix}", f"out.{suffix}")
            ratios = (f"{tokens / peer:,.0f} ({peer / seconds:.2f}×)" for peer in peers)
            label = f"{len(rows):,} of {tokens / len(rows):.0f} tokens"
            row(label, suffix, f"{tokens / seconds:,.0f}", *ratios)


def scale(texts: list[str], tokenizer) -> None:
    heading("Ten times the corpus", "Files", "Rows", "Input, MB", "s", "Peak MB")
    for suffix in ("jsonl", "parquet"):
        for copies in (1, 10):
            save(name := f"in.{suffix}", texts, copies)
            seconds, peak = detect(name, f"out.{suffix}")
            size = Path(name).stat().st_size / 1e6
            row(suffix, f"{len(texts) * copies:,}", f"{size:.0f}", f"{seconds:.1f}", f"{peak:.0f}")


def start(texts: list[str], tokenizer) -> None:
    heading("Whole commands", "Command", "s")
    Path("folder").mkdir()
    for n, text in enumerate(texts):
        Path("folder", f"{n}.txt").write_text(text, encoding="utf-8")
    commands = {
        "`hfwm --help`": [*DETECT[:3], "--help"],
        "importing torch and loading the tokenizer": [sys.executable, "-c", OPENING],
        "`hfwm detect`, one file": [*DETECT, "folder/0.txt"],
        f"`hfwm detect`, a folder of {len(texts):,} files": [*DETECT, "folder"],
    }
    run = partial(subprocess.run, check=True, capture_output=True)
    arms = {name: partial(run, words) for name, words in commands.items()}
    for name, seconds in median_seconds(arms, 2).items():
        row(name, f"{seconds:.2f}")


def main(data: str, *parts: str) -> None:
    describe_machine()
    texts = [document["text"] for document in read_rows(Path(data), "human")]
    tokenizer = AutoTokenizer.from_pretrained(SMALL)
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        hfwm.TextSeal(KEY).save("wm.json", tokenizer)
        for part in (speed, scale, start):
            if not parts or part.__name__ in parts:
                part(texts, tokenizer)


if __name__ == "__main__":
    main(*sys.argv[1:])
