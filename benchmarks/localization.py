"""Marked passages inside 8,000 tokens of human text.

python benchmarks/localization.py DATA CACHE
"""

import random
import sys
from pathlib import Path

import numpy as np
from answers import answers, watermark
from common import LARGE, SMALL, heading, load, read_rows, row
from readings import detector, remember_readings

HUMAN_TOKENS = 8000
DOCUMENTS, DOCUMENTS_READ = 200, 12


def build(seed: int, human: list[list[int]], marked: list[list[int]], count: int, length: int):
    """A text, and which of its characters are marked."""
    rng, tokenizer = random.Random(seed), load(LARGE)[1]
    background = [token for ids in rng.sample(human, 40) for token in ids][:HUMAN_TOKENS]
    long_enough = [ids[:length] for ids in marked if len(ids) >= length]
    passages = [long_enough[(seed * count + n) % len(long_enough)] for n in range(count)]
    cuts = [0, *sorted(rng.sample(range(HUMAN_TOKENS), count)), HUMAN_TOKENS]
    text, truth = "", []
    for start, stop, passage in zip(cuts, cuts[1:], [*passages, []], strict=False):
        for ids, is_marked in ((background[start:stop], False), (passage, True)):
            part = tokenizer.decode(ids) + "\n\n"
            text, truth = text + part, truth + [is_marked] * len(part)
    return text, np.array(truth)


def overlap(regions, truth: np.ndarray) -> float:
    found = np.zeros_like(truth)
    for region in regions:
        found[region.start : region.end] = True
    return (found & truth).sum() / (found | truth).sum()


def main(data: Path, cache: Path) -> None:
    remember_readings(cache)
    tokenizer, rows = load(LARGE)[1], read_rows(data, "human")
    prose = ("news", "encyclopedic", "narrative", "answer")
    human = [r["text"] + "\n\n" for r in rows if r["lang"] == "en" and r["domain"] in prose]
    human, marked = (
        tokenizer(texts)["input_ids"] for texts in (human, answers("main", data, cache))
    )
    columns = (f"{what}, {m}" for what in ("Found", "Mean IoU") for m in ("posterior", "cover"))
    heading("Localization at fpr 0.001", "Marked tokens", "Reader", "Texts", *columns)
    for count, length in ((1, 400), (5, 120)):
        for reader, n in ((None, DOCUMENTS), (SMALL, DOCUMENTS_READ)):
            check = detector(watermark("main"), LARGE, reader)
            outcomes = [
                [(result.is_watermarked, overlap(result.regions, truth)) for result in results]
                for text, truth in (build(seed, human, marked, count, length) for seed in range(n))
                for results in [[check.locate(text, method) for method in ("posterior", "cover")]]
            ]
            found, iou = np.mean(outcomes, 0).T
            cells = [f"{share:.0%}" for share in found] + [f"{value:.2f}" for value in iou]
            row(f"{count} × {length}", reader or "none", n, *cells)
    print(f"\n{sum(len(ids) >= 400 for ids in marked)} distinct answers reach 400 tokens.")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
