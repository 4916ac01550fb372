"""`vaeaudit adapter`: commands for people who write adapters."""

import inspect

import typer

from vaeaudit.cli.exits import guarded
from vaeaudit.errors import InputError
from vaeaudit.text import printable

adapter_app = typer.Typer(help="List, write and check adapters.", no_args_is_help=True)


@adapter_app.command("list")
@guarded
def list_adapters() -> None:
    """Show the bundled adapters and the installed plugins, and whether each one loads."""
    from vaeaudit.adapters.registry import bundled_plugins, installed_plugins

    for plugin in [*bundled_plugins(), *installed_plugins()]:
        try:
            about = (inspect.getdoc(plugin.load()) or "").partition("\n")[0]
        except InputError as error:
            about = f"BROKEN: {error}"
        print(printable(f"{plugin.name} ({plugin.package})"))
        print(printable(f"    {about}"))
