"""A `Detection` as HTML."""

from bisect import bisect, bisect_left
from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise

from hfwm.results.chart import line_chart
from hfwm.results.detection import Detection
from hfwm.results.page import escape
from hfwm.results.painting import Mark, legend, paint
from hfwm.results.terminal import format_p
from hfwm.results.units import POOL, SHADE_NAMES, SHADE_Z_SCORES, Unit

WHY_NOT = {
    "context": "it only forms the context of those that follow",
    "repeat": "a repeat, which would count one keyed number twice",
    "skipped": "inside a span that is never marked",
    "certain": "the model had next to no choice here",
    "limit": "past the last token that the generating system marks",
    "first": "the first sentence only seeds the next",
    "same cluster": "it stays in the cluster of the one before",
}
_RANGES = (
    f"under {SHADE_Z_SCORES[0]}",
    *(f"from {low} to {high}" for low, high in pairwise(SHADE_Z_SCORES)),
    f"over {SHADE_Z_SCORES[-1]}",
)
# A notebook shows this many units: from the start, and from the start of each region.
EXCERPT, MOST_EXCERPTS = 3000, 6
MOST_POINTS = 300


def detection_html(result: Detection, reveal: bool, whole: bool) -> str:
    if not result.has_units:
        return verdict(result) + regions(result)
    labels = {f"s{shade}": name for shade, name in enumerate(SHADE_NAMES)} | {
        "unscored": "not scored"
    }
    labels = {"": "Evidence:", **labels, **({"region": "located"} if result.regions else {})}

    def look(unit: Unit) -> tuple[str, str]:
        if reveal:
            figures = f"evidence {unit.evidence:.4g}, z = {unit.z_score:.2f}"
            shade = bisect(SHADE_Z_SCORES, unit.z_score)
            return f"s{shade}", f"{figures}; z so far = {unit.running_z:.2f}"
        pool = f"z {_RANGES[unit.shade]}, pooled over {POOL} {result.unit}s"
        return f"s{unit.shade}", f"Evidence: {SHADE_NAMES[unit.shade]} ({pool})"

    body = coloured(result, look, whole) + legend(labels) + regions(result)
    return verdict(result) + body + curve(result, reveal)


def verdict(result: Detection) -> str:
    mark = f"the {result.scheme} mark of key {result.key_fingerprint}"
    sign = "No sign" if result.p_value > 0.05 else "Too weak a sign"
    odds = f"scores this high {_odds(result.log10_p)}"
    words = {
        "watermarked": f"This text carries {mark}. Text written without the key {odds}.",
        "not_detected": f"{sign} of {mark}. That does not mean that a person wrote the text.",
        "inconclusive": f"Too little text to tell whether it carries {mark}.",
    }
    if result.test == "radioactivity":
        words = {
            "watermarked": f"This model has learned {mark}. A model that never saw it {odds}.",
            "not_detected": f"{sign} that this model has learned {mark}.",
            "inconclusive": f"Too little text to tell whether this model has learned {mark}.",
        }
    figures = (
        f"p = {format_p(result.log10_p)} · z = {result.z_score:.1f} · "
        f"{result.n_scored:,} {result.unit}s scored · {result.test} test · "
        f"flagged at p ≤ {result.fpr:g}"
    )
    caveat = f'<p class="note">{escape(result.caveat)}</p>' if result.caveat else ""
    return (
        f'<div class="verdict {result.verdict}"><b>{verdict_name(result)}</b>'
        f'<p>{escape(words[result.verdict])}</p><p class="note">{figures}</p>{caveat}</div>'
    )


def verdict_name(result: Detection) -> str:
    return result.verdict.replace("_", " ").capitalize()


def _odds(log10_p: float) -> str:
    if log10_p > -9:
        return f"about once in {float(f'{10**-log10_p:.2g}'):,.0f} times"
    return "less than once in a billion times"


def coloured(result: Detection, look: Callable[[Unit], tuple[str, str]], whole: bool = True) -> str:
    """The text, with the style and hover text that `look` gives each unit that counts."""
    units, text = result.units, result.text
    # Spans of ids are positions, each of which is spelled with its own number of characters.
    offsets: Sequence[int] = range(len(text) + 1)
    if not isinstance(text, str):
        offsets, text = [0, *accumulate(map(len, text))], "".join(text)
    edges = [edge for region in result.regions for edge in (region.start, region.end)]

    def mark(unit: Unit, origin: int) -> Mark:
        reason = WHY_NOT.get(unit.reason or "", unit.reason)
        style, hover = look(unit) if unit.counted else ("unscored", f"Not scored: {reason}")
        style += " region" * (bisect(edges, unit.start) % 2)
        return Mark(offsets[unit.start] - origin, offsets[unit.end] - origin, style, hover)

    if whole or len(text) <= 8 * EXCERPT:
        return paint(text, (mark(unit, 0) for unit in units))
    starts = [0, *(bisect_left(units, r.start, key=_start) for r in result.regions)][:MOST_EXCERPTS]
    parts, shown = [], 0
    for first, following in pairwise([*starts, len(units)]):
        if own := units[first : min(following, first + EXCERPT // len(starts))]:
            start = offsets[own[0].start]
            excerpt = text[start : min(offsets[own[-1].end], start + 8 * EXCERPT)]
            parts.append(paint(excerpt, (mark(unit, start) for unit in own)))
            shown += len(excerpt)
    note = f'{shown:,} of {len(text):,} characters. <code>.save("view.html")</code> has them all.'
    return "<p>…</p>".join(parts) + f'<p class="note">{note}</p>'


def _start(unit: Unit) -> int:
    return unit.start


def regions(result: Detection) -> str:
    kind = ""  # a pickled result no longer knows whether it was of text or of ids
    if result.has_units:
        kind = "characters " if isinstance(result.text, str) else "positions "
    found = [f"{r.start:,} to {r.end:,} (p = {format_p(r.log10_p)})" for r in result.regions]
    return f'<p class="note">Located: {kind}{", ".join(found)}.</p>' if found else ""


def curve(result: Detection, reveal: bool) -> str:
    counted = [unit for unit in result.units if unit.counted]
    if not counted:
        return ""
    # One step of the curve is one unit's evidence, so only a revealed curve may take them singly.
    stride = 1 if reveal else POOL if result.unit == "sentence" else 4 * POOL
    stride *= 1 + len(counted) // (stride * MOST_POINTS)
    stops = [*range(stride, len(counted) - stride + 1, stride), len(counted)]
    points = [(0, 0.0), *((n, round(counted[n - 1].running_z, 2 if reveal else 1)) for n in stops)]
    bands = [
        (bisect_left(counted, r.start, key=_start), bisect_left(counted, r.end, key=_start))
        for r in result.regions
    ]
    return line_chart(
        {"z": points},
        x_label=f"{result.unit}s scored",
        y_label="Running evidence (z)",
        rules={"chance seldom passes 3": 3},
        bands=bands,
        y_reach=8,  # so that chance looks as small as it is
        height=170,
    )
