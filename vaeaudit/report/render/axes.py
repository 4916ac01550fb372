"""Where values fall along the axes of a chart."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from vaeaudit.report.document import Chart


@dataclass(frozen=True)
class Axis:
    """The ends are logarithms on a logarithmic axis."""

    low: float
    high: float
    log: bool
    #: Only whole numbers lie on it.
    whole: bool

    @classmethod
    def over(cls, parts: list[np.ndarray], *, log: bool) -> Self:
        """Return the axis that just holds the finite values."""
        values = np.concatenate([[], *parts])
        values = values[np.isfinite(values)]
        if not len(values):
            return cls(0.0, 1.0, log=False, whole=False)
        log = log and values.min() > 0
        low, high = (math.log10(end) if log else float(end) for end in (values.min(), values.max()))
        if high - low <= 1e-6 * abs(high):
            margin = 0.05 * abs(high) or 1.0
            low, high = low - margin, high + margin
        return cls(low, high, log, whole=high > 1 and bool((values % 1 == 0).all()))

    def share(self, values: np.ndarray) -> np.ndarray:
        """Return how far along the axis each value lies, from 0 to 1."""
        return ((np.log10(values) if self.log else values) - self.low) / (self.high - self.low)

    def value(self, share: float) -> float:
        place = self.low + share * (self.high - self.low)
        return 10**place if self.log else place

    def ticks(self) -> np.ndarray:
        """Return a few round values on the axis."""
        span = self.high - self.low
        if self.log and span >= 1:
            decades = np.arange(math.floor(self.low), self.high + 1, math.ceil(span / 5))
            ticks = np.outer(10.0**decades, [1, 2, 5] if span < 2.5 else [1]).ravel()
        else:
            first, last = self.value(0), self.value(1)
            unit = 10.0 ** math.floor(math.log10((last - first) / 6))
            step = next(unit * n for n in (1, 2, 5, 10) if (last - first) / (unit * n) <= 6)
            step = max(step, 1.0) if self.whole else step
            ticks = step * np.arange(math.ceil(first / step - 1e-6), last / step + 1)
        return ticks[np.abs(self.share(ticks) - 0.5) <= 0.5 + 1e-6]


def axes_of(chart: Chart, *, bands: bool) -> tuple[Axis, Axis]:
    """Return the horizontal and the vertical axis. `bands` makes room for the intervals."""
    edges = [edge for line in chart.lines if bands and line.band for edge in line.band]
    edges.append(np.array(chart.y_span))
    return (
        Axis.over([*(line.x for line in chart.lines), np.array(chart.x_span)], log=chart.log_x),
        Axis.over([line.y for line in chart.lines] + edges, log=chart.log_y),
    )


def tick_text(value: float) -> str:
    """Write a round value without trailing zeros."""
    if value == 0 or 1e-3 <= abs(value) < 1e5:
        return f"{value + 0:,.9g}"
    digits, exponent = f"{value:.8e}".split("e")
    return f"{float(digits):.9g}e{int(exponent)}"
