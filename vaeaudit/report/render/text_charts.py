"""Charts in characters. Each line has its own mark, so a log without colour can be read."""

import numpy as np
from rich.table import Table
from rich.text import Text

from vaeaudit.common.text import printable
from vaeaudit.report.document import Bars, Chart, Line
from vaeaudit.report.formatting import number
from vaeaudit.report.render.axes import Axis, axes_of

HEIGHT = 9

_OVERLAP = ("*", "default")


def line_chart(chart: Chart, width: int) -> Text:
    across, up = axes_of(chart, bands=False)
    labels = {row: number(up.value(row / (HEIGHT - 1))) for row in (0, HEIGHT // 2, HEIGHT - 1)}
    margin = max(map(len, labels.values()))
    columns = max(width - margin - 2, 8)
    marks: dict[tuple[int, int], tuple[str, str]] = {}
    for line in chart.lines:
        for cell in _cells(line, across, up, columns):
            marks[cell] = _OVERLAP if cell in marks else (line.pen.mark, line.pen.colour)

    text = Text()
    text.append(f"{printable(chart.title)}\n", "bold")
    text.append(f"{printable(chart.y_label)}\n", "dim")
    for row in reversed(range(HEIGHT)):
        text.append(f"{labels.get(row, ''):>{margin}} |", "dim")
        for column in range(columns):
            text.append(*marks.get((row, column), (" ", "")))
        text.append("\n")
    first, last = (number(across.value(end)) for end in (0, 1))
    if across.whole or (across.low, across.high) == (0, 1):
        first, last = (f"{across.value(end):g}" for end in (0, 1))
    middle = chart.x_label.center(columns - len(first) - len(last))
    text.append(f"{'':{margin}} +{'-' * columns}\n{'':{margin}}  {first}{middle}{last}\n", "dim")
    return text.append(_legend(chart, width, overlaps=_OVERLAP in marks.values()))


def bar_chart(bars: Bars, width: int) -> Table:
    table = Table.grid(padding=(0, 1))
    table.title, table.title_justify = Text(printable(bars.title), "bold"), "left"
    table.width = width
    table.add_column(overflow="fold", ratio=1)
    table.add_column(justify="right")
    length = width // 4
    table.add_column(width=length)
    for label, value in bars.rows:
        bar = Text("#" * round(length * value / bars.longest), bars.pen.colour)
        table.add_row(Text(printable(label)), number(value), bar)
    return table


def _cells(line: Line, across: Axis, up: Axis, columns: int) -> set[tuple[int, int]]:
    """Return the row and column of each cell that the line passes."""
    finite = np.isfinite(line.x) & np.isfinite(line.y)
    if not finite.any():
        return set()
    x = across.share(line.x[finite]) * (columns - 1)
    y = up.share(line.y[finite]) * (HEIGHT - 1)
    # One mark for each column or row passed, whichever is more, keeps the line thin.
    walked = np.append(0, np.maximum(abs(np.diff(x)), abs(np.diff(y))).cumsum())
    stops = np.linspace(0, walked[-1], round(walked[-1]) + 1)
    rows, places = (np.interp(stops, walked, v).round().astype(int).tolist() for v in (y, x))
    return set(zip(rows, places, strict=True))


def _legend(chart: Chart, width: int, *, overlaps: bool) -> Text:
    entries = [((line.pen.mark, line.pen.colour), line.label) for line in chart.lines]
    lines = [Text()]
    for mark, label in entries + [(_OVERLAP, "overlap")] * overlaps:
        entry = Text.assemble(mark, (f" {printable(label)}", "dim"))
        if lines[-1] and len(lines[-1]) + 2 + len(entry) > width:
            lines.append(Text())
        lines[-1].append("  " if lines[-1] else "").append(entry)
    return Text("\n").join(lines)
