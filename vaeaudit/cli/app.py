"""The `vaeaudit` program: which commands it has."""

import signal
import sys

import typer

from vaeaudit import __version__
from vaeaudit.cli.commands import adapter, compare, gate, harden, policy, replay, report, run, score
from vaeaudit.cli.exits import Exit
from vaeaudit.cli.flags import Group, add_commands
from vaeaudit.cli.process import keep_freed_memory, spin_briefly
from vaeaudit.cli.streams import protect_streams

app = typer.Typer(
    cls=Group,
    help="Find out how easily a variational auto-encoder is fooled.",
    epilog="Exit codes: 0 done or passed, 1 gate failed, 2 bad input, 3 inconclusive.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
add_commands(app, demo=run.demo, run=run.run, score=score.score, gate=gate.gate)
add_commands(app, policy=policy.policy, compare=compare.compare, report=report.report)
add_commands(app, replay=replay.replay)
add_commands(app, harden=harden.harden)
_adapters = typer.Typer(cls=Group, help="List, write and check adapters.", no_args_is_help=True)
add_commands(_adapters, list=adapter.list_adapters, new=adapter.new, check=adapter.check)
app.add_typer(_adapters, name="adapter")


def _version(wanted: bool) -> None:
    if wanted:
        print(f"vaeaudit {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: bool = typer.Option(False, "--version", help="Show the version.", callback=_version),
) -> None: ...


def main() -> None:
    output = protect_streams()
    # CI stops a job with SIGTERM, which should end a run as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    keep_freed_memory()
    spin_briefly()
    try:
        app(prog_name="vaeaudit")
    except SystemExit as end:
        sys.stdout.flush()
        if output.loss and not end.code:
            print(f"Error: Cannot write the output: {output.loss.strerror}.", file=sys.stderr)
            sys.exit(Exit.BAD_INPUT)
        raise
