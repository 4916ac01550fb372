"""The folder of one hardening, with the state from which a stopped one goes on."""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock, Timeout

from vaeaudit.adapters.checkpoint import read_checkpoint
from vaeaudit.errors import InputError, Unfinished
from vaeaudit.result.folder import require_free
from vaeaudit.runtime.store import Fingerprint

_WORK = ".hardening"


class Folder:
    """Of several processes, only the first has one."""

    def __init__(self, path: Path) -> None:
        self.path, self._work = path, path / _WORK
        self._state = self._work / "state.pt"

    @contextmanager
    def claimed(self, names: list[str]) -> Iterator[None]:
        """Lock the folder. Unless work goes on in it, none of `names` may be there."""
        require_free(self.path, () if self._state.is_file() else names)
        self._work.mkdir(parents=True, exist_ok=True)
        try:
            held = FileLock(self._work / "lock").acquire(timeout=0)
        except Timeout:
            raise InputError(
                f"Another run is writing to {self.path}. Wait for it, or choose another --out."
            ) from None
        try:
            with held:
                yield
        except (Unfinished, KeyboardInterrupt) as stop:
            vars(stop)["__notes__"] = [f"The same command goes on with the work in {self.path}."]
            raise
        finally:
            if not self._state.is_file():
                shutil.rmtree(self._work, ignore_errors=True)

    def load(self, fingerprint: Fingerprint) -> dict[str, Any] | None:
        if not self._state.is_file():
            return None
        try:
            saved = read_checkpoint(self._state)
        except InputError:
            raise InputError(f"{self._state} is damaged. Remove {self.path}.") from None
        stored, now = json.loads(saved["of"]), json.loads(json.dumps(fingerprint))
        if changed := [name for name in now if stored.get(name) != now[name]]:
            raise InputError(
                f"{self.path} holds an unfinished run that differs in: {', '.join(changed)}. "
                "Repeat that run's command, choose another --out, or remove the folder."
            )
        return dict(saved["state"])

    def save(self, fingerprint: Fingerprint, state: dict[str, Any]) -> None:
        partial = self._work / "partial"
        with self._writing():
            with partial.open("wb") as file:
                torch.save({"of": json.dumps(fingerprint), "state": state}, file)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(self._state)

    @contextmanager
    def staging(self) -> Iterator[Path]:
        """Yield an empty folder, from which whole files can be moved into this one."""
        staging = self._work / "staging"
        shutil.rmtree(staging, ignore_errors=True)
        with self._writing():
            staging.mkdir()
            yield staging
        shutil.rmtree(staging, ignore_errors=True)

    def finish(self) -> None:
        self._state.unlink()

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise Unfinished(f"Cannot write to {self.path}: {error.strerror}.") from error
