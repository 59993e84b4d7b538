"""The lines that `hfwm detect` prints for people."""

import io
from collections import Counter
from dataclasses import dataclass
from functools import cache

from rich.console import Console

from hfwm.cli.streams import console
from hfwm.corpus.formats import Record, ResultFormat
from hfwm.corpus.output import BAD
from hfwm.corpus.tasks import DetectTask
from hfwm.results import terminal
from hfwm.results.detection import Detection
from hfwm.views.formats import format_p, printable


@dataclass(frozen=True, kw_only=True)
class VerdictTask(DetectTask):
    """Has the workers render each verdict, since only they hold the evidence that shades a text.

    Attributes:
        show: Whether to print the text too.
        color_system: Rich's name for the colours of the user's terminal, if it has any.
    """

    show: bool
    color_system: str | None

    def record(self, text: str, detection: Detection) -> Record:
        """Return the verdict, with the `lines` to print for it."""
        out, verdict = _capturing_console(self.color_system), terminal.verdict_line(detection)
        if detection.payload is not None:
            verdict += f", payload {detection.payload}"
        if len(self.watermark_names) > 1 and detection.is_watermarked:
            verdict += printable(f" by {self.watermark_names[detection.watermark_index]}")
        with out.capture() as lines:
            out.print(verdict)
            for region in detection.regions:
                words = text[region.start : region.start + 60].split()
                opening, p = printable(" ".join(words)), format_p(region.log10_p)
                p += "" if region.payload is None else f", payload {region.payload}"
                out.print(f"  characters {region.start} to {region.end}, p = {p}: {opening}...")
            if detection.caveat and detection.is_watermarked:
                out.print(f"  {detection.caveat}", style="dim")
            if self.show:
                out.print(terminal.coloured(text, detection), terminal.legend(), sep="\n")
        return {"verdict": detection.verdict, "lines": lines.get()}


class VerdictLines(ResultFormat):
    """Prints the results of a `VerdictTask`."""

    def encode(self, records: list[Record]) -> bytes:
        """Put each document's place before its verdict or its error."""
        return "".join(map(_lines, records)).encode()


def summarize(tally: Counter[str], fpr: float) -> str:
    """Count the verdicts, beside the false positives that are to be expected."""
    checked = tally.total() - tally[BAD]
    expected = f"{checked * fpr:,.0f}" if checked * fpr >= 10 else f"{checked * fpr:.2g}"
    return (
        f"checked {checked:,}: {tally['watermarked']:,} watermarked, against at most {expected} "
        f"expected by chance; {tally['not_detected']:,} not detected; "
        f"{tally['inconclusive']:,} inconclusive."
    )


def _lines(record: Record) -> str:
    place = str(record["file"])
    if record["row"] is not None:
        place += f", row {record['row']}"
    if record["id"] is not None:
        place += f" ({record['id']})"
    prefix = "" if place == "-" else _one_line(f"{place}: ")
    if record["error"]:
        return prefix + _one_line(f"error: {record['error']}") + "\n"
    return f"{prefix}{record['lines']}"


def _one_line(text: str) -> str:
    return printable(text).replace("\n", " ")


@cache
def _capturing_console(color_system: str | None) -> Console:
    return console(color_system, io.StringIO())
