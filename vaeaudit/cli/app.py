"""The `vaeaudit` program: which commands it has."""

import io
import sys
from typing import Annotated

import typer

from vaeaudit import __version__
from vaeaudit.cli.exits import guarded

app = typer.Typer(
    help="Find out how easily a variational auto-encoder is fooled.",
    epilog="Exit codes: 0 done or passed, 1 gate failed, 2 bad input, 3 inconclusive.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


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
    for stream in (sys.stdout, sys.stderr):
        # A log in a narrow encoding has no Ω, and that must not end a run.
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    app(prog_name="vaeaudit")
