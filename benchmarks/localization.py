"""Marked passages inside 8,000 tokens of human text, and what the search for them costs.

python benchmarks/localization.py DATA CACHE [--reader] [--cover]
"""

import random
import sys
from pathlib import Path

import numpy as np
from answers import RUNS, answers, watermark
from common import SMALL, heading, load, read_rows, row
from readings import detector, remember_readings

HUMAN_TOKENS = 8000
DOCUMENTS, DOCUMENTS_READ = 120, 12
NAMES = ("long SuffixCascade", "long TextSeal")


def build(seed: int, human: list[list[int]], marked: list[list[int]], count: int, length: int):
    """A text, and which of its characters are marked."""
    rng, tokenizer = random.Random(seed), load(SMALL)[1]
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


def passages(data: Path, cache: Path, reader: str | None) -> None:
    tokenizer, rows = load(SMALL)[1], read_rows(data, "human")
    prose = ("news", "encyclopedic", "narrative", "answer")
    human = [r["text"] + "\n\n" for r in rows if r["lang"] == "en" and r["domain"] in prose]
    human, n = tokenizer(human).input_ids, DOCUMENTS_READ if reader else DOCUMENTS
    columns = ("Distinct answers", "Flagged alone", "Texts", "Found", "Mean IoU", "IoU if found")
    heading("Localization at fpr 0.001", "Scheme", "Marked tokens", *columns)
    for count, length in ((1, 400), (5, 120)):
        for name in NAMES:
            marked = tokenizer(answers(name, data, cache)).input_ids
            check = detector(watermark(name), SMALL, reader)
            alone = check.detect_batch([ids[:length] for ids in marked if len(ids) >= length])
            outcomes = [
                (result.is_watermarked, overlap(result.regions, truth))
                for text, truth in (build(seed, human, marked, count, length) for seed in range(n))
                for result in [
                    check.locate(text, "cover" if "--cover" in sys.argv else "posterior")
                ]
            ]
            found, iou = np.mean(outcomes, 0)
            cells = len(alone), sum(map(bool, alone)), n, f"{found:.1%}", f"{iou:.2f}"
            row(RUNS[name].scheme, f"{count} × {length}", *cells, f"{iou / found:.2f}")


def whole_texts(data: Path, cache: Path, reader: str | None) -> None:
    heading("Digits of p that wholly marked answers lose", "Scheme", "Answers", "Mean", "Most")
    for name in NAMES:
        check, texts = detector(watermark(name), SMALL, reader), answers(name, data, cache)
        lost = [check.locate(text).log10_p - check.detect(text).log10_p for text in texts]
        row(RUNS[name].scheme, len(texts), f"{np.mean(lost):.2f}", f"{max(lost):.2f}")


if __name__ == "__main__":
    data, cache = map(Path, sys.argv[1:3])
    remember_readings(cache)
    for measure in (whole_texts, passages):
        measure(data, cache, SMALL if "--reader" in sys.argv else None)
