"""What the second pass of `hfwm detect` withdraws, what it leaves flagged, and what it costs.

    python benchmarks/form_letters.py DATA CACHE LETTERS WATERMARK

LETTERS are unmarked texts from one template, and WATERMARK has a key that is unlucky for them under
the plain test. For the default test, the unluckiest of 300 keys is taken.
"""

import json
import os
import subprocess
import sys
import tempfile
from itertools import islice
from pathlib import Path

from answers import answers, watermark
from common import KEY, SMALL, heading, load, read_rows, row

import hfwm
from hfwm.corpus import read_texts

PLAIN = ("--test", "plain", "--no-locate")


def detect(texts: list[str], file: Path, *options: str) -> tuple[list[bool], str]:
    """Each text's flag, and the run's processor time."""
    with tempfile.TemporaryDirectory() as folder:
        given, found = Path(folder, "in.jsonl"), Path(folder, "out.jsonl")
        given.write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
        command = [sys.executable, "-m", "hfwm", "detect", given, "-o", found, "--workers", "1"]
        command += ["-w", file, *options]
        with subprocess.Popen(command) as process:
            usage = os.wait4(process.pid, 0)[2]
        with found.open() as lines:
            flags = [json.loads(line)["is_watermarked"] for line in lines]
    return flags, f"{usage.ru_utime + usage.ru_stime:.0f} s"


def unluckiest(texts: list[str]) -> hfwm.Watermark:
    def total(wm: hfwm.Watermark) -> float:
        return sum(r.log10_p for r in hfwm.Detector(wm, load(SMALL)[1]).detect_batch(texts))

    return min((hfwm.SuffixCascade(KEY + n) for n in range(300)), key=total)


def main(data: Path, cache: Path, letters_file: Path, unlucky: Path) -> None:
    letters, name = list(read_texts(letters_file)), "TextSeal at 1.0"
    watermark(name).save(ours := cache / "watermark.json", SMALL, overwrite=True)
    detector = hfwm.Detector(watermark(name), SMALL)
    ranked = sorted(answers(name, data, cache), key=lambda text: detector.detect(text).log10_p)
    marked = ranked[len(ranked) // 2]
    unluckiest(letters[:20]).save(worst := cache / "worst.json", SMALL, overwrite=True)
    opening, _, closing = letters[0].rpartition("\n\n")
    texts = [r["text"] for r in read_rows(data, "human")]
    pieces = (t[at : at + 200] for at in range(0, 20_000, 70) for t in texts if len(t) > at + 200)
    human = list(islice(pieces, 100_000))
    special = [*[marked] * 100, f"{opening}\n\n{marked[:600]}\n\n{closing}"]
    # Each run: its unmarked rows, its marked ones, its watermark and options.
    runs = {
        "Letters, plain test, --independent": (letters, [], unlucky, *PLAIN, "--independent"),
        "Letters, plain test": (letters, [], unlucky, *PLAIN),
        "Letters, worst key, --independent": (letters, [], worst, "--independent"),
        "Letters, worst key": (letters, [], worst),
        "Letters, 100 copies, one inside the template": (letters, special, ours),
        "A tenth of the human rows": (human[:10_000], [marked], ours),
        "Human rows, and an excerpt of the marked one": ([*human, marked[:60]], [marked], ours),
    }
    heading("Form letters", "Run", "Other rows flagged", "Marked rows flagged", "Time")
    for title, (others, wanted, file, *options) in runs.items():
        flags, cost = detect(others + wanted, file, *options)
        n = len(others)
        row(title, f"{sum(flags[:n])} of {n:,}", f"{sum(flags[n:])} of {len(wanted)}", cost)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
