"""The lines that `hfwm detect` prints for people."""

import io
from collections import Counter
from dataclasses import dataclass
from functools import cache

from rich.console import Console

from hfwm.cli.streams import console
from hfwm.corpus.detect_job import Detect
from hfwm.corpus.formats import JsonLines, Record
from hfwm.corpus.output import BAD
from hfwm.corpus.rows import Row, place
from hfwm.results import terminal
from hfwm.results.detection import Detection


@dataclass(frozen=True, kw_only=True)
class Describe(Detect):
    """The workers draw the lines, since only they hold the evidence that `show` needs."""

    show: bool
    colours: str | None

    def record(self, row: Row, result: Detection) -> Record:
        out, text = _console(self.colours), row.texts[0]
        several = len(self.names) > 1 and result.is_watermarked
        match = terminal.printable(f" by {self.names[result.watermark_index]}") if several else ""
        with out.capture() as lines:
            out.print(terminal.verdict_line(result) + match)
            for region in result.regions:
                words = text[region.start : region.start + 60].split()
                opening, p = terminal.printable(" ".join(words)), terminal.format_p(region.log10_p)
                out.print(f"  characters {region.start} to {region.end}, p = {p}: {opening}...")
            if result.caveat and result.is_watermarked:
                out.print(f"  {result.caveat}", style="dim")
            if self.show:
                out.print(terminal.coloured(text, result), terminal.legend(), sep="\n")
        return {"verdict": result.verdict, "lines": lines.get()}


class Lines(JsonLines):
    def encode(self, records: list[Record]) -> bytes:
        return "".join(map(_lines, records)).encode()


def summary(tally: Counter[str], fpr: float) -> str:
    checked = tally.total() - tally[BAD]
    expected = f"{checked * fpr:,.0f}" if checked * fpr >= 10 else f"{checked * fpr:.2g}"
    return (
        f"checked {checked:,}: {tally['watermarked']:,} watermarked, against at most {expected} "
        f"expected by chance; {tally['not_detected']:,} not detected; "
        f"{tally['inconclusive']:,} inconclusive."
    )


def _lines(record: Record) -> str:
    name = place(record["file"], record["row"])
    if record["id"] is not None:
        name += f" ({record['id']})"
    name = "" if name == "-" else _one_line(f"{name}: ")
    return name + (record.get("lines") or _one_line(f"error: {record['error']}") + "\n")


def _one_line(text: str) -> str:
    return terminal.printable(text).replace("\n", " ")


@cache
def _console(colours: str | None) -> Console:
    return console(file=io.StringIO(), color_system=colours, force_terminal=bool(colours))
