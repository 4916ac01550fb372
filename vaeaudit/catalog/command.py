"""Write settings as the command line that has them."""

import shlex
from typing import Any

from vaeaudit.common.radius import radius_text


def flag_of(name: str) -> str:
    return "--" + name.replace("_", "-")


def spelt(value: Any) -> str:
    """Return `value` as it is written after a flag."""
    if isinstance(value, dict):
        value = [f"{key}={':'.join(map(spelt, limits))}" for key, limits in value.items()]
    if isinstance(value, list | tuple):
        return ",".join(map(spelt, value))
    if isinstance(value, float) and (typed := radius_text(value)).endswith("/255"):
        return typed
    return "" if value is None else str(value)


def command_line(options: dict[str, Any]) -> str:
    """Return the `vaeaudit run` command that has these options."""
    return shlex.join(["vaeaudit", "run", *flags_of(options)])


def flags_of(options: dict[str, Any]) -> list[str]:
    words = []
    for name, value in options.items():
        if isinstance(value, bool):
            words.append(flag_of(name if value else f"no_{name}"))
        elif text := spelt(value):
            words += [flag_of(name), text]
    return words
