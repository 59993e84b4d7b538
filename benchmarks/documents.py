"""The evidence that an answer keeps in each form that people send.

    python benchmarks/documents.py WATERMARK FOLDER...

The first folder holds the originals, such as en.txt. Any other file named en.* is a form of that.
"""

import sys
from pathlib import Path

from common import heading, row

import hfwm


def main(watermark: Path, *folders: Path) -> None:
    detector = hfwm.Detector(hfwm.load(watermark))
    heading("Documents", "File", "Verdict", "−log₁₀ p", "Of the original's")
    for path in (path for folder in folders for path in sorted(folder.iterdir())):
        original = folders[0] / f"{path.name.partition('.')[0]}.txt"
        whole = detector.detect(original.read_text("utf-8")).log10_p
        try:
            result = detector.detect_file(path)
        except ValueError as error:
            row(path.name, f"refused: {error}", "", "")
        else:
            row(
                path.name, result.verdict, f"{-result.log10_p:.1f}", f"{result.log10_p / whole:.0%}"
            )


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
