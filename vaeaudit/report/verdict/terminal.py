"""A verdict in the terminal."""

from collections.abc import Sequence

from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from vaeaudit.gate.verdict import Outcome, Verdict
from vaeaudit.report.render.terminal import open_console, plain
from vaeaudit.result import Result

_STYLES = {Outcome.PASSED: "green", Outcome.FAILED: "red", Outcome.INCONCLUSIVE: "yellow"}


def print_verdict(
    verdict: Verdict, result: Result, console: Console | None = None, commands: Sequence[str] = ()
) -> None:
    """Print the rules, then the reasons, and last the outcome, where a CI log ends."""
    console = console or open_console()
    against = f" against {verdict.baseline}" if verdict.baseline else ""
    console.print(plain(f"Release gate: {result.record.model.name}{against}", "bold"))
    columns = (Column(name, overflow="fold") for name in ("Rule", "Measured", "Limit"))
    outcomes = Column("Outcome", no_wrap=True)
    table = Table(*columns, outcomes, box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for row in verdict.rows:
        table.add_row(
            _with_detail(row.rule, row.setting),
            _with_detail(row.measured, row.change),
            Text(row.limit),
            Text(row.outcome, _STYLES[row.outcome]),
        )
    console.print(table)
    for titles, reason in verdict.reasons:
        console.print(Text.assemble((f"{titles}: ", "bold"), plain(reason), "\n"))
    for note in verdict.notes:
        console.print(Text(note, "dim"))
    for command in commands:
        # A command that is broken into lines cannot be pasted.
        console.print(plain(f"  {command}"), soft_wrap=True)
    style = f"bold {_STYLES[verdict.outcome]}"
    console.print(Text.assemble((verdict.headline, style), f" ({verdict.tally})"))


def _with_detail(text: str, detail: str) -> Text:
    return Text.assemble(text, (f"\n{detail}" if detail else "", "dim"))
