"""Draw the blocks of a report in the terminal."""

from collections.abc import Iterable

from rich import box
from rich.console import Console, Group, RenderableType
from rich.panel import Panel
from rich.rule import Rule
from rich.table import Table as Grid
from rich.text import Text

from vaeaudit.report.document import (
    Banner,
    Bars,
    Block,
    Charts,
    Facts,
    Heading,
    Paragraph,
    Section,
    Table,
)
from vaeaudit.report.text_charts import bar_chart, line_chart
from vaeaudit.text import printable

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
            points = _labelled(("-", line) for line in block.lines)
            return Panel(Group(plain(block.title, f"bold {colour}"), points), border_style=colour)
        case Facts():
            return _labelled(block.rows, gap=2)
        case Table():
            return _table(block)
        case Charts():
            return _side_by_side(block, width)


def _labelled(rows: Iterable[tuple[str, str]], gap: int = 1) -> Grid:
    grid = Grid.grid(padding=(0, gap))
    for label, text in rows:
        grid.add_row(plain(label, "dim"), plain(text))
    return grid


def _table(table: Table) -> Grid:
    grid = Grid(box=box.SIMPLE_HEAD, show_edge=False, padding=(0, 0, 0, 1), border_style="dim")
    for index, title in enumerate(table.header):
        grid.add_column(
            Text("\n").join(map(plain, title.splitlines())),
            justify="right" if index else "left",
            overflow="fold",
            header_style="",
            style="bold" if index == table.strong else "",
        )
    for row in table.rows:
        label, *figures = row.cells
        cells = [f"  {label}" if row.aside else label, *figures]
        grid.add_row(*map(plain, cells), style="dim" if row.aside else "")
    return grid


def _side_by_side(block: Charts, width: int) -> Grid:
    across = 2 if width >= 2 * _CHART_WIDTH + _GAP else 1
    each = (width - _GAP * (across - 1)) // across
    drawn = [
        bar_chart(chart, each) if isinstance(chart, Bars) else line_chart(chart, each)
        for chart in block.charts
    ]
    grid = Grid.grid(padding=(0, _GAP, 1, 0))
    for first in range(0, len(drawn), across):
        grid.add_row(*drawn[first : first + across])
    return grid
