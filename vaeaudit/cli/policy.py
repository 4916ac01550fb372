"""`vaeaudit policy`: write a starting policy."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option


def policy(
    result: Annotated[Path, Argument(help="The result folder of a release that you accept.")],
    margin: Annotated[
        str, Option(help="How much worse than this result a later one may be.")
    ] = "10%",
    out: Annotated[Path | None, Option(help="A new file. Default: standard output.")] = None,
) -> None:
    """Write a starting policy, with limits a margin beyond a result's figures."""
    from vaeaudit.errors import InputError
    from vaeaudit.gate.starter import starting_policy
    from vaeaudit.result import load_result
    from vaeaudit.result.folder import write_text
    from vaeaudit.text import printable

    if out and out.is_file():
        raise InputError(f"{out} exists already. Choose a new --out, or remove it.")
    text = starting_policy(load_result(result).record, margin)
    if out:
        write_text(out, text)
        print(printable(f"The policy is in {out}"), file=sys.stderr)
    else:
        print(text, end="")
