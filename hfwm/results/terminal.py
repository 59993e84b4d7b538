"""A `Detection` in a terminal."""

from rich.text import Text

from hfwm.results.detection import Detection
from hfwm.results.explanation import DOUBTS
from hfwm.results.units import SHADE_NAMES
from hfwm.views.formats import count, format_p, printable

# Blues of rising strength, which need no telling red from green.
SHADES = ("", "black on color(195)", "black on color(117)", "bold white on color(26)")


def verdict_line(result: Detection) -> Text:
    """The verdict, with its p-value and what it rests on."""
    figures = f"p = {format_p(result.log10_p)}, {count(result.n_scored, result.unit)} scored"
    if result.is_watermarked:
        match = f"{result.scheme}, key {result.key_fingerprint}"
        return Text.assemble(("watermarked", "bold blue"), f" ({figures}; {match})")
    if result.verdict == "inconclusive":
        why = DOUBTS[result.doubt or "too_short"][0]
        return Text.assemble(("inconclusive", "bold yellow"), f" ({figures}: {why})")
    return Text.assemble(("not detected", "bold"), f" ({figures})")


def coloured(text: str, result: Detection) -> Text:
    """The text, shaded by evidence, with the tokens that did not count dimmed."""
    view = Text(printable(text))
    for unit in result.units:
        view.stylize(SHADES[unit.shade] if unit.counted else "dim", unit.start, unit.end)
    return view


def legend() -> Text:
    """What the shades of `coloured` mean."""
    shades = (Text(f" {label} ", style) for label, style in zip(SHADE_NAMES, SHADES, strict=True))
    return Text.assemble("Evidence:", *shades, (" not scored", "dim"))
