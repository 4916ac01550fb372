"""Put a result's files into a folder, all or none, and never over a file that is there."""

import json
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path

from vaeaudit.common.hashing import hash_path
from vaeaudit.errors import InputError

REPORT = "report.json"
SAMPLES = "samples.csv"
CURVES = "curves.csv"
SUMMARY = "summary.csv"
TENSORS = "inputs.safetensors"
REPORT_PAGE = "report.html"
VERDICT = "verdict.json"
AUDIT_FILES = (REPORT, SAMPLES, CURVES, SUMMARY, TENSORS, REPORT_PAGE, VERDICT)
_ANY_RESULT = (*AUDIT_FILES, "scores.json", "scores.csv", "scores.html")

#: Where a run keeps its finished work until the result is whole and delivered.
UNFINISHED = ".unfinished"
_STAGING = ".vaeaudit-writing-"
#: Lists the hashes of the staged files, by which those already moved are known after a kill.
_MANIFEST = ".manifest"


def in_the_way(folder: Path, names: Iterable[str]) -> list[Path]:
    """Return the files that a result with these `names` would overwrite."""
    if os.path.lexists(folder) and not folder.is_dir():
        return [folder]
    ours = {file for staging in _stagings(folder) for file in _half_moved(staging)}
    files = (folder / name for name in names)
    return [file for file in files if os.path.lexists(file) and file not in ours]


def require_free(folder: Path, names: Iterable[str] = _ANY_RESULT) -> None:
    """Refuse a folder that cannot take a result. Call this before any long work."""
    try:
        if taken := in_the_way(folder, names):
            raise InputError(
                f"{taken[0]} exists already, and is never overwritten. Choose a new --out, or "
                "move it away."
            )
        nearest = next(p for p in (folder, *folder.absolute().parents) if os.path.lexists(p))
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise InputError(
            f"Cannot write to {folder}: {error.strerror}. Choose another --out."
        ) from error


def publish(folder: Path, write: Callable[[Path], None], *, last: str) -> Path:
    """Let `write` fill a staging folder, then move its files to `folder` and return that.

    The file `last` marks a whole result and is moved last.
    """
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for stopped in _stagings(folder):
            if _half_moved(stopped):
                _withdraw(stopped)
        # Staging inside the folder also works where that is a mount point.
        staging = Path(tempfile.mkdtemp(prefix=_STAGING, dir=folder))
        taken: list[Path] = []
        try:
            write(staging)
            names = sorted((file.name for file in staging.iterdir()), key=last.__eq__)
            if taken := in_the_way(folder, names):
                raise InputError(
                    f"{taken[0]} appeared during the run, and is never overwritten. Move it "
                    f"away. The new files are in {staging}."
                )
            _move(staging, names)
        finally:
            if not taken:
                _withdraw(staging)
    except OSError as error:
        raise InputError(
            f"Cannot write to {folder}: {error.strerror}. Free some space or choose another --out."
        ) from error
    return folder


def remove_stagings(folder: Path) -> None:
    """Remove what earlier attempts staged. The caller must have the folder to itself."""
    for staging in _stagings(folder):
        _withdraw(staging)


def _move(staging: Path, names: list[str]) -> None:
    hashes = {name: hash_path(staging / name) for name in names}
    (staging / _MANIFEST).write_text(json.dumps(hashes), encoding="utf-8")
    for name in (_MANIFEST, *names):
        with (staging / name).open("rb+") as written:
            os.fsync(written.fileno())
    for name in names:
        (staging / name).rename(staging.parent / name)


def _stagings(folder: Path) -> list[Path]:
    return list(folder.glob(f"{_STAGING}*"))


def _half_moved(staging: Path) -> list[Path]:
    """Return the files that left `staging` before a stop, unless all did."""
    try:
        hashes = json.loads((staging / _MANIFEST).read_bytes())
    except OSError, ValueError:
        return []
    left = {file.name for file in staging.iterdir()} - {_MANIFEST}
    moved = (file for file in staging.parent.iterdir() if file.name in hashes.keys() - left)
    return [f for f in moved if hash_path(f) == hashes[f.name]] if left else []


def _withdraw(staging: Path) -> None:
    for file in _half_moved(staging):
        file.unlink()
    shutil.rmtree(staging)
