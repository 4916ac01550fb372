"""Finished work on disk, so that a run that was stopped can go on."""

import hashlib
import itertools
import json
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import safetensors.torch
from filelock import FileLock, Timeout

from vaeaudit.batching import Columns
from vaeaudit.errors import InputError, Unfinished
from vaeaudit.result.files import FILES
from vaeaudit.result.folder import STAGING, UNFINISHED, is_taken, require_free

#: What a run's results depend on, by the name that a message gives it.
Fingerprint = Mapping[str, object]
_FINGERPRINT = "fingerprint.json"


class Store:
    def __init__(self, folder: Path) -> None:
        #: The result folder.
        self.folder = folder
        self._work = folder / UNFINISHED

    def load(self, key: str) -> list[Columns]:
        files = sorted(self._work.glob(f"{_digest(key)}-*.safetensors"))
        return [safetensors.torch.load(file.read_bytes()) for file in files]

    def save(self, key: str, first_row: int, columns: Columns) -> None:
        self.write(f"{_digest(key)}-{first_row}.safetensors", safetensors.torch.save(columns))

    def write(self, name: str, content: bytes) -> None:
        partial = self._work / "partial"
        try:
            with partial.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(self._work / name)
        except OSError as error:
            raise Unfinished(f"Cannot write to {self.folder}: {error.strerror}.") from error

    def discard(self) -> None:
        # Without its fingerprint, what may be left here no longer claims the result beside it.
        (self._work / _FINGERPRINT).unlink()
        shutil.rmtree(self._work, ignore_errors=True)


def require_usable(folder: Path) -> None:
    """Refuse a folder that holds anything but a run that may go on, or cannot be written."""
    if not _is_unfinished(folder):
        require_free(folder)


def default_folder(parent: Path, model: str, fingerprint: Fingerprint) -> Path:
    """Return the folder of this run's unfinished work under `parent`, or else a new one."""
    stem = "".join(char if char.isalnum() else "_" for char in Path(model).stem)[:40]
    name = f"{stem}-{_digest(json.dumps(fingerprint))[:8]}"
    folders = (parent / (name if n == 1 else f"{name}-{n}") for n in itertools.count(1))
    return next(folder for folder in folders if _is_unfinished(folder) or not is_taken(folder))


@contextmanager
def opened_store(folder: Path, fingerprint: Fingerprint) -> Iterator[Store]:
    """Lock `folder` for this process, and keep its work only if it is of the same audit."""
    require_usable(folder)
    work, store = folder / UNFINISHED, Store(folder)
    lock = FileLock(work / "lock", timeout=0)
    try:
        work.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout:
        raise InputError(
            f"Another run is writing to {folder}. Wait for it, or choose another --out."
        ) from None
    except OSError as error:
        raise InputError(
            f"Cannot write to {folder}: {error.strerror}. Choose another --out."
        ) from error
    try:
        if _is_unfinished(folder) and any(work.glob("*.safetensors")):
            _require_same(folder, fingerprint)
            # The run may have been stopped while it wrote these, from the work that is kept.
            shutil.rmtree(folder / STAGING, ignore_errors=True)
            for name in FILES:
                (folder / name).unlink(missing_ok=True)
        else:
            require_free(folder)
            for orphan in work.glob("*.safetensors"):
                orphan.unlink()
            store.write(_FINGERPRINT, json.dumps(fingerprint).encode())
        yield store
    finally:
        lock.release()


def _require_same(folder: Path, fingerprint: Fingerprint) -> None:
    stored = json.loads((folder / UNFINISHED / _FINGERPRINT).read_bytes())
    now = json.loads(json.dumps(fingerprint))
    if changed := [name for name in now if stored.get(name) != now[name]]:
        raise InputError(
            f"{folder} holds an unfinished run that differs in: {', '.join(changed)}. Repeat that "
            "run's command, choose another --out, or remove the folder."
        )


def _is_unfinished(folder: Path) -> bool:
    return os.path.isfile(folder / UNFINISHED / _FINGERPRINT)  # noqa: PTH113 (never raises)


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:24]
