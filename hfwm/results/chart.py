"""A line chart as inline SVG."""

import math
from collections.abc import Callable, Mapping, Sequence

from hfwm.results.page import escape

Points = Sequence[tuple[float, float]]

WIDTH, LEFT, RIGHT, TOP, BOTTOM = 600, 44, 16, 24, 38
# Lines differ in dashes too, so that nobody has to tell the colours apart.
COLOURS = ("#3b82f6", "#e8830c", "#a66bf0", "#14a3a3", "#e0569b", "#8a8f98")
DASHES = ("none", "7 3", "2 3", "9 3 2 3", "4 4")
MOST_DOTS = 40


def line_chart(
    series: Mapping[str, Points],
    *,
    x_label: str,
    y_label: str,
    rules: Mapping[str, float] | None = None,
    bands: Points = (),
    y_reach: float = 0,
    height: int = 220,
) -> str:
    """Named lines of (x, y), with a legend if there are several. Points not finite are left out.

    `rules` are labelled horizontal lines, and `bands` are shaded (from, to) ranges of x.
    The y axis covers 0 and `y_reach`, whatever the points.
    """
    rules = rules or {}
    lines = [[p for p in points if all(map(math.isfinite, p))] for points in series.values()]
    x_ticks, x_at = _axis([x for line in lines for x, _ in line], LEFT, WIDTH - RIGHT)
    heights = [0, y_reach, *rules.values(), *(y for line in lines for _, y in line)]
    y_ticks, y_at = _axis(heights, height - BOTTOM, TOP)

    def across(y: float, kind: str) -> str:
        return f'<path class="{kind}" d="M{LEFT} {y_at(y)}H{WIDTH - RIGHT}"/>'

    parts = [
        f'<rect class="band" x="{x_at(a)}" y="{TOP}" width="{max(x_at(b) - x_at(a), 1):.1f}" '
        f'height="{height - BOTTOM - TOP}"/>'
        for a, b in bands
    ]
    parts += [across(y, "grid") + _text(LEFT - 6, y_at(y) + 4, f"{y:,g}", "end") for y in y_ticks]
    parts += [_text(x_at(x), height - BOTTOM + 16, f"{x:,.10g}", "middle") for x in x_ticks]
    parts += [_text(0, 12, y_label, "start"), _text(WIDTH / 2, height - 4, x_label, "middle")]
    for label, y in rules.items():
        parts += [across(y, "rule"), _text(WIDTH - RIGHT, y_at(y) - 4, label, "end")]
    legend = []
    for index, (name, line) in enumerate(zip(series, lines, strict=True)):
        colour = COLOURS[index % len(COLOURS)]
        pen = f'class="line" stroke="{colour}" stroke-dasharray="{DASHES[index % len(DASHES)]}"'
        parts.append(
            f'<polyline {pen} points="{" ".join(f"{x_at(x)},{y_at(y)}" for x, y in line)}"/>'
        )
        parts += [
            f'<circle cx="{x_at(x)}" cy="{y_at(y)}" r="3" fill="{colour}">'
            f"<title>{escape(name)}: {y:.3g} at {x:,.10g}</title></circle>"
            for x, y in (line if len(line) <= MOST_DOTS else ())
        ]
        sample = f'<svg width="26" height="8"><path {pen} d="M0 4H26"/></svg>'
        legend.append(f"<span>{sample} {escape(name)}</span>")
    return (
        f'<svg class="chart" viewBox="0 0 {WIDTH} {height}" role="img" '
        f'aria-label="{escape(y_label)} by {escape(x_label)}">{"".join(parts)}</svg>'
        + (f'<p class="legend">{"".join(legend)}</p>' if len(legend) > 1 else "")
    )


def _axis(
    values: Sequence[float], start: float, end: float
) -> tuple[list[float], Callable[[float], float]]:
    """Round ticks among the values, and the map from a value to its pixel."""
    low, high = min(values, default=0), max(values, default=0)
    high = high if high > low else low + 1
    power = 10.0 ** math.floor(math.log10((high - low) / 6))
    step = next(power * n for n in (1, 2, 5, 10, 20) if power * n * 6 >= high - low)
    ticks = [step * n for n in range(math.ceil(low / step), math.floor(high / step + 1e-9) + 1)]
    return ticks, lambda value: round(start + (end - start) * (value - low) / (high - low), 1)


def _text(x: float, y: float, text: str, anchor: str) -> str:
    return f'<text x="{x:g}" y="{y:g}" text-anchor="{anchor}">{escape(text)}</text>'
