"""Read .npy, .npz and .safetensors files. None of them is unpickled."""

import math
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Collection
from io import BufferedIOBase
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy
from safetensors import SafetensorError, safe_open

from vaeaudit.data.arrays import Stored
from vaeaudit.data.source import listed
from vaeaudit.errors import InputError

#: Most bytes that a compressed array may unpack to.
MAX_UNPACKED_BYTES = 64 * 2**30
#: A larger compressed array is unpacked to a temporary file, so that memory stays flat.
IN_MEMORY_BYTES = 64 * 2**20
#: What reading a cut or corrupted file can raise.
DAMAGE = (ValueError, EOFError, zlib.error, zipfile.BadZipFile, SafetensorError)

# Names of the inputs and of their labels: ours, then those of Keras, MedMNIST and np.savez.
_NAMES = {
    "images": "labels",
    "inputs": "labels",
    "data": "labels",
    "x": "y",
    "x_test": "y_test",
    "test_images": "test_labels",
}

Stream = IO[bytes] | BufferedIOBase


def read_npy(path: Path) -> Stored:
    with path.open("rb") as file:
        _header(file, path)
    return Stored(path.name, np.load(path, mmap_mode="r", allow_pickle=False))


def read_npz(path: Path) -> Stored:
    with zipfile.ZipFile(path) as archive:

        def array(key: str) -> np.ndarray:
            with archive.open(f"{key}.npy") as file:
                shape, fortran, dtype = _header(file, path)
                values = unpack(file, dtype, shape[::-1] if fortran else shape, path)
                return values.T if fortran else values

        keys = [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]
        if not keys:
            raise InputError(
                f"{path} is an archive without NumPy arrays. Unpack a folder of images, save a "
                "spreadsheet as CSV, and save tensors as .safetensors or .npy."
            )
        inputs, labels, notes = _choose(keys, path)
        return Stored(path.name, array(inputs), array(labels) if labels else None, notes)


def read_safetensors(path: Path) -> Stored:
    with safe_open(path, "pt") as file:
        inputs, labels, notes = _choose(file.keys(), path)
        return Stored(
            path.name, file.get_tensor(inputs), file.get_tensor(labels) if labels else None, notes
        )


def unpack(stream: Stream, dtype: np.dtype, shape: tuple[int, ...], path: Path) -> np.ndarray:
    """Return the rest of `stream`, which may be compressed, as an array."""
    size = math.prod(shape) * dtype.itemsize
    if size <= IN_MEMORY_BYTES:
        # Asking for one byte more reaches the end, where the checksum is verified.
        return np.frombuffer(stream.read(size + 1), dtype).reshape(shape)
    room = min(MAX_UNPACKED_BYTES, shutil.disk_usage(tempfile.gettempdir()).free)
    if size > room:
        raise InputError(
            f"{path} claims {size / 2**30:,.1f} GiB, but at most {room / 2**30:.1f} GiB can be "
            "unpacked here. Check that the file is whole, or save it as .npy."
        )
    with tempfile.TemporaryFile() as spool:
        while block := stream.read(min(2**20, size + 1 - spool.tell())):
            spool.write(block)
        spool.flush()
        return np.memmap(spool, dtype, "r").reshape(shape)


def _header(file: IO[bytes], path: Path) -> tuple[tuple[int, ...], bool, np.dtype]:
    old = npy.read_magic(file) == (1, 0)
    shape, fortran, dtype = (npy.read_array_header_1_0 if old else npy.read_array_header_2_0)(file)
    if dtype.hasobject:
        raise InputError(
            f"{path} holds pickled Python objects, which could run code. Save inputs as one "
            "array of uint8 or float32, and labels as numbers or with .astype(str)."
        )
    return shape, fortran, dtype


def _choose(keys: Collection[str], path: Path) -> tuple[str, str | None, list[str]]:
    """Return the key of the inputs, that of their labels, and a note if others are left out."""
    spelled = {key.lower(): key for key in keys}
    inputs = next((name for name in _NAMES if name in spelled), None)
    if inputs is None and len(others := spelled.keys() - {"labels"}) == 1:
        (inputs,) = others
    if inputs is None:
        raise InputError(
            f"{path} holds {listed(sorted(keys)) or 'no arrays'}. Name the array of inputs "
            "'images' or 'inputs', and its labels, if any, 'labels'."
        )
    labels = spelled.get(_NAMES.get(inputs, "labels")) or spelled.get("labels")
    unused = sorted(set(keys) - {spelled[inputs], labels})
    note = f"Read {spelled[inputs]!r} from {path.name} and left out {listed(unused)}."
    return spelled[inputs], labels, [note] if unused else []
