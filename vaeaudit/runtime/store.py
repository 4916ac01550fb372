"""Finished work on disk, so that a run that was stopped can go on."""

import hashlib
import itertools
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

import safetensors.torch
from filelock import FileLock, Timeout

from vaeaudit.errors import InputError, Unfinished
from vaeaudit.result import Result, load_result
from vaeaudit.result.folder import (
    AUDIT_FILES,
    REPORT,
    UNFINISHED,
    in_the_way,
    remove_stagings,
    require_free,
)
from vaeaudit.runtime.batching import Columns

#: What a run's results depend on, by the name that a message gives it.
Fingerprint = Mapping[str, object]
_FINGERPRINT, _PARTIAL, _LOCK = "fingerprint.json", "partial", "lock"


class Store:
    """Each piece is named by its place in the run, its key, and a hash of content and audit."""

    def __init__(self, folder: Path, fingerprint: Fingerprint) -> None:
        #: The result folder.
        self.folder = folder
        #: The whole result, if an earlier attempt was stopped after saving it.
        self.result: Result | None = None
        #: An earlier attempt left work that is used.
        self.resumed = False
        self.audit_id = _audit_id(fingerprint)
        self._fingerprint = fingerprint
        self._work = folder / UNFINISHED
        self._count = 0

    def resume(self) -> None:
        """Take over what earlier attempts left, as far as it is whole and of the same audit."""
        with suppress(InputError):
            if (result := load_result(self.folder)).record.audit_id == self.audit_id:
                self.result, self.resumed = result, True
                return
        require_free(self.folder, AUDIT_FILES)
        if self._pieces():
            self._require_same_audit()
        # Later pieces build on earlier ones, which another device would compute a little
        # differently. So all that follow a damaged piece go with it.
        whole = True
        for piece in self._pieces():
            whole = whole and self._is_next(piece)
            if whole:
                self._count += 1
            else:
                piece.unlink()
        self.resumed = self._count > 0
        sealed = {"id": self.audit_id, "of": self._fingerprint}
        self._write(_FINGERPRINT, json.dumps(sealed).encode())

    def load(self, key: str) -> list[Columns]:
        files = sorted(self._work.glob(f"*-{_digest(key.encode())}-*.safetensors"))
        return [safetensors.torch.load(file.read_bytes()) for file in files]

    def save(self, key: str, columns: Columns) -> None:
        content = safetensors.torch.save(columns)
        self._write(self._name(_digest(key.encode()), content), content)
        self._count += 1

    def discard(self) -> None:
        remove_stagings(self.folder)
        with suppress(OSError):
            for file in (*self._pieces(), *(self._work / n for n in (_FINGERPRINT, _PARTIAL))):
                file.unlink(missing_ok=True)
            (self._work / _LOCK).unlink(missing_ok=True)
            self._work.rmdir()

    def _pieces(self) -> list[Path]:
        return sorted(self._work.glob("*-*.safetensors"))

    def _name(self, key: str, content: bytes) -> str:
        seal = _digest(f"{self.audit_id}{key}".encode() + content)
        return f"{self._count:08}-{key}-{seal}.safetensors"

    def _is_next(self, piece: Path) -> bool:
        try:
            return piece.name == self._name(piece.name.split("-")[1], piece.read_bytes())
        except OSError:
            return False

    def _write(self, name: str, content: bytes) -> None:
        partial = self._work / _PARTIAL
        try:
            with partial.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(self._work / name)
        except OSError as error:
            raise Unfinished(f"Cannot write to {self.folder}: {error.strerror}.") from error

    def _require_same_audit(self) -> None:
        try:
            sealed = json.loads((self._work / _FINGERPRINT).read_bytes())
            stored = sealed["of"] if sealed["id"] == _audit_id(sealed["of"]) else None
        except OSError, ValueError, KeyError, TypeError:
            stored = None
        # Without a sound fingerprint, each piece's own hash says whether it is of this audit.
        now = json.loads(json.dumps(self._fingerprint))
        if stored and (changed := [name for name in now if stored.get(name) != now[name]]):
            raise InputError(
                f"{self.folder} holds an unfinished run that differs in: {', '.join(changed)}. "
                "Repeat that run's command, choose another --out, or remove the folder."
            )


def require_usable(folder: Path) -> None:
    """Refuse a folder that can neither take a result nor holds one that is still to deliver."""
    if not (_is_unfinished(folder) and (folder / REPORT).is_file()):
        require_free(folder, AUDIT_FILES)


def default_folder(parent: Path, model: str, fingerprint: Fingerprint) -> Path:
    """Return the folder of this run's unfinished work under `parent`, or else a new one."""
    stem = "".join(char if char.isalnum() else "_" for char in Path(model).stem)[:40]
    name = f"{stem}-{_audit_id(fingerprint)[:8]}"
    folders = (parent / (name if n == 1 else f"{name}-{n}") for n in itertools.count(1))
    return next(f for f in folders if _is_unfinished(f) or not in_the_way(f, AUDIT_FILES))


@contextmanager
def opened_store(folder: Path, fingerprint: Fingerprint) -> Iterator[Store]:
    """Lock `folder` for this process, and keep its work only if it is of the same audit."""
    require_usable(folder)
    lock = FileLock(folder / UNFINISHED / _LOCK, timeout=0)
    try:
        (folder / UNFINISHED).mkdir(parents=True, exist_ok=True)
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
        store = Store(folder, fingerprint)
        store.resume()
        yield store
    finally:
        lock.release()


def _is_unfinished(folder: Path) -> bool:
    return os.path.isdir(folder / UNFINISHED)  # noqa: PTH112 (never raises)


def _audit_id(fingerprint: Fingerprint) -> str:
    return _digest(json.dumps(fingerprint, sort_keys=True).encode())


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:24]
