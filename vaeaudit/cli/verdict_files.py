"""The files that CI reads. From a command's start they say that there is no verdict yet."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import yaml
from typer.core import TyperCommand

from vaeaudit.cli.exits import NoVerdict
from vaeaudit.common.text import printable
from vaeaudit.common.validation import option_name, read_yaml
from vaeaudit.errors import InputError
from vaeaudit.report.markdown import no_verdict_markdown
from vaeaudit.report.verdict.junit import no_verdict_junit
from vaeaudit.result.export import JUNIT, MARKDOWN, is_stream

_STARTED = "It is still running, or was killed. See its log."
_FILES = {"junit": (JUNIT, no_verdict_junit), "markdown": (MARKDOWN, no_verdict_markdown)}


def claim(cause: str = _STARTED, **paths: Path | None) -> None:
    """Replace an earlier run's `junit` and `markdown`, or refuse paths that cannot take ours."""
    for name, path in paths.items():
        export, text = _FILES[name]
        if path and not is_stream(path):
            export.require_replaceable(path)
            try:
                export.write(path, text(printable(" ".join(cause.splitlines()))))
            except InputError:
                # Not even a full disk may leave the earlier verdict.
                with suppress(OSError):
                    os.truncate(path, 0)
                raise


class Judging(TyperCommand):
    """A command that claims its files before it reads its options, which may be faulty."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        self._paths = {} if "--help" in args else _named_in(args)
        self._claim(_STARTED)
        with self._reporting():
            return super().parse_args(ctx, args)

    def invoke(self, ctx: Any) -> Any:
        with self._reporting():
            return super().invoke(ctx)

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except NoVerdict as stop:
            self._claim(stop.cause)
            raise
        except Exception as error:
            # typer does not export the class of its usage errors.
            if hasattr(error, "format_message"):
                self._claim(error.format_message())
            raise

    def _claim(self, cause: str) -> None:
        for name, path in self._paths.items():
            # The command itself refuses such a path, with the right exit code.
            with suppress(InputError):
                claim(cause, **{name: path})


def _named_in(arguments: Sequence[str]) -> dict[str, Path]:
    flags = {}
    for word, following in zip(arguments, [*arguments[1:], ""], strict=False):
        flag, equals, value = word.partition("=")
        if flag.startswith("--") and (equals or not following.startswith("--")):
            flags[flag[2:]] = value if equals else following
    given = (_named_in_config(Path(flags["config"])) if "config" in flags else {}) | flags
    return {name: Path(given[name]) for name in _FILES if given.get(name)}


def _named_in_config(config: Path) -> dict[str, str]:
    values: dict[Any, Any] = {}
    # A pipe can be read only once, and is left to the command.
    if not is_stream(config):
        try:
            values = read_yaml(config)
        except InputError:
            # A slip on another line must not keep the earlier verdict in place.
            with suppress(OSError, yaml.YAMLError), config.open(errors="replace") as file:
                for line in re.findall(r"(?im)^(?:--)?(?:junit|markdown): .*", file.read(2**20)):
                    values |= yaml.safe_load(line)
    return {option_name(key): value for key, value in values.items() if isinstance(value, str)}
