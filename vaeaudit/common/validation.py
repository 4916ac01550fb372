"""Read users' YAML, and turn what pydantic finds wrong with their settings into one message."""

import difflib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import yaml
from pydantic import BaseModel, ValidationError

from vaeaudit.errors import InputError

MAX_YAML_BYTES = 2**20
MAX_YAML_DEPTH = 20
#: Most values after aliases are expanded: a few nested aliases can stand for billions.
MAX_YAML_VALUES = 100_000


def validated[Model: BaseModel](model: type[Model], values: Mapping[str, Any]) -> Model:
    """Build `model` from a user's values, or name the first one that is wrong."""
    try:
        return model.model_validate(values)
    except ValidationError as error:
        fault = error.errors()[0]
        name = ".".join(part for part in fault["loc"] if isinstance(part, str))
        if fault["type"] in ("extra_forbidden", "invalid_key"):
            name = name or str(fault["input"])
            message = f"There is no setting {name!r}. {suggestion(name, model.model_fields)}"
        else:
            reason = fault["msg"].removeprefix("Value error, ").replace("Input should", "it must")
            message = f"Cannot use {fault['input']!r} as {name}: {reason}." if name else reason
        raise InputError(message) from None


def suggestion(word: str, known: Iterable[str]) -> str:
    """Return a sentence that offers the nearest known word, or else lists them all."""
    choices = list(known)
    if close := difflib.get_close_matches(word.lower(), choices, n=1):
        return f"Did you mean {close[0]!r}?"
    return f"Choose from: {', '.join(choices)}."


def option_name(key: object) -> str:
    """Return the option that a key of a config file stands for."""
    return str(key).strip().lower().removeprefix("--").replace("-", "_")


def read_yaml(path: Path) -> dict[Any, Any]:
    """Return the mapping in a YAML file. A repeated key is refused, since one would be lost."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_YAML_BYTES + 1)
        if len(content) > MAX_YAML_BYTES:
            raise InputError(f"{path} is over the limit of 1 MiB. Check that it is the right file.")
        _require_modest(content, path)
        values = yaml.load(content, _UniqueKeyLoader)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"{path}{line} is not valid YAML: {error.problem}. Mend it.") from error
    except (yaml.YAMLError, ValueError) as error:
        cause = str(error).splitlines()[0]
        raise InputError(f"{path} is not valid YAML: {cause}. Save it as UTF-8 text.") from error
    if not isinstance(values, dict):
        raise InputError(f"{path} holds no settings. Write them as 'name: value' lines.")
    return values


def _require_modest(content: bytes, path: Path) -> None:
    open_collections: list[tuple[str | None, int]] = []
    sizes: dict[str | None, int] = {}
    values = 0
    for event in yaml.parse(content, yaml.SafeLoader):
        if isinstance(event, yaml.CollectionStartEvent):
            open_collections.append((event.anchor, values))
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = open_collections.pop()
            sizes[anchor] = values - before
        values += sizes.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        if len(open_collections) > MAX_YAML_DEPTH or values > MAX_YAML_VALUES:
            raise InputError(
                f"{path} is over the limit of {MAX_YAML_DEPTH} levels of nesting or "
                f"{MAX_YAML_VALUES:,} values. Check that it is the right file."
            )


class _UniqueKeyLoader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    problem = f"{key.value!r} is given twice"
                    raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)
