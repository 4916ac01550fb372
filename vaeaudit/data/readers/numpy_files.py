"""Read .npy and .npz files. Neither is unpickled."""

import zipfile
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy

from vaeaudit.data.arrays.keys import choose_arrays
from vaeaudit.data.arrays.stored import StoredArray
from vaeaudit.data.arrays.unpack import unpack
from vaeaudit.data.source import Request
from vaeaudit.errors import InputError


def read(path: Path, request: Request) -> StoredArray:
    with path.open("rb") as file:
        if file.read(2) == b"PK":
            return _read_npz(path, request)
        file.seek(0)
        _require_plain(_header(file)[2], path)
    return StoredArray(path.name, np.load(path, mmap_mode="r", allow_pickle=False))


def _read_npz(path: Path, request: Request) -> StoredArray:
    with zipfile.ZipFile(path) as archive:

        def array(key: str) -> np.ndarray:
            with archive.open(f"{key}.npy") as file:
                shape, fortran, dtype = _header(file)
                _require_plain(dtype, path)
                values = unpack(file, dtype, shape[::-1] if fortran else shape, path)
                return values.T if fortran else values

        shapes = {}
        for name in archive.namelist():
            if name.endswith(".npy"):
                with archive.open(name) as file:
                    shapes[name.removesuffix(".npy")] = _header(file)[0]
        if not shapes:
            raise InputError(
                f"{path} is an archive without NumPy arrays. Unpack a folder of images, save a "
                "spreadsheet as CSV, and save tensors as .safetensors or .npy."
            )
        inputs, labels, notes = choose_arrays(shapes, path, request)
        return StoredArray(path.name, array(inputs), array(labels) if labels else None, notes)


def _header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    old = npy.read_magic(file) == (1, 0)
    return (npy.read_array_header_1_0 if old else npy.read_array_header_2_0)(file)


def _require_plain(dtype: np.dtype, path: Path) -> None:
    if dtype.hasobject:
        raise InputError(
            f"{path} holds pickled Python objects, which could run code. Save inputs as one "
            "array of uint8 or float32, and labels as numbers or with .astype(str)."
        )
