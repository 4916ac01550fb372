"""Results side by side in the terminal."""

from collections.abc import Sequence

from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from vaeaudit.report.compare.figures import Comparison, Entry
from vaeaudit.report.compare.ranking import Ranking
from vaeaudit.report.compare.sections import verdict
from vaeaudit.report.document import Section
from vaeaudit.report.formatting import ALL_METRICS, format_of, with_interval
from vaeaudit.report.render.terminal import open_console, plain, print_sections
from vaeaudit.report.sections.cases import DOUBTED
from vaeaudit.result.record import Case

#: Characters for the names of figures, and for a result without and with its intervals.
_LABEL_WIDTH, _NARROW, _WIDE = 26, 10, 26


def print_comparison(comparison: Comparison, console: Console | None = None) -> None:
    """Print a column for each result, in as many tables as fit the width, then the verdict."""
    console = console or open_console()
    entries = comparison.entries
    room = console.width - _LABEL_WIDTH
    intervals = len(entries) * _WIDE <= room
    across = max(1, room // _NARROW)
    for entry in entries:
        console.print(Text.assemble((entry.name, "bold"), plain(f": {comparison.about(entry)}")))
    for start in range(0, len(entries), across):
        console.print(_table(comparison, entries[start : start + across], intervals))
    means = "Means with 95% intervals." if intervals else "Means; --csv has their intervals."
    console.print(Text(means, "dim"))
    for caveat in comparison.caveats():
        console.print(plain(caveat, "yellow"))
    console.print()
    print_sections([Section("", verdict(Ranking.of(comparison)))], console)


def _table(comparison: Comparison, entries: Sequence[Entry], intervals: bool) -> Table:
    columns = (Column(Text(entry.name), justify="right", overflow="fold") for entry in entries)
    labels = Column(max_width=_LABEL_WIDTH - 2, overflow="fold")
    table = Table(labels, *columns, box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for case in (*comparison.cases, None):
        if names := comparison.measured(case):
            attack, where = comparison.title(case)
            table.add_row(Text.assemble((attack, "bold"), f" {where}".rstrip()))
        for name in names:
            cells = (_cell(entry, case, name, intervals) for entry in entries)
            table.add_row(Text(f"  {ALL_METRICS[name].label}"), *cells)
    return table


def _cell(entry: Entry, case: Case | None, name: str, intervals: bool) -> Text:
    estimate = entry.figures(case).get(name)
    if estimate is None:
        return Text("–", "dim")
    write = format_of(name)
    text = with_interval(estimate, write) if intervals else write(estimate.mean)
    return Text(text + DOUBTED, "yellow") if entry.doubted(case) else Text(text)
