"""Create an output folder whole or not at all, and never over another run's."""

import itertools
import os
import shutil
import tempfile
import uuid
from collections.abc import Callable
from pathlib import Path

from vaeaudit.errors import InputError

#: Where a run keeps its finished work until the result is whole.
UNFINISHED = ".unfinished"
STAGING = ".writing"


def is_taken(folder: Path) -> bool:
    """Say whether `folder` holds anything but an unfinished run."""
    return folder.exists() and (not folder.is_dir() or bool(_entries(folder)))


def require_free(folder: Path) -> None:
    """Refuse a folder that is in use or cannot be written. Call this before any long work."""
    try:
        if is_taken(folder):
            raise InputError(
                f"{folder} exists already, and results are never overwritten. Choose a new "
                "--out, or remove it."
            )
        nearest = next(p for p in (folder, *folder.absolute().parents) if os.path.lexists(p))
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise InputError(
            f"Cannot write to {folder}: {error.strerror}. Choose another --out."
        ) from error


def publish(folder: Path, write: Callable[[Path], None], *, last: str) -> Path:
    """Let `write` fill a staging folder, then move its files to `folder` and return that.

    The file `last` marks a whole result and is moved last. If another run has taken `folder`
    since `require_free`, the files go to `folder-2`, so that neither run's work is lost.
    """
    try:
        staging = _claim(folder)
        try:
            write(staging)
            for file in sorted(staging.iterdir(), key=lambda file: file.name == last):
                with file.open("rb+") as written:
                    os.fsync(written.fileno())
                file.rename(staging.parent / file.name)
        finally:
            shutil.rmtree(staging)
    except OSError as error:
        raise InputError(
            f"Cannot write to {folder}: {error.strerror}. Free some space or choose another --out."
        ) from error
    return staging.parent


def write_text(path: Path, text: str) -> None:
    """Write one report file, so that no reader sees half of it."""
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.is_symlink() or (path.exists() and not path.is_file()):
            # /dev/stdout, a pipe or a link is to be written through, not replaced.
            path.write_text(text, encoding="utf-8")
        else:
            partial.write_text(text, encoding="utf-8")
            partial.replace(path)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Choose another path.") from error


def _claim(folder: Path) -> Path:
    # Staging inside the folder also works where that is a mount point, which cannot be renamed
    # over. Only one process can create it.
    numbered = (
        folder.resolve().with_name(f"{folder.resolve().name}-{n}") for n in itertools.count(2)
    )
    for candidate in itertools.chain([folder], numbered):
        staging = candidate / STAGING
        try:
            staging.mkdir(parents=True)
        except FileExistsError:
            continue
        if _entries(candidate) == [staging]:
            break
        staging.rmdir()
    return staging


def _entries(folder: Path) -> list[Path]:
    return [entry for entry in folder.iterdir() if entry.name != UNFINISHED]
