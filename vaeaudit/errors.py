"""Faults that the user can mend. The command line prints them in one message and exits 2."""


class InputError(Exception):
    """A file or setting cannot be used. The message, in plain text, names cause and remedy."""


class AdapterError(InputError):
    """An adapter cannot be loaded, or breaks the interface."""


class Unfinished(Exception):
    """A run stopped early and can go on. The command line prints the message and exits 3."""
