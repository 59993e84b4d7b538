"""The lines that `hfwm detect` prints for people."""

import io
from collections import Counter
from dataclasses import dataclass
from functools import cache

from rich.console import Console
from rich.text import Text

from hfwm.cli.streams import console
from hfwm.corpus.formats import Record, ResultFormat
from hfwm.corpus.output import BAD
from hfwm.corpus.tasks import DetectTask
from hfwm.results import terminal
from hfwm.results.detection import Detection, Region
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

    def record(self, detection: Detection) -> Record:
        """Return the verdict, with the `lines` to print for it."""
        out, verdict = _capturing_console(self.color_system), terminal.verdict_line(detection)
        text = str(detection.text)
        with out.capture() as lines:
            if not detection.matches:
                out.print(verdict)
            for match in detection.matches:
                if match is not detection.matches[0]:
                    figures = f"p = {format_p(match.log10_p)}; {match.scheme}"
                    verdict = Text(f"also watermarked ({figures}, key {match.key_fingerprint})")
                if match.payload is not None:
                    verdict += f", payload {match.payload}"
                if len(self.watermark_names) > 1:
                    verdict += printable(f" by {self.watermark_names[match.watermark_index]}")
                out.print(
                    verdict, *(_region_line(text, region) for region in match.regions), sep="\n"
                )
            if detection.caveat and detection.is_watermarked:
                out.print(f"  {detection.caveat}", style="dim")
            if self.show:
                out.print(terminal.coloured(text, detection), terminal.legend(), sep="\n")
        return {"verdict": detection.verdict, "log10_p": detection.log10_p, "lines": lines.get()}


class VerdictLines(ResultFormat):
    """Prints the results of a `VerdictTask`."""

    def encode(self, records: list[Record]) -> bytes:
        """Put each document's place before its verdict or its error."""
        return "".join(map(_lines, records)).encode()


def summarize(tally: Counter[str], fpr: float, n_withdrawn: int) -> str:
    """Count the verdicts, beside the false positives that are to be expected."""
    checked = tally.total() - tally[BAD]
    expected = f"{checked * fpr:,.0f}" if checked * fpr >= 10 else f"{checked * fpr:.2g}"
    return (
        f"checked {checked:,}: {tally['watermarked']:,} watermarked, against at most {expected} "
        f"expected by chance; {tally['not_detected']:,} not detected; "
        f"{tally['inconclusive']:,} inconclusive."
    ) + (
        f" {n_withdrawn:,} of the unflagged scored high only on wording that other rows share."
        if n_withdrawn
        else ""
    )


def _region_line(text: str, region: Region) -> str:
    opening = printable(" ".join(text[region.start : region.start + 60].split()))
    p = format_p(region.log10_p) + ("" if region.payload is None else f", payload {region.payload}")
    return f"  characters {region.start} to {region.end}, p = {p}: {opening}..."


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
