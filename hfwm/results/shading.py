"""What a view shows of a result's units: the text in colours, and the running evidence."""

from bisect import bisect, bisect_left
from collections.abc import Callable, Sequence
from functools import cache
from itertools import accumulate, pairwise
from operator import attrgetter
from typing import NamedTuple, Protocol

from hfwm.results.units import POOL, SHADE_NAMES, SHADE_Z_SCORES, Unit
from hfwm.views.chart import Chart, line_chart
from hfwm.views.painting import Look, Painted, Span, paint

# Each `Unit.reason` in words.
WHY_NOT_SCORED = {
    "context": "it only forms the context of those that follow",
    "repeat": "a repeat, which would count one PRF value twice",
    "skipped": "inside a span that is never marked",
    "certain": "the model had next to no choice here",
    "limit": "past the last token that the generating system marks",
    "boilerplate": "wording that unmarked texts have too",
    "first": "the first sentence only seeds the next",
    "same cluster": "it stays in the cluster of the one before",
}
# Of a longer text, a notebook shows only the start, and the start of each region.
EXCERPT_CHARACTERS, EXCERPT_UNITS, MOST_EXCERPTS = 24_000, 3000, 6
MOST_POINTS = 300
_START = attrgetter("start")


class Stretch(Protocol):
    """A part of a text, as a `Region` is."""

    @property
    def start(self) -> int: ...
    @property
    def end(self) -> int: ...


class ScoredText(Protocol):
    """What is shown here of a `Detection`, which says what each member means."""

    @property
    def text(self) -> str | list[str]: ...
    @property
    def unit(self) -> str: ...
    @property
    def units(self) -> list[Unit]: ...
    @property
    def regions(self) -> Sequence[Stretch]: ...


class ColouredText(NamedTuple):
    """A text or excerpts of it, with how many of its characters are shown."""

    excerpts: list[Painted]
    shown: int
    length: int


def shaded_text(result: ScoredText, *, reveal: bool, whole: bool) -> ColouredText:
    """The text in four shades of evidence, which are pooled unless they are revealed."""
    ranges = [f"from {low} to {high}" for low, high in pairwise(SHADE_Z_SCORES)]
    ranges = [f"under {SHADE_Z_SCORES[0]}", *ranges, f"over {SHADE_Z_SCORES[-1]}"]
    pooled = [
        Look(f"s{shade}", f"Evidence: {name} (z {z}, pooled over {POOL} {result.unit}s)")
        for shade, (name, z) in enumerate(zip(SHADE_NAMES, ranges, strict=True))
    ]

    def exact(unit: Unit) -> Look:
        figures = f"evidence {unit.evidence:.4g}, z = {unit.z_score:.2f}"
        shade = bisect(SHADE_Z_SCORES, unit.z_score)
        return Look(f"s{shade}", f"{figures}; z so far = {unit.running_z:.2f}")

    return coloured_text(result, exact if reveal else lambda unit: pooled[unit.shade], whole=whole)


def coloured_text(
    result: ScoredText, look_of: Callable[[Unit], Look], *, whole: bool
) -> ColouredText:
    """The text, with each unit that counts as `look_of` says. Unless `whole`, it may be cut."""
    units, text = result.units, result.text
    # Spans of ids are positions, each of which is spelled with a different number of characters.
    offsets: Sequence[int] = range(len(text) + 1)
    if not isinstance(text, str):
        offsets, text = [0, *accumulate(map(len, text))], "".join(text)
    edges = [edge for region in result.regions for edge in (region.start, region.end)]

    def span(unit: Unit, origin: int) -> Span:
        look = look_of(unit) if unit.reason is None else _unscored(unit.reason)
        if bisect(edges, unit.start) % 2:
            look = Look(f"{look.style} region", look.hover)
        return offsets[unit.start] - origin, offsets[unit.end] - origin, look

    if whole or len(text) <= EXCERPT_CHARACTERS:
        return ColouredText([paint(text, (span(unit, 0) for unit in units))], len(text), len(text))

    firsts = [0, *(bisect_left(units, r.start, key=_START) for r in result.regions)][:MOST_EXCERPTS]
    excerpts, shown = [], 0
    for first, following in pairwise([*firsts, len(units)]):
        if some := units[first : min(following, first + EXCERPT_UNITS // len(firsts))]:
            start = offsets[some[0].start]
            excerpt = text[start : min(offsets[some[-1].end], start + EXCERPT_CHARACTERS)]
            excerpts.append(paint(excerpt, (span(unit, start) for unit in some)))
            shown += len(excerpt)
    return ColouredText(excerpts, shown, len(text))


def evidence_curve(result: ScoredText, *, reveal: bool) -> Chart | None:
    """The z-score of the text so far, with the regions shaded. None if no unit counted."""
    counted = [unit for unit in result.units if unit.counted]
    if not counted:
        return None
    # One step of the curve is one unit's evidence, so only a revealed curve may take them singly.
    stride = 1 if reveal else POOL if result.unit == "sentence" else 4 * POOL
    stride *= 1 + len(counted) // (stride * MOST_POINTS)
    stops = [*range(stride, len(counted) - stride + 1, stride), len(counted)]
    points = [(0, 0.0), *((n, round(counted[n - 1].running_z, 2 if reveal else 1)) for n in stops)]
    bands = [
        (bisect_left(counted, r.start, key=_START), bisect_left(counted, r.end, key=_START))
        for r in result.regions
    ]
    return line_chart(
        {"z": points},
        x_label=f"{result.unit}s scored",
        y_label="Running evidence (z)",
        rules={"chance seldom passes 3": 3},
        bands=bands,
        y_reach=8,  # so that chance looks as small as it is
        height=110,
    )


def why_not_scored(reason: str) -> str:
    """A unit's reason in words. A user's scheme may give reasons that have none."""
    return f"Not scored: {WHY_NOT_SCORED.get(reason, reason)}"


@cache
def _unscored(reason: str) -> Look:
    return Look("unscored", why_not_scored(reason))
