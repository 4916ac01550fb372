"""Write settings as the command line that has them."""

import shlex
from typing import Any


def command_line(options: dict[str, Any]) -> str:
    """Return the `vaeaudit run` command that has these options."""
    words = ["vaeaudit", "run"]
    for name, value in options.items():
        flag = name.replace("_", "-")
        if isinstance(value, dict):
            ranges = {
                key: ":".join("" if n is None else str(n) for n in value[key]) for key in value
            }
            value = [f"{feature}={limits}" for feature, limits in ranges.items()]
        if isinstance(value, bool):
            words.append(f"--{flag}" if value else f"--no-{flag}")
        elif isinstance(value, list | tuple):
            words += [f"--{flag}", ",".join(map(str, value))] if value else []
        elif value is not None:
            words += [f"--{flag}", str(value)]
    return shlex.join(words)
