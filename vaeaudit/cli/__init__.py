"""The command line. `commands/` has the commands, and the files beside it what they share."""

from vaeaudit.cli.app import main as main
