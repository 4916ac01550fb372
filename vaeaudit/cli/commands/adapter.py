"""`vaeaudit adapter`: commands for people who write adapters."""

import inspect
import shlex
import textwrap
from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

from vaeaudit.catalog.settings import DataSettings, ScoreSettings
from vaeaudit.cli.exits import Exit
from vaeaudit.cli.options import InputOptions
from vaeaudit.common.text import printable
from vaeaudit.errors import InputError


class CheckOptions(DataSettings, InputOptions):
    device: Annotated[str, ScoreSettings.option("device")] = "auto"


def list_adapters() -> None:
    """Show the bundled adapters and the installed plugins, and whether each one loads."""
    from vaeaudit.adapters.registry import bundled_plugins, installed_plugins

    for plugin in [*bundled_plugins(), *installed_plugins()]:
        try:
            about = inspect.cleandoc(plugin.load().__doc__ or "").partition("\n")[0]
        except InputError as error:
            about = f"BROKEN: {error}"
        _show(f"{plugin.name} ({plugin.package})", about)


def new(
    name: Annotated[str, typer.Argument(help="What --adapter will take, such as my-vae.")],
    out: Annotated[Path | None, typer.Option(help="The folder to create. Default: NAME.")] = None,
) -> None:
    """Write an installable adapter package with a passing test."""
    from vaeaudit.adapters.registry import bundled_plugins, installed_plugins
    from vaeaudit.adapters.scaffold import plugin_name, write_package

    plugin, folder = plugin_name(name), out or Path(name)
    for taken in [*bundled_plugins(), *installed_plugins()]:
        if taken.name == plugin:
            raise InputError(f"{taken.package} has an adapter {plugin!r}. Choose another name.")
    write_package(plugin, folder)
    print(printable(f"Wrote {folder}. Install and test it, then put your own model in src/:"))
    print(printable(f"    cd {shlex.quote(str(folder))}"))
    print('    pip install -e ".[test]"\n    pytest')
    print(f"    vaeaudit adapter check --adapter {plugin} --model CHECKPOINT --data INPUTS")


def check(options: CheckOptions) -> Exit:
    """Look for the usual mistakes in an adapter. Exits 2 if there is one."""
    if options.model is None:
        raise InputError("There is no model to check. Add --model.")
    from vaeaudit.auditing.adapter_check import examine

    settings = DataSettings(**options.given(DataSettings))
    findings = examine(options.load(), options.data, settings, options.device)
    for finding in findings:
        outcome = "FAILED" if finding.outcome == "failed" else finding.outcome
        _show(f"{outcome:8}{finding.check}", finding.message, indent=8)
    tally = Counter(finding.outcome for finding in findings)
    print(f"\n{tally['passed']} passed, {tally['failed']} failed, {tally['skipped']} skipped.")
    return Exit.BAD_INPUT if tally["failed"] else Exit.DONE


def _show(title: str, detail: str, indent: int = 4) -> None:
    print(printable(title))
    # Paths stay whole, so that a terminal can link them.
    for line in textwrap.wrap(detail, 80 - indent, break_long_words=False, break_on_hyphens=False):
        print(" " * indent + printable(line))
