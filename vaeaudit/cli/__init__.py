"""The command line. Each command has a thin module that imports heavy packages only when run."""

from vaeaudit.cli.app import main as main
