"""`vaeaudit policy`: write a starting policy."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option


def policy(
    result: Annotated[Path, Argument(help="The result folder of a release that you accept.")],
    margin: Annotated[
        str | None, Option(help="How much worse a later result may be. Default: by the figure.")
    ] = None,
    out: Annotated[Path | None, Option(help="A new file. Default: standard output.")] = None,
) -> None:
    """Write a starting policy, with limits a margin beyond a result's figures."""
    from vaeaudit.common.text import printable
    from vaeaudit.gate.starter import starting_policy
    from vaeaudit.result import load_result
    from vaeaudit.result.export import POLICY

    text = starting_policy(load_result(result).record, margin)
    if out:
        POLICY.write(out, text)
        print(printable(f"The policy is in {out}"), file=sys.stderr)
    else:
        print(text, end="")
