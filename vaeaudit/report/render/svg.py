"""Place a chart's lines and ticks in the coordinates of its SVG picture."""

from dataclasses import dataclass

import numpy as np

from vaeaudit.report.document import Chart, Line
from vaeaudit.report.render.axes import Axis, axes_of, tick_text

WIDTH, HEIGHT = 340, 230
LEFT, RIGHT, TOP, BOTTOM = 48, 328, 8, 194
#: Keeps the outermost points off the frame.
_INSET = 5
_MOST_DOTS_ON_A_LINE = 12


@dataclass(frozen=True)
class Trace:
    """One line of a chart, as SVG path data. Any of the paths may be empty."""

    css: str
    band: str
    line: str
    moves: str
    dots: str


@dataclass(frozen=True)
class Drawing:
    #: Coordinate and text.
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    traces: list[Trace]


def drawing(chart: Chart) -> Drawing:
    across, up = axes_of(chart, bands=True)
    x_ticks, y_ticks = across.ticks(), up.ticks()
    return Drawing(
        list(zip(_x(across, x_ticks).tolist(), map(tick_text, x_ticks), strict=True)),
        list(zip(_y(up, y_ticks).tolist(), map(tick_text, y_ticks), strict=True)),
        [_trace(line, across, up) for line in chart.lines],
    )


def _trace(line: Line, across: Axis, up: Axis) -> Trace:
    def points(x: np.ndarray, y: np.ndarray) -> list[str]:
        places = zip(_x(across, x).tolist(), _y(up, y).tolist(), strict=True)
        return [f"{left} {top}" for left, top in places]

    def finite(*values: np.ndarray) -> list[np.ndarray]:
        keep = np.isfinite(values).all(axis=0)
        return [each[keep] for each in values]

    own = points(*finite(line.x, line.y))
    outline, moves = [], ""
    if line.band:
        x, low, high = finite(line.x, *line.band)
        outline = points(x, low) + points(x, high)[::-1]
    if line.origins:
        from_x, from_y, x, y = finite(*line.origins, line.x, line.y)
        pairs = zip(points(from_x, from_y), points(x, y), strict=True)
        moves = "".join(f"M{start}L{end}" for start, end in pairs)
    dotted = line.scattered or (line.band and len(own) <= _MOST_DOTS_ON_A_LINE)
    # A stroke of no length with round caps is a dot.
    dots = "".join(f"M{point}h0" for point in own) if dotted else ""
    return Trace(line.pen.css, _path(outline), "" if line.scattered else _path(own), moves, dots)


def _path(points: list[str]) -> str:
    return f"M{'L'.join(points)}" if points else ""


def _x(axis: Axis, values: np.ndarray) -> np.ndarray:
    return (LEFT + _INSET + axis.share(values) * (RIGHT - LEFT - 2 * _INSET)).round(1)


def _y(axis: Axis, values: np.ndarray) -> np.ndarray:
    return (BOTTOM - _INSET - axis.share(values) * (BOTTOM - TOP - 2 * _INSET)).round(1)
