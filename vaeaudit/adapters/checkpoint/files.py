"""Tell a checkpoint's format, and read it within the machine's memory."""

import copy
import os
import tarfile
import warnings
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file

from vaeaudit.adapters.checkpoint.pickles import Survey, restricted_pickle
from vaeaudit.errors import InputError
from vaeaudit.runtime.hardware import require_memory

#: Most bytes of a zip checkpoint's pickle, which holds structure but no tensor values.
MAX_PICKLE_BYTES = 256 * 2**20
# The older non-zip format has three small pickles, the saved object, and its storages' keys.
_LEGACY_PICKLES = 5
_RESAVE = "Copy it again, or save the weights with torch.save(model.state_dict(), path)."
Placement = str | Callable[[Any, str], Any]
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


def read_with_storages(path: Path) -> tuple[Any, dict[str, torch.UntypedStorage]]:
    """Return a fresh reading and, of a `torch.save` file, its tensors' memory by key."""
    survey, storages = Survey(), []

    def note(storage: torch.UntypedStorage, _device: str) -> torch.UntypedStorage:
        storages.append(storage)
        return storage

    # Both meet each storage first at the same place in the pickle.
    checkpoint = _read(path, survey, note)
    return checkpoint, dict(zip(survey.storage_bytes, storages, strict=False))


def _read(path: Path, survey: Survey | None = None, place: Placement = "cpu") -> Any:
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
        return _read_torch(path, survey or Survey(), place, zipped=head.startswith(b"PK"))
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


def _read_torch(path: Path, survey: Survey, place: Placement, *, zipped: bool) -> Any:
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
            if structure.filename.replace("/data.pkl", "/constants.pkl") in archive.namelist():
                raise InputError(
                    f"{path} is a TorchScript file, which holds code and is not opened. If you "
                    "trust it, load it with the torch that wrote it, save its state_dict() with "
                    "torch.save, and give the model's class as --adapter model.py:Class."
                )
            with archive.open(structure) as file:
                survey.read(file)
    else:
        _survey_legacy(path, survey)
    require_memory(sum(survey.storage_bytes.values()), f"The checkpoint {path}")
    # An open file keeps torch from choosing a reader by the extension; mapping needs a name.
    mapped = zipped and not compressed and path.suffix != ".safetensors"
    with (
        path.open("rb") as file,
        torch.serialization.safe_globals(survey.stand_ins()),
        warnings.catch_warnings(action="ignore"),
    ):
        # torch's own restricted reader takes only zip files, and the opcodes of protocol 2.
        reader: dict[str, Any] = (
            {"weights_only": True}
            if zipped and survey.protocol <= 2
            else {"weights_only": False, "pickle_module": restricted_pickle(survey)}
        )
        return torch.load(path if mapped else file, map_location=place, mmap=mapped, **reader)


def _survey_legacy(path: Path, survey: Survey) -> None:
    """Refuse all in the older, non-zip format that torch's reader of it would trust."""
    resave = "Save the weights with torch.save(model.state_dict(), path)."
    with path.open("rb") as file:
        if survey.read(file) != torch.serialization.MAGIC_NUMBER:
            raise InputError(
                f"{path} was written by pickle and not by torch.save, so it cannot be read "
                f"without running code from it. {resave}"
            )
        *_, filled = (survey.read(file) for _ in range(_LEGACY_PICKLES - 1))
    if survey.holds_source:
        raise InputError(f"{path} holds a pickled whole model, which is not opened. {resave}")
    # torch would read a tar file unchecked, and leave a storage that is not listed as raw memory.
    if tarfile.is_tarfile(path) or not (
        isinstance(filled, list) and survey.storage_bytes.keys() <= {*filled}
    ):
        raise ValueError("The storages are not laid out as torch.save does it.")
