"""Keep a closed pipe or a full disk behind stdout or stderr from ending a run."""

import io
import os
import sys
from typing import Any, TextIO


class Outlet(io.RawIOBase):
    """Passes bytes on until that fails, and drops them from then on."""

    def __init__(self, raw: Any) -> None:
        self._raw = raw
        self._fault: OSError | None = None

    @property
    def loss(self) -> OSError | None:
        """Why output was lost. A reader that left, as `head` does, has lost nothing."""
        return None if isinstance(self._fault, BrokenPipeError) else self._fault

    def write(self, data: Any) -> int | None:
        if self._fault is None:
            try:
                return self._raw.write(data)
            except OSError as error:
                self._fault = error
        return len(data)

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return int(self._raw.fileno())

    def isatty(self) -> bool:
        return bool(self._raw.isatty())


def protect_streams() -> Outlet:
    """Replace stdout and stderr with streams that never raise, and return stdout's outlet."""
    sys.stdout, outlet = _protected(sys.stdout)
    sys.stderr, _ = _protected(sys.stderr)
    return outlet


def _protected(stream: TextIO | None) -> tuple[TextIO, Outlet]:
    # Python has None for a stream that was closed from the start.
    raw = getattr(stream.buffer, "raw", stream.buffer) if stream else io.FileIO(os.devnull, "w")
    outlet = Outlet(raw)
    text = io.TextIOWrapper(
        io.BufferedWriter(outlet),
        encoding=stream.encoding if stream else "utf-8",
        # A log in a narrow encoding has no Ω, and that must not end a run.
        errors="backslashreplace",
        line_buffering=True,
    )
    return text, outlet
