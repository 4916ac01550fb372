"""Read a checkpoint without running code from it."""

import copy
import os
import pickle
import warnings
import zipfile
from _compat_pickle import IMPORT_MAPPING, NAME_MAPPING
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import IO, Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file

from vaeaudit.errors import InputError
from vaeaudit.runtime.hardware import require_memory

#: Most bytes of a zip checkpoint's pickle, which holds structure but no tensor values.
MAX_PICKLE_BYTES = 256 * 2**20
# The older non-zip format starts with three small pickles before the saved object.
_LEGACY_PICKLES = 4
_RESAVE = "Copy it again, or save the weights with torch.save(model.state_dict(), path)."
_already_read: ContextVar[dict[Path, Any] | None] = ContextVar("already_read", default=None)


@contextmanager
def reading_once() -> Iterator[None]:
    """Let every adapter that is asked about a file share one reading of it."""
    token = _already_read.set({})
    try:
        yield
    finally:
        _already_read.reset(token)


def read_checkpoint(path: str | os.PathLike[str]) -> Any:
    """Return what a safetensors or `torch.save` file holds, with every tensor on the CPU.

    The format is told from the content. An object of a class that torch does not know comes
    back as an inert stand-in that only keeps its attributes (or items); the class is never
    imported or called.
    """
    path = Path(path)
    known = _already_read.get()
    if known is None:
        return _read(path)
    if path not in known:
        known[path] = _read(path)
    # An adapter that pops from its copy must not take the entry from the next one.
    return copy.copy(known[path])


def _read(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            head = file.read(9)
    except OSError as error:
        raise InputError(
            f"Cannot open the checkpoint {path}: {error.strerror}. Give the path of a "
            "checkpoint file."
        ) from error
    if head[8:] == b"{":
        return _read_safetensors(path)
    if not head.startswith((b"PK", b"\x80")):
        raise InputError(
            f"{path} is not a checkpoint: it is neither a safetensors nor a torch.save file. "
            "If it came from Git LFS or a download, fetch it again."
        )
    try:
        return _read_torch(path, zipped=head.startswith(b"PK"))
    except InputError:
        raise
    except Exception as error:
        # A damaged pickle can fail with an error of any type.
        raise InputError(
            f"The checkpoint {path} is truncated, damaged, or cannot be read without running "
            f"code from it. {_RESAVE}"
        ) from error


def _read_safetensors(path: Path) -> dict[str, torch.Tensor]:
    require_memory(path.stat().st_size, f"The checkpoint {path}")
    try:
        return load_file(path)
    except SafetensorError as error:
        raise InputError(
            f"The checkpoint {path} is truncated or damaged ({error}). Copy it again."
        ) from error


def _read_torch(path: Path, *, zipped: bool) -> Any:
    survey = _Survey()
    compressed = False
    if zipped:
        with zipfile.ZipFile(path) as archive:
            entries = archive.infolist()
            require_memory(sum(entry.file_size for entry in entries), f"The checkpoint {path}")
            compressed = any(entry.compress_type != zipfile.ZIP_STORED for entry in entries)
            structure = next(entry for entry in entries if entry.filename.endswith("/data.pkl"))
            if structure.file_size > MAX_PICKLE_BYTES:
                raise InputError(
                    f"The checkpoint {path} holds over {MAX_PICKLE_BYTES >> 20} MiB of objects "
                    "other than tensors. Save model.state_dict() alone."
                )
            with archive.open(structure) as file:
                survey.read(file)
    else:
        with path.open("rb") as file:
            for _ in range(_LEGACY_PICKLES):
                survey.read(file)
    require_memory(sum(survey.storage_bytes.values()), f"The checkpoint {path}")
    # An open file keeps torch from choosing a reader by the extension; mapping needs a name.
    mapped = zipped and not compressed and path.suffix != ".safetensors"
    with (
        path.open("rb") as file,
        torch.serialization.safe_globals(survey.stand_ins()),
        warnings.catch_warnings(action="ignore"),
    ):
        return torch.load(
            path if mapped else file, map_location="cpu", weights_only=True, mmap=mapped
        )


class StandIn:
    """Takes the place of any pickled class or function, and keeps only its attributes."""

    #: The built-in container that the pickled class extends, if any.
    container: type | None = None

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        # torch fills only exact dicts and lists, so their subclasses become those.
        return cls.container() if cls.container else super().__new__(cls)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        if isinstance(state, dict):
            vars(self).update(state)


class _Survey:
    """A dry run of a pickle in which every name is inert: it learns which stand-ins it needs."""

    def __init__(self) -> None:
        self.containers: dict[str, type | None] = {}
        self.storage_bytes: dict[str, int] = {}

    def read(self, file: IO[bytes]) -> None:
        survey = self

        class DryRun(pickle.Unpickler):
            def find_class(self, module: str, name: str) -> type:
                module, name = NAME_MAPPING.get((module, name), (module, name))
                return survey._recorder(f"{IMPORT_MAPPING.get(module, module)}.{name}")

            def persistent_load(self, pid: Any) -> None:
                if pid[0] == "storage":
                    # Only float32 is told apart: a lower bound is enough to refuse a false claim.
                    width = 4 if pid[1].__name__ == "torch.FloatStorage" else 1
                    survey.storage_bytes[pid[2]] = width * pid[4]

        DryRun(file, encoding="latin1").load()

    def _recorder(self, name: str) -> type:
        containers = self.containers
        containers.setdefault(name, None)
        members = {
            "__setitem__": lambda *_: containers.update({name: OrderedDict}),
            "extend": lambda *_: containers.update({name: list}),
        }
        return type(name, (StandIn,), members)

    def stand_ins(self) -> list[Any]:
        """Return entries for `safe_globals`. torch prefers its own allowed names to these."""
        return [
            (type(name, (StandIn,), {"container": container}), name)
            for name, container in self.containers.items()
        ]
