"""Make commands of functions. A parameter `options` becomes a flag for each field of its class.

`options: Annotated[RunOptions, "out"]` offers only the fields named.
"""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, get_args, get_origin

import typer
from typer.core import TyperCommand, TyperGroup

from vaeaudit.catalog.command import flag_of, spelt
from vaeaudit.catalog.option import GROUPS, Options
from vaeaudit.cli.exits import Exit, guarded
from vaeaudit.cli.verdict_files import Judging
from vaeaudit.common.validation import option_name, read_yaml, validated
from vaeaudit.errors import InputError


class _PlainSwitches:
    """Keeps typer from showing `<bool>` beside a flag that takes no value, such as --help."""

    def get_params(self, ctx: Any) -> Any:
        params = super().get_params(ctx)  # type: ignore[misc]
        for param in params:
            param.metavar = "" if getattr(param, "is_flag", False) else param.metavar
        return params


class Group(_PlainSwitches, TyperGroup): ...


def add_commands(app: typer.Typer, **functions: Callable[..., Exit | None]) -> None:
    for name, function in functions.items():
        command = guarded(_with_flags(function))
        base = Judging if "junit" in inspect.signature(command).parameters else TyperCommand
        app.command(name, cls=type("Command", (_PlainSwitches, base), {}))(command)


def _with_flags(function: Callable[..., Exit | None]) -> Callable[..., Exit | None]:
    own = dict(inspect.signature(function).parameters)
    if (parameter := own.pop("options", None)) is None:
        return function
    kind, *names = get_args(parameter.annotation) or [parameter.annotation]
    names = sorted(names or kind.model_fields, key=lambda n: GROUPS.index(kind.option(n).group))

    def command(**values: Any) -> Exit | None:
        flags = {name: values.pop(name) for name in names}
        given = {n: _one(kind, n, value) for n, value in flags.items() if value not in (None, [])}
        if config := given.pop("config", None):
            given = _read_config(kind, Path(config)) | given
        return function(**values, options=validated(kind, given))

    signature = inspect.Signature([*own.values(), *(_flag(kind, name) for name in names)])
    vars(command)["__signature__"], command.__doc__ = signature, function.__doc__
    command.__annotations__ = {name: p.annotation for name, p in signature.parameters.items()}
    return command


def _flag(kind: type[Options], name: str) -> inspect.Parameter:
    field, option, flag = kind.model_fields[name], kind.option(name), flag_of(name)
    parts, text = _parts(field.annotation), option.help
    if choices := [part for part in parts if isinstance(part, str)]:
        text += f" Choose from: {', '.join(choices)}."
    default = ("off", "on")[field.default] if field.annotation is bool else spelt(field.default)
    text += f" Default: {default}." if default else ""
    # The fields read lists and fractions themselves, for flags and for YAML alike.
    taken: Any = list[int] if int in parts and not _is_list(kind, name) else list[str]
    if field.annotation is bool:
        taken, flag = bool, f"{flag}/--no-{flag[2:]}"
    shown = typer.Option(flag, help=text, metavar=option.metavar, rich_help_panel=option.group)
    hint = Annotated[taken | None, shown]
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=hint)


def _parts(annotation: Any) -> list[Any]:
    """Return every type and literal value that `annotation` is made of."""
    inner = (part for argument in get_args(annotation) for part in _parts(argument))
    return [get_origin(annotation) or annotation, *inner]


def _is_list(kind: type[Options], name: str) -> bool:
    return any(part in (tuple, dict) for part in _parts(kind.model_fields[name].annotation))


def _one(kind: type[Options], name: str, values: Any) -> Any:
    """Return what a flag means, however often it was given. Lists add up; else the last wins."""
    if isinstance(values, bool):
        return values
    if kind.option(name).once and len(set(values)) > 1:
        raise InputError(f"{flag_of(name)} is given twice. Keep one.")
    if kind.model_fields[name].annotation == tuple[Path, ...]:
        # A path may hold a comma.
        return values
    return ",".join(values) if _is_list(kind, name) else values[-1]


def _read_config(kind: type[Options], path: Path) -> dict[str, Any]:
    negations = {f"no_{n}" for n, field in kind.model_fields.items() if field.annotation is bool}
    given: dict[str, Any] = {}
    for key, value in read_yaml(path).items():
        name = option_name(key)
        if name in negations and isinstance(value, bool):
            name, value = name.removeprefix("no_"), not value
        if name == "config":
            raise InputError(f"{path} names another config file. Put all options in one.")
        if name in given:
            raise InputError(f"{path} gives {name} twice. Keep one.")
        given[name] = value
    return {name: value for name, value in given.items() if value is not None}
