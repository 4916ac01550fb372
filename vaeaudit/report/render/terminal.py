"""Draw the blocks of a report in the terminal."""

from collections.abc import Iterable

import numpy as np
from rich import box
from rich.cells import cell_len
from rich.console import Console, Group, RenderableType
from rich.padding import Padding
from rich.panel import Panel
from rich.rule import Rule
from rich.table import Table as Grid
from rich.text import Text

from vaeaudit.common.text import printable
from vaeaudit.report.document import (
    Banner,
    Bars,
    Block,
    Charts,
    Command,
    Facts,
    Heading,
    Paragraph,
    Row,
    Section,
    Table,
)
from vaeaudit.report.render.text_charts import bar_chart, line_chart

#: Longer lines of prose are hard to read.
MAX_WIDTH = 100
TONES = {"good": "green", "bad": "red", "doubt": "yellow", "plain": "blue"}
_CHART_WIDTH = 36
_GAP = 3


def plain(text: str, style: str = "") -> Text:
    """Return text in which Rich reads no markup and the terminal no control codes."""
    return Text(printable(text), style, overflow="fold")


def open_console() -> Console:
    console = Console(markup=False, emoji=False, highlight=False)
    console.width = min(console.width, MAX_WIDTH)
    return console


def print_sections(sections: Iterable[Section], console: Console | None = None) -> None:
    console = console or open_console()
    for section in sections:
        if section.title and section.blocks:
            console.print(Rule(plain(section.title, "bold"), align="left", style="dim"))
        for block in section.blocks:
            console.print(_drawn(block, console.width))
            if isinstance(block, Command):
                # A command that is broken into lines cannot be pasted.
                console.print(plain(f"  {block.line}", "bold"), soft_wrap=True)
            if not isinstance(block, Heading):
                console.print()


def _drawn(block: Block, width: int) -> RenderableType:
    match block:
        case Paragraph():
            return plain(block.text, "dim" if block.aside else "")
        case Heading():
            subtitle = plain(f": {block.subtitle}" if block.subtitle else "")
            return Text.assemble(plain(block.title, "bold cyan"), subtitle)
        case Banner():
            colour = TONES[block.tone]
            points = [_labelled(("-", line) for line in block.lines)] if block.lines else []
            lead = [plain(block.lead), *[Text()] * bool(block.lines)] if block.lead else []
            title = plain(block.title, f"bold {colour}")
            return Panel(Group(title, *lead, *points), border_style=colour)
        case Command():
            return plain(block.purpose)
        case Facts():
            return _labelled(block.rows, gap=2)
        case Table():
            first, *more = (_table(block, columns) for columns in _fitting_columns(block, width))
            return Group(first, *(Padding(part, (1, 0, 0, 0), expand=False) for part in more))
        case Charts():
            return _side_by_side(block, width)


def _labelled(rows: Iterable[tuple[str, str]], gap: int = 1) -> Grid:
    grid = Grid.grid(padding=(0, gap))
    for label, text in rows:
        grid.add_row(plain(label, "dim"), plain(text))
    return grid


def _fitting_columns(table: Table, width: int) -> list[list[int]]:
    """Split a table that is too wide into even parts, each with the labels. A figure that
    wraps cannot be read."""
    lines = [table.header, *map(_indented, table.rows)]
    widths = np.array(
        [
            2 + max(cell_len(line) for cell in column for line in cell.split("\n"))
            for column in zip(*lines, strict=True)
        ]
    )
    for count in range(1, len(widths)):
        parts = [[0, *part.tolist()] for part in np.array_split(range(1, len(widths)), count)]
        if all(widths[part].sum() - 1 <= width for part in parts):
            break
    return parts


def _table(table: Table, columns: list[int]) -> Grid:
    grid = Grid(box=box.SIMPLE_HEAD, show_edge=False, padding=(0, 0, 0, 1), border_style="dim")
    for index in columns:
        grid.add_column(
            Text("\n").join(map(plain, table.header[index].splitlines())),
            justify="right" if index else "left",
            overflow="fold",
            style="bold" if index == table.strong else "",
        )
    for row in table.rows:
        cells = _indented(row)
        style = "dim" if row.aside else "bold" if row.is_title else ""
        grid.add_row(*(plain(cells[index]) for index in columns), style=style)
    return grid


def _indented(row: Row) -> list[str]:
    return ["  " * row.aside + row.cells[0], *row.cells[1:]]


def _side_by_side(block: Charts, width: int) -> Grid:
    across = 2 if width >= 2 * _CHART_WIDTH + _GAP else 1
    each = (width - _GAP * (across - 1)) // across
    drawn = [
        bar_chart(chart, each) if isinstance(chart, Bars) else line_chart(chart, each)
        for chart in block.charts
    ]
    grid = Grid.grid(padding=(0, _GAP))
    for first in range(0, len(drawn), across):
        if first:
            grid.add_row()
        grid.add_row(*drawn[first : first + across])
    return grid
