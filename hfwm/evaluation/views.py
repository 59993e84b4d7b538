"""A report as tables of text, and those in a terminal and in HTML."""

import shutil
from io import StringIO
from typing import TYPE_CHECKING, NamedTuple

import rich.table
from rich import box
from rich.console import Console
from rich.text import Text

from hfwm.evaluation.estimates import Estimate
from hfwm.results.chart import line_chart
from hfwm.results.page import escape, table
from hfwm.results.terminal import printable

if TYPE_CHECKING:
    from hfwm.evaluation.report import Report


class Table(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[str]]
    note: str


def summary(report: "Report") -> str:
    given = report.settings
    sampling = ", ".join(f"{name}={value}" for name, value in given["sampling"].items())
    return (
        f"{given['model']}: {given['prompts']} prompts x {given['samples']} answers, {sampling}. "
        f"Flagged at p <= {given['fpr']:g}, with {given['reader'] or 'no model'} reading. "
        "Brackets hold 95% intervals."
    )


def tables(report: "Report") -> list[Table]:
    marked, given = report.arms[1:], report.settings
    lengths, edits = marked[0].detected_by_length, report.left_intact
    detection = Table(
        "Detected",
        [*(f"{length} tokens" for length in lengths), "Whole answers", "Mean -log10 p"],
        [
            [
                arm.name,
                *map(percent, arm.detected_by_length.values()),
                percent(arm.detected),
                number(arm.evidence, 1),
            ]
            for arm in marked
        ],
        "Each length counts the answers that reach it, cut there. A dash means that none did.",
    )
    after_edits = Table(
        "Detected after edits",
        list(edits),
        [[arm.name, *map(percent, arm.detected_after.values())] for arm in marked],
        "Three-word runs left intact: "
        + ", ".join(f"{name} {share:.0%}" for name, share in edits.items())
        + ("." if given["human_texts"] else ". Dilution needs human texts.")
        + ("" if given["rewriter"] else " Rewording needs a rewriter."),
    )
    false_positives = Table(
        "False positives",
        ["Unmarked answers", f"{given['human_texts']:,} human texts"],
        [
            [arm.name, percent(arm.false_positives_unmarked), percent(arm.false_positives_human, 2)]
            for arm in marked
        ],
        f"Under each watermark's own key. Over random keys the rate is {given['fpr']:g} at most.",
    )
    cost = Table(
        "Cost",
        ["Perplexity", "Diversity", "Loops", "Tokens", "Tokens/s"],
        [
            [
                arm.name,
                number(arm.perplexity, 2),
                number(arm.diversity, 2),
                percent(arm.loop_rate),
                number(arm.tokens, 0),
                f"{arm.tokens_per_second:,.0f}",
            ]
            for arm in report.arms
        ],
        f"Perplexity is under {given['judge']}. Diversity is 0 if a prompt's answers are copies.",
    )
    return [detection, after_edits, false_positives, cost]


def number(estimate: Estimate | None, digits: int, scale: int = 1, unit: str = "") -> str:
    if estimate is None:
        return "-"
    value = f"{scale * estimate.value:.{digits}f}{unit}"
    if estimate.low is None or estimate.high is None:
        return value
    return f"{value} ({scale * estimate.low:.{digits}f}-{scale * estimate.high:.{digits}f})"


def percent(estimate: Estimate | None, digits: int = 0) -> str:
    """With more digits where it would else round to none or to all."""
    if estimate and 0 < estimate.value < 1:
        while round(100 * estimate.value, digits) in (0, 100):
            digits += 1
    return number(estimate, digits, 100, "%")


def text(report: "Report") -> str:
    """Markdown tables in ASCII, so that any terminal or log can take them."""
    out, width = StringIO(), shutil.get_terminal_size((140, 24)).columns
    console = Console(file=out, width=width, color_system=None, force_jupyter=False)
    console.print(Text(printable(summary(report))))
    for title, header, rows, note in tables(report):
        grid = rich.table.Table(box=box.MARKDOWN)
        for name in (title, *header):
            grid.add_column(Text(printable(name)), overflow="fold")
        for row in rows:
            grid.add_row(*(Text(printable(cell)) for cell in row))
        console.print(grid, Text(printable(note)))
    return "\n".join(line.rstrip() for line in out.getvalue().splitlines())


def html(report: "Report") -> str:
    by_length = {
        arm.name: [(n, 100 * found.value) for n, found in arm.detected_by_length.items() if found]
        for arm in report.arms[1:]
    }
    trade_off = {
        arm.name: [
            (x, arm.evidence.value if arm.evidence else 0)
            for x in (arm.perplexity.low, arm.perplexity.value, arm.perplexity.high)
            if x is not None
        ]
        for arm in [*report.arms[1:], report.arms[0]]  # in this order each keeps its colour
        if arm.perplexity
    }
    charts = {
        "Detected": line_chart(by_length, x_label="Tokens", y_label="Detected, %", height=280),
        "Cost": line_chart(
            trade_off, x_label="Perplexity, with its interval", y_label="Mean −log₁₀ p", height=280
        ),
    }
    parts = [f"<h1>Watermarks compared</h1><p>{escape(summary(report))}</p>"]
    for title, header, rows, note in tables(report):
        parts += [
            f"<h2>{title}</h2>",
            table(map(escape, ["", *header]), (map(escape, row) for row in rows)),
            f'<p class="note">{escape(note)}</p>',
            charts.get(title, ""),
        ]
    return "".join(parts)
