"""Exit codes, and the guard that keeps a crash from looking like a verdict."""

import functools
import os
import sys
import traceback
from collections.abc import Callable
from enum import IntEnum
from typing import Any

import typer

from vaeaudit.common.text import printable
from vaeaudit.errors import InputError, Unfinished


class Exit(IntEnum):
    DONE = 0
    GATE_FAILED = 1
    BAD_INPUT = 2
    INCONCLUSIVE = 3


class NoVerdict(typer.Exit):
    """Ends a command that could not do its job, and tells the user why."""

    def __init__(self, code: Exit, cause: str) -> None:
        super().__init__(code)
        self.cause = cause
        print(*map(printable, cause.splitlines()), sep="\n", file=sys.stderr)


def guarded(command: Callable[..., Exit | None]) -> Callable[..., None]:
    """Make a command exit with the code it returns, 2 on bad input and 3 on anything else."""

    @functools.wraps(command)
    def run(**values: Any) -> None:
        try:
            code = command(**values) or Exit.DONE
        except InputError as error:
            raise NoVerdict(Exit.BAD_INPUT, f"Error: {error}") from None
        except (Unfinished, KeyboardInterrupt) as stop:
            lines = [f"{str(stop) or 'Interrupted.'} There is no verdict."]
            lines += getattr(stop, "__notes__", ())
            raise NoVerdict(Exit.INCONCLUSIVE, "\n".join(lines)) from None
        except BaseException as error:
            # SystemExit too: sys.exit() inside an adapter must not read as a pass.
            if os.environ.get("VAEAUDIT_TRACEBACK"):
                traceback.print_exc()
            place = traceback.extract_tb(error.__traceback__)[-1]
            cause = (
                f"Internal error, so there is no verdict: {type(error).__name__}: {error}\n"
                f"Raised at {place.filename}:{place.lineno}. Set VAEAUDIT_TRACEBACK=1 for details."
            )
            raise NoVerdict(Exit.INCONCLUSIVE, cause) from None
        raise typer.Exit(code)

    return run
