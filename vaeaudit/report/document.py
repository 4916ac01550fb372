"""What a report says, apart from how it looks. The terminal and the page draw the same blocks.

Every string is plain text, which each of the two escapes in its own way.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from vaeaudit.report.pens import Pen

Tone = Literal["good", "bad", "doubt", "plain"]


@dataclass(frozen=True)
class Paragraph:
    text: str
    #: Small print: how to read what stands above it.
    aside: bool = False


@dataclass(frozen=True)
class Heading:
    title: str
    subtitle: str = ""


@dataclass(frozen=True)
class Banner:
    """A conclusion or a warning, with its reasons."""

    title: str
    lines: Sequence[str]
    tone: Tone
    #: Stands between the title and the lines.
    lead: str = ""


@dataclass(frozen=True)
class Command:
    """A line to paste into a shell."""

    purpose: str
    line: str


@dataclass(frozen=True)
class Facts:
    """Labels, each with its text."""

    rows: Sequence[tuple[str, str]]


@dataclass(frozen=True)
class Row:
    cells: Sequence[str]
    #: Belongs to the row above: its interval, or its control.
    aside: bool = False

    @property
    def is_title(self) -> bool:
        """Whether it only names the rows below it."""
        return not any(self.cells[1:])


@dataclass(frozen=True)
class Table:
    """A column of labels, then columns of figures."""

    header: Sequence[str]
    rows: Sequence[Row]
    #: The column that holds the finding.
    strong: int | None = None


@dataclass(frozen=True)
class Line:
    label: str
    pen: Pen
    x: np.ndarray
    y: np.ndarray
    #: The lower and upper edge of the 95% interval.
    band: tuple[np.ndarray, np.ndarray] | None = None
    #: Points, of which none is joined to the next.
    scattered: bool = False
    #: Where each point came from, as x and y.
    origins: tuple[np.ndarray, np.ndarray] | None = None


@dataclass(frozen=True)
class Chart:
    title: str
    x_label: str
    y_label: str
    lines: Sequence[Line]
    log_x: bool = False
    log_y: bool = False
    #: Values that the axes hold besides those of the lines.
    x_span: Sequence[float] = ()
    y_span: Sequence[float] = ()


@dataclass(frozen=True)
class Bars:
    title: str
    pen: Pen
    rows: Sequence[tuple[str, float]]
    #: The value of a full bar. Default: the largest.
    full: float = 0.0

    @property
    def longest(self) -> float:
        return max(self.full, *(value for _, value in self.rows)) or 1.0


@dataclass(frozen=True)
class Charts:
    """Charts that stand side by side where there is room."""

    charts: Sequence[Chart | Bars]


def on_shared_axes(charts: Sequence[Chart]) -> list[Chart]:
    """Return `charts` with the same axes, so that one can be held against the next."""
    lines = [line for chart in charts for line in chart.lines]
    x = [value for line in lines for value in line.x]
    y = [value for line in lines for values in (line.y, *(line.band or ())) for value in values]
    return [replace(chart, x_span=x, y_span=y) for chart in charts]


Block = Paragraph | Heading | Banner | Command | Facts | Table | Charts


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[Block]
