"""The desk that `hfwm serve` and `hfwm detect --sign` share. Importing this loads torch."""

import json
import sys
from pathlib import Path

from hfwm.cli.streams import report, report_error
from hfwm.cli.watermarks import WatermarkFiles
from hfwm.corpus.reading import STDIN, read_texts
from hfwm.detection.detector import Detector
from hfwm.errors import require
from hfwm.limits import MAX_FILE_BYTES
from hfwm.secrecy import read_file
from hfwm.serving.desk import Desk
from hfwm.signing.keys import DEFAULT_FILE, SigningKeys


def check_options(sign: bool, has_others: bool) -> None:
    """A signed result states no prompt, test or row, so none may have a part in it."""
    require(sign, "--signing-key says what to sign with. Add --sign.")
    require(
        not has_others,
        "--sign checks each file whole, as hfwm serve does, and prints JSON. It goes only with "
        "--tokenizer, --model, --fpr, --boilerplate and --signing-key.",
    )


def open_desk(
    watermarks: list[Path],
    signing_key: Path | None,
    tokenizer: str | None,
    reader: str | None,
    fpr: float,
    boilerplate: list[Path] | None,
    model: str | None = None,
) -> Desk:
    """Open the watermark files and the signing key, which is made if it is missing."""
    saved = WatermarkFiles(watermarks)
    if saved.need_tokenizer:
        tokenizer = tokenizer or model or reader
        require(tokenizer, "A watermark file names no tokenizer. Pass the model's: --tokenizer.")
    unmarked = read_texts(boilerplate or [])
    detector = Detector(saved.watermarks, tokenizer, model=reader, fpr=fpr, boilerplate=unmarked)
    path = (signing_key or watermarks[0].parent / DEFAULT_FILE).expanduser()
    is_new, keys = not path.exists(), SigningKeys.open(path)
    if is_new:
        report(f"Wrote {path}, a new key for signing results. Keep it secret, and back it up.")
    return Desk(detector, keys)


def print_signed(desk: Desk, files: list[Path]) -> int:
    """Print a line of JSON for each file, and return the exit code."""
    code = 0
    for path in files:
        try:
            is_stdin, limit = path == STDIN, MAX_FILE_BYTES + 1
            data = (
                sys.stdin.buffer.read(limit) if is_stdin else read_file(path, "a document", limit)
            )
            print(json.dumps({"file": str(path)} | desk.check_file(data, path.name).signed))
        except (OSError, ValueError) as error:
            report_error(error if isinstance(error, OSError) else ValueError(f"{path}: {error}"))
            code = 2
    return code
