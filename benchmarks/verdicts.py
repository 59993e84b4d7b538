"""How often "not detected" is said: of marked answers, where it misleads, and of human text.

python benchmarks/verdicts.py DATA CACHE
"""

import sys
from collections import Counter, defaultdict
from pathlib import Path

from answers import COLD, TEMPERATURES, answers, watermark
from common import KEY, SMALL, heading, load, read_rows, row
from readings import detector, remember_readings

import hfwm

TOKENS, TEXTS = 300, 200
# A reader is slow, so it gets only the first of these.
ANSWERS_READ, TEXTS_READ = 24, 8
PROSE = ("news", "encyclopedic", "narrative", "answer", "legal")


def counts(results: list[hfwm.Detection]) -> list[object]:
    verdicts = Counter(result.verdict for result in results)
    return [len(results), *(verdicts[v] for v in ("watermarked", "inconclusive", "not_detected"))]


def human_texts(data: Path) -> dict[str, list[str]]:
    """Texts of 300 tokens, by kind. The rule's constants were chosen on the other half."""
    tokenizer, kinds = load(SMALL)[1], defaultdict(list)
    for r in read_rows(data, "human")[1::2]:
        texts = kinds[r["domain"] if r["lang"] == "en" else "other languages"]
        if len(texts) < TEXTS and len(ids := tokenizer.encode(r["text"][:2500])) >= TOKENS:
            texts.append(tokenizer.decode(ids[:TOKENS]))
    return kinds


def main(data: Path, cache: Path) -> None:
    remember_readings(cache)
    columns = ("Reader", "Texts", "Watermarked", "Inconclusive", "Not detected")
    heading("Marked answers of up to 300 tokens", "Scheme and temperature", *columns)
    runs = [*(f"TextSeal at {t}" for t in TEMPERATURES), *(f"SuffixCascade at {t}" for t in COLD)]
    for name in runs:
        texts = answers(name, data, cache)
        row(name, "none", *counts(detector(watermark(name), SMALL).detect_batch(texts)))
    for name in runs[-len(COLD) :]:
        texts = answers(name, data, cache)[:ANSWERS_READ]
        row(name, "135M", *counts(detector(watermark(name), SMALL, SMALL).detect_batch(texts)))

    heading("Human texts of 300 tokens", "Kind", "Scheme", *columns)
    kinds = human_texts(data)
    for wm in (hfwm.SuffixCascade(KEY), hfwm.TextSeal(KEY)):
        for kind, texts in sorted(kinds.items()):
            row(kind, wm.title, "none", *counts(detector(wm, SMALL).detect_batch(texts)))
        prose = [text for kind in PROSE for text in kinds[kind][:TEXTS_READ]]
        row("prose", wm.title, "135M", *counts(detector(wm, SMALL, SMALL).detect_batch(prose)))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
