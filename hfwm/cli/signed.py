"""The desk that `hfwm serve` and `hfwm detect --sign` share. Importing this loads torch."""

import json
import sys
from pathlib import Path

from typer import Exit

from hfwm.cli.streams import report, report_error
from hfwm.cli.watermarks import WatermarkFiles
from hfwm.detection.detector import Detector
from hfwm.errors import require
from hfwm.limits import MAX_FILE_BYTES
from hfwm.secrecy import read_file
from hfwm.serving.desk import Desk
from hfwm.signing.keys import DEFAULT_FILE, SigningKeys


def open_desk(
    watermarks: list[Path],
    signing_key: Path | None,
    tokenizer: str | None,
    reader: str | None,
    fpr: float,
    model: str | None = None,
) -> Desk:
    """Open the watermark files and the signing key, which is made if it is missing."""
    saved = WatermarkFiles(watermarks)
    if saved.need_tokenizer:
        tokenizer = tokenizer or model or reader
        require(tokenizer, "A watermark file names no tokenizer. Pass the model's: --tokenizer.")
    detector = Detector(saved.watermarks, tokenizer, model=reader, fpr=fpr)
    path = (signing_key or watermarks[0].parent / DEFAULT_FILE).expanduser()
    is_new, keys = not path.exists(), SigningKeys.open(path)
    if is_new:
        report(f"Wrote {path}, a new key for signing results. Keep it secret, and back it up.")
    return Desk(detector, keys)


def print_signed(desk: Desk, files: list[Path]) -> None:
    """Print a line of JSON for each file, or else for standard input."""
    has_failed = False
    for path in files or [Path("-")]:
        try:
            is_stdin, limit = path == Path("-"), MAX_FILE_BYTES + 1
            data = (
                sys.stdin.buffer.read(limit) if is_stdin else read_file(path, "a document", limit)
            )
            print(json.dumps({"file": str(path)} | desk.check_file(data, path.name).signed))
        except (OSError, ValueError) as error:
            report_error(error if isinstance(error, OSError) else ValueError(f"{path}: {error}"))
            has_failed = True
    if has_failed:
        raise Exit(2)
