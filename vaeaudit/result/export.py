"""Write a single file that the user named, and never over one that vaeaudit did not write."""

import mmap
import os
import re
import sys
import uuid
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from vaeaudit.errors import InputError

#: Who a plot's metadata says made it.
PLOT_CREATOR = "vaeaudit compare"


@dataclass(frozen=True)
class Export:
    """A kind of file. It may replace an empty file, or an earlier one of its kind."""

    name: str
    #: Matches the whole of such a file, so that one with the user's text around it is not ours.
    pattern: str

    def require_replaceable(self, path: Path) -> None:
        try:
            if is_stream(path) or not path.exists() or self._is_ours(path):
                return
        except OSError as error:
            raise _unwritable(path, error) from error
        raise InputError(
            f"{path} exists already and is not {self.name}, so it is left alone. Choose another "
            "path, or remove it."
        )

    def write(self, path: Path, content: str | bytes) -> None:
        """Write the file so that no reader sees half of it."""
        self.require_replaceable(path)
        data = content.encode() if isinstance(content, str) else content
        try:
            if descriptor := _own_stream(path):
                # Opening /dev/stdout anew would empty the log that it is redirected to.
                sys.stdout.flush()
                with open(descriptor, "wb", closefd=False) as stream:
                    stream.write(data)
            elif is_stream(path):
                path.write_bytes(data)
            else:
                _replace(Path(os.path.realpath(path)), data)
        except OSError as error:
            raise _unwritable(path, error) from error

    def _is_ours(self, path: Path) -> bool:
        with path.open("rb") as file:
            if not file.read(1):
                return True
            with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
                return bool(re.fullmatch(self.pattern.encode(), content, re.DOTALL))


PAGE = Export(
    "a page that vaeaudit wrote",
    r"<!doctype html>.*>Drawn by vaeaudit [^<]*</footer>\s*</body>\s*</html>\s*",
)
JUNIT = Export(
    "a verdict that vaeaudit wrote",
    r'<\?xml [^>]*>\s*<testsuites [^>]*name="vaeaudit">.*</testsuites>\s*',
)
STORED_VERDICT = Export("a verdict that vaeaudit stored", r'\{\s*"vaeaudit_verdict":.*')
MARKDOWN = Export(
    "a summary that vaeaudit wrote",
    r"## (\S+ Gate \w+\s|Robustness of ).*\nTo repeat the audit:\s+[^\n]*\s*"
    r"|## \S+ No verdict\s+vaeaudit [^\n]*\s*",
)
COMPARISON = Export(
    "a comparison that vaeaudit wrote",
    r"result,model,x,attack,norm,radius,k_a,metric,conclusive,.*",
)
PLOT = Export(
    "a plot that vaeaudit wrote",
    rf"(.PNG|%PDF|<\?xml).*(Creator\x00|/Creator \(|<dc:title>){PLOT_CREATOR}.*",
)
#: A policy is there to be edited, so an earlier one is the user's.
POLICY = Export("empty", "")


def is_stream(path: Path) -> bool:
    """Say whether `path` is a pipe, a device, or where this process's own output goes."""
    with suppress(OSError):
        return bool(_own_stream(path)) or path.is_fifo() or path.is_char_device()
    return False


def _own_stream(path: Path) -> int | None:
    for descriptor in (1, 2):
        with suppress(OSError):
            if os.path.samestat(path.stat(), os.fstat(descriptor)):
                return descriptor
    return None


def _replace(path: Path, data: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".vaeaudit-{uuid.uuid4().hex}")
    try:
        partial.write_bytes(data)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _unwritable(path: Path, error: OSError) -> InputError:
    return InputError(f"Cannot write {path}: {error.strerror}. Choose another path.")
