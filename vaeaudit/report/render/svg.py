"""Place a chart's lines and ticks in the coordinates of its SVG picture."""

import math
from dataclasses import dataclass

import numpy as np

from vaeaudit.report.document import Chart, Line
from vaeaudit.report.render.axes import Axis, axes_of, tick_text

WIDTH, HEIGHT = 340, 230
TOP, BOTTOM = 8, 194
#: Keeps the outermost points off the frame.
_INSET = 5
#: Room for a digit of an 11 px font, also of a wide one.
_DIGIT = 7.2
_MOST_DOTS_ON_A_LINE = 12


@dataclass(frozen=True)
class Trace:
    """One line of a chart, as SVG path data. Any of the paths may be empty."""

    css: str
    band: str
    line: str
    moves: str
    dots: str
    #: The coordinates at which its label begins, and the label.
    name: tuple[float, float, str] | None


@dataclass(frozen=True)
class Frame:
    """The axes, and the room that their labels leave."""

    across: Axis
    up: Axis
    left: float
    right: float

    def x(self, values: np.ndarray) -> np.ndarray:
        room = self.right - self.left - 2 * _INSET
        return (self.left + _INSET + self.across.share(values) * room).round(1)

    def y(self, values: np.ndarray) -> np.ndarray:
        return (BOTTOM - _INSET - self.up.share(values) * (BOTTOM - TOP - 2 * _INSET)).round(1)


@dataclass(frozen=True)
class Drawing:
    frame: Frame
    #: Coordinate and text.
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    traces: list[Trace]


def drawing(chart: Chart) -> Drawing:
    across, up = axes_of(chart, bands=True)
    x_ticks, y_ticks = across.ticks(), up.ticks()
    wide, margin = (
        _DIGIT * max(map(len, map(tick_text, t)), default=0) for t in (x_ticks, y_ticks)
    )
    frame = Frame(
        across, up, round(max(40, margin + 8, wide / 2)), round(WIDTH - max(12, wide / 2))
    )
    # Long labels would run into one another.
    gap = np.diff(frame.x(x_ticks)).min(initial=WIDTH)
    x_ticks = x_ticks[:: math.ceil((wide + 4) / gap)]
    return Drawing(
        frame,
        list(zip(frame.x(x_ticks).tolist(), map(tick_text, x_ticks), strict=True)),
        list(zip(frame.y(y_ticks).tolist(), map(tick_text, y_ticks), strict=True)),
        [_trace(line, frame) for line in chart.lines],
    )


def _trace(line: Line, frame: Frame) -> Trace:
    def points(x: np.ndarray, y: np.ndarray) -> list[str]:
        places = zip(frame.x(x).tolist(), frame.y(y).tolist(), strict=True)
        return [f"{left} {top}" for left, top in places]

    def finite(*values: np.ndarray) -> list[np.ndarray]:
        keep = np.isfinite(np.stack(values)).all(axis=0)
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
    name = _name(line.label, frame, *finite(line.x, line.y)) if line.pen.named and own else None
    stroke = "" if line.scattered else _path(own)
    return Trace(line.pen.css, _path(outline), stroke, moves, dots, name)


def _name(label: str, frame: Frame, x: np.ndarray, y: np.ndarray) -> tuple[float, float, str]:
    """Put a label by its line's middle, where lines lie further apart than at their ends."""
    middle = (frame.left + frame.right) / 2
    level = float(np.interp(middle, frame.x(x), frame.y(y)))
    return middle, round(level + 15 if level < BOTTOM - 20 else level - 8, 1), label


def _path(points: list[str]) -> str:
    return f"M{'L'.join(points)}" if points else ""
