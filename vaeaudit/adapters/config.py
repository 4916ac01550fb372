"""Read the JSON file that describes a saved model."""

import json
import os
from pathlib import Path
from typing import Any

from vaeaudit.errors import InputError

MAX_CONFIG_BYTES = 2**20
MAX_CONFIG_DEPTH = 20


def read_config(path: str | os.PathLike[str]) -> dict[str, Any]:
    """Return the object in a JSON file of at most 1 MiB and 20 levels of nesting."""
    too_large = InputError(
        f"{path} is over the limit of 1 MiB or {MAX_CONFIG_DEPTH} levels of nesting. Check that "
        "it is the right file."
    )
    try:
        with Path(path).open("rb") as file:
            content = file.read(MAX_CONFIG_BYTES + 1)
        if len(content) > MAX_CONFIG_BYTES:
            raise too_large
        config = json.loads(content)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Copy the whole model.") from error
    except RecursionError:
        raise too_large from None
    except ValueError as error:
        raise InputError(f"{path} is not valid JSON ({error}). Copy it again.") from error
    if not isinstance(config, dict):
        raise InputError(f"{path} holds no JSON object. Copy the model's own file again.")
    level: list[Any] = [config]
    for _ in range(MAX_CONFIG_DEPTH):
        members = (part.values() if isinstance(part, dict) else part for part in level)
        level = [value for values in members for value in values if isinstance(value, dict | list)]
    if level:
        raise too_large
    return config
