"""How many tokens each test needs, and how it bears unseen models.

python benchmarks/power.py DATA CACHE
"""

import sys
from pathlib import Path

import numpy as np
from answers import RUNS, answers, prompts_of, watermark
from common import LARGE, SCHEMES, SMALL, heading, load, row
from readings import detector, remember_readings

from hfwm.detection.reader import Reading
from hfwm.detection.scorers import TESTS

LENGTHS = [20, 40, 60, 80, 100, 130, 160, 200, 250, 300]


def evidence(results) -> np.ndarray:
    return -np.array([result.log10_p for result in results])


def by_length(check, documents: list, prompts=None) -> np.ndarray:
    """[lengths, documents] -log10 p. A causal reader's view of a prefix is a prefix of its view."""
    reader = check._reader
    if reader:
        whole = reader.read(documents, prompts or [None] * len(documents))
        starts = np.cumsum([0, *map(len, documents)])

        def read_prefixes(prefixes: list, _) -> Reading:
            spans = zip(starts, prefixes, strict=False)
            return whole[np.concatenate([start + np.arange(len(ids)) for start, ids in spans])]

        reader.read = read_prefixes
    return np.array([evidence(check.detect_batch([ids[:n] for ids in documents])) for n in LENGTHS])


def tokens_needed(curves: np.ndarray) -> float:
    """Where the median -log10 p first reaches 6, by linear interpolation."""
    return np.interp(6, np.maximum.accumulate(np.median(curves, 1)), LENGTHS, right=np.nan)


def half_the_tokens(texts: list[str], prompts: list[str]) -> None:
    wm, tokenizer = watermark("main"), load(LARGE)[1]
    encoded = tokenizer(texts, add_special_tokens=False)["input_ids"]
    documents = [np.array(ids[: LENGTHS[-1]]) for ids in encoded if len(ids) >= LENGTHS[-1]]
    prompts = [p for p, ids in zip(prompts, encoded, strict=True) if len(ids) >= LENGTHS[-1]]
    title = f"Tokens for a median p of 1e-6, {len(documents)} answers of {LENGTHS[-1]} or more"
    heading(
        title,
        "Reader",
        "plain",
        "fitted",
        "entropy, bare",
        "entropy",
        "replay",
        "entropy / replay",
        "replay, prompted",
    )
    resamples = np.random.default_rng(0).integers(len(documents), size=(1000, len(documents)))
    plain, fitted = (
        by_length(detector(wm, LARGE, None, t), documents) for t in ("plain", "fitted")
    )
    for reader in (SMALL, LARGE):
        # As published, the reader sees the bare text. Ours first sees a generic chat turn.
        no_turn = [(tokenizer.bos_token_id,)] * len(documents)
        bare = by_length(detector(wm, LARGE, reader, "entropy"), documents, no_turn)
        entropy = by_length(detector(wm, LARGE, reader, "entropy"), documents)
        replay = by_length(detector(wm, LARGE, reader), documents)
        prompted = by_length(detector(wm, LARGE, reader), documents, prompts)
        needed = [tokens_needed(curves) for curves in (plain, fitted, bare, entropy, replay)]
        ratios = [tokens_needed(entropy[:, i]) / tokens_needed(replay[:, i]) for i in resamples]
        low, high = np.nanpercentile(ratios, [5, 95])
        ratio = f"{needed[3] / needed[4]:.2f} (90%: {low:.2f} to {high:.2f})"
        row(reader, *(f"{n:.0f}" for n in needed), ratio, f"{tokens_needed(prompted):.0f}")


def compare_tests(label: str, name: str, texts: list[str], reader: str) -> None:
    wm, writer = watermark(name), RUNS[name].writer
    results = {t: evidence(detector(wm, writer, reader, t).detect_batch(texts)) for t in wm.tests}
    cells = {t: f"{np.mean(own):.1f} ({np.mean(own >= 3):.0%})" for t, own in results.items()}
    tokens = np.mean([len(ids) for ids in load(writer)[1](texts)["input_ids"]])
    row(label, len(texts), f"{tokens:.0f}", *(cells.get(test, "") for test in TESTS))


def unseen(data: Path, cache: Path) -> None:
    columns = "Answers", "Mean tokens", *TESTS
    heading(
        "Mean -log10 p (and share flagged) in cases that the fit has not seen", "Case", *columns
    )
    for label, name, reader in [
        ("temperature 0.3", "cold", SMALL),
        ("temperature 1.2", "hot", SMALL),
        ("Spanish prompts", "spanish", SMALL),
        ("distilgpt2 writing, gpt2 reading", "distilgpt2", "openai-community/gpt2"),
        ("135M writing, 360M reading", "TextSeal", LARGE),
    ]:
        compare_tests(label, name, answers(name, data, cache), reader)
    heading("Every scheme, the 135M model writing and reading", "Scheme", *columns)
    for name in (kind.__name__ for kind in SCHEMES):
        compare_tests(name, name, answers(name, data, cache), SMALL)


def main(data: Path, cache: Path) -> None:
    remember_readings(cache)
    texts = answers("main", data, cache)
    half_the_tokens(texts, prompts_of("main", data))
    unseen(data, cache)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
