"""`hfwm detect`"""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Literal

from rich.text import Text
from typer import Argument, Exit, Option

import hfwm
from hfwm.cli.streams import STDIN, complain, console, read_text
from hfwm.limits import MAX_LENGTH, TOO_LONG
from hfwm.results import terminal
from hfwm.results.detection import Detection

BATCH_CHARACTERS = 500_000


def detect(
    watermarks: Annotated[
        list[Path], Option("--watermark", "-w", help="A watermark file. Repeat it to try several.")
    ],
    files: Annotated[
        list[Path] | None, Argument(help="UTF-8 text files, one document each. Default: stdin.")
    ] = None,
    tokenizer: Annotated[
        str | None, Option(help="The writer's tokenizer, if the watermark file names none.")
    ] = None,
    model: Annotated[
        str | None, Option(help="Read with this model, which needs far fewer tokens.")
    ] = None,
    locate: Annotated[bool, Option("--locate", help="Find marked passages.")] = False,
    method: Annotated[Literal["posterior", "cover"], Option(help="How to locate.")] = "posterior",
    test: Annotated[
        Literal["plain", "entropy", "replay"] | None, Option(help="Default: the strongest.")
    ] = None,
    fpr: Annotated[float, Option(help="The false-positive rate to accept.")] = 1e-3,
    as_json: Annotated[bool, Option("--json", help="One JSON line for each document.")] = False,
    show: Annotated[bool, Option("--show", help="Print the text, shaded by evidence.")] = False,
) -> None:
    """Check texts for a watermark. Exits with 0 whatever the verdict, and with 2 on an error."""
    if not files and sys.stdin.isatty():
        raise ValueError("Name the files to check, or pipe text in.")
    marks = [hfwm.load(path) for path in watermarks]
    if not (tokenizer or model or all(wm.pin and wm.pin.name for wm in marks)):
        raise ValueError("The watermark file names no tokenizer. Pass the writer's: --tokenizer.")
    detector = hfwm.Detector(marks, tokenizer, model=model, fpr=fpr, test=test)
    failed: list[Path] = []
    for batch in _batches(files or [STDIN], failed):
        texts = [text for _, text in batch]
        if locate:
            results = [detector.locate(text, method) for text in texts]
        else:
            results = detector.detect_batch(texts)
        for (path, text), result in zip(batch, results, strict=True):
            matched = str(watermarks[result.watermark_index])
            if as_json:
                print(json.dumps({"file": str(path), "watermark": matched, **result.to_dict()}))
            else:
                _report(path, text, result, matched if len(marks) > 1 else None, show)
    if failed:
        raise Exit(2)


def _batches(files: list[Path], failed: list[Path]) -> Iterator[list[tuple[Path, str]]]:
    """A file that cannot be read is reported and added to `failed`, and the rest go on."""
    batch, size = [], 0
    for path in files:
        try:
            text = read_text(path)
            if len(text) > MAX_LENGTH:
                raise ValueError(TOO_LONG)
        except (OSError, ValueError) as error:
            complain(error, about=path)
            failed.append(path)
            continue
        batch.append((path, text))
        if (size := size + len(text)) >= BATCH_CHARACTERS:
            yield batch
            batch, size = [], 0
    yield batch


def _report(path: Path, text: str, result: Detection, matched: str | None, show: bool) -> None:
    out = console()
    name = "" if path == STDIN else terminal.printable(f"{path}: ").replace("\n", " ")
    match = terminal.printable(f" by {matched}") if matched and result.is_watermarked else ""
    out.print(Text.assemble(name, terminal.verdict_line(result), match))
    for region in result.regions:
        opening = terminal.printable(" ".join(text[region.start : region.start + 60].split()))
        p = terminal.format_p(region.log10_p)
        out.print(f"  characters {region.start} to {region.end}, p = {p}: {opening}...")
    if result.caveat and result.is_watermarked:
        out.print(f"  {result.caveat}", style="dim")
    if show:
        out.print(terminal.coloured(text, result), terminal.legend(), sep="\n")
