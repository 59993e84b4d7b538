"""Places the lines and ticks of a chart, in percent of its frame, for the `chart` macro.

A plotting library takes from 3 to 36 ms for one small chart, and a whole view takes about 4. Its
labels also shrink with the picture, where these keep their size on a narrow screen.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

type Points = Sequence[tuple[float, float]]
MOST_TICKS = 6


@dataclass(frozen=True)
class Axis:
    """A range of values, with round ticks."""

    label: str
    low: float
    high: float
    ticks: list[float]

    @classmethod
    def covering(cls, label: str, values: Sequence[float]) -> Self:
        """The axis that holds all these values. If all are ints, so are its ticks."""
        low, high = min(values, default=0), max(values, default=0)
        high = high if high > low else low + 1
        least_step = (high - low) / MOST_TICKS
        if all(isinstance(value, int) for value in values):
            least_step = max(least_step, 1)
        power = 10.0 ** math.floor(math.log10(least_step))
        step = next(power * n for n in (1, 2, 5, 10, 20) if power * n >= least_step)
        multiples = range(math.ceil(low / step), math.floor(high / step + 1e-9) + 1)
        return cls(label, low, high, [step * n for n in multiples])

    def percent(self, value: float) -> float:
        """How far along the axis a value lies."""
        return round(100 * (value - self.low) / (self.high - self.low), 2)


@dataclass(frozen=True)
class Chart:
    """Named lines on two axes. `line_chart` makes it."""

    lines: Mapping[str, Points]
    x: Axis
    y: Axis
    rules: Mapping[str, float]
    bands: Points
    height: int

    def path(self, points: Points) -> str:
        """The points of an SVG polyline, with y upward."""
        return " ".join(f"{self.x.percent(x)},{self.y.percent(y)}" for x, y in points)


def line_chart(
    lines: Mapping[str, Points],
    *,
    x_label: str,
    y_label: str,
    rules: Mapping[str, float] | None = None,
    bands: Points = (),
    y_reach: float = 0,
    height: int = 200,
) -> Chart:
    """Lay out a chart.

    Args:
        lines: The (x, y) points of each line, by its name. Points not finite are left out.
        x_label: What the horizontal axis measures.
        y_label: What the vertical one does.
        rules: The heights of horizontal lines, by their labels.
        bands: (from, to) ranges of x to shade.
        y_reach: The vertical axis covers this and 0, whatever the points.
        height: Of the frame, in pixels.
    """
    rules = rules or {}
    finite = {name: [p for p in line if math.isfinite(sum(p))] for name, line in lines.items()}
    points = [point for line in finite.values() for point in line]
    x = Axis.covering(x_label, [x for x, _ in points] + [end for band in bands for end in band])
    y = Axis.covering(y_label, [0.0, y_reach, *rules.values(), *(y for _, y in points)])
    return Chart(finite, x, y, rules, bands, height)
