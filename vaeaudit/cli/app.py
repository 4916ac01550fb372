"""The `vaeaudit` program: which commands it has."""

import signal
import sys
from collections.abc import Callable
from typing import Annotated

import typer

from vaeaudit import __version__
from vaeaudit.cli.adapter import adapter_app
from vaeaudit.cli.allocator import keep_freed_memory
from vaeaudit.cli.compare import compare
from vaeaudit.cli.demo import demo
from vaeaudit.cli.exits import Exit, guarded
from vaeaudit.cli.gate import gate
from vaeaudit.cli.policy import policy
from vaeaudit.cli.repeats import Command
from vaeaudit.cli.report import report
from vaeaudit.cli.run import run
from vaeaudit.cli.score import score
from vaeaudit.cli.streams import protect_streams
from vaeaudit.cli.verdict_files import Judging

app = typer.Typer(
    help="Find out how easily a variational auto-encoder is fooled.",
    epilog="Exit codes: 0 done or passed, 1 gate failed, 2 bad input, 3 inconclusive.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
_COMMANDS: list[Callable[..., Exit | None]] = [demo, run, score, gate, policy, compare, report]
for command in _COMMANDS:
    app.command(cls=Judging if command in (run, gate) else Command)(guarded(command))
app.add_typer(adapter_app, name="adapter")


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"vaeaudit {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", help="Show the version.", callback=_show_version)
    ] = False,
) -> None:
    pass


def main() -> None:
    output = protect_streams()
    # CI stops a job with SIGTERM, which should end a run as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    keep_freed_memory()
    try:
        app(prog_name="vaeaudit")
    except SystemExit as end:
        sys.stdout.flush()
        if output.loss and not end.code:
            print(f"Error: Cannot write the output: {output.loss.strerror}.", file=sys.stderr)
            sys.exit(Exit.BAD_INPUT)
        raise
