"""Tell what kind of data the user gave, and open it with the right reader."""

import os
import re
import zipfile
import zlib
from collections.abc import Callable
from dataclasses import replace
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from safetensors import SafetensorError
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from vaeaudit.data.arrays.stored import StoredArray
from vaeaudit.data.readers import (
    cifar,
    data_frame,
    idx,
    image_files,
    lmdb_images,
    numpy_files,
    safetensors_file,
    text_table,
    torch_dataset,
)
from vaeaudit.data.readers.fitting import fitted
from vaeaudit.data.readers.listing import list_files, with_suffix, without_masks
from vaeaudit.data.source import Request, Source, listed
from vaeaudit.errors import InputError

#: Each reader, with the names and the first bytes that mark its files. The first to fit reads.
_READERS: list[tuple[Callable[[Path, Request], Source | StoredArray], list[str], list[bytes]]] = [
    (lmdb_images.read, [lmdb_images.DATA_FILE], []),
    (image_files.read, [f"*{suffix}" for suffix in image_files.SUFFIXES], []),
    (numpy_files.read, ["*.np[yz]"], [b"\x93NUMPY", b"PK\x03\x04"]),
    (safetensors_file.read, ["*.safetensors"], []),
    (cifar.read, ["*batch*.bin"], [b"\x80"]),
    (idx.read, [], [idx.GZIP_MAGIC, *idx.MAGIC]),
    (text_table.read, [f"*{end}" for end in (*text_table.SUFFIXES, ".txt", ".dat", ".data")], []),
]
#: What reading a cut or corrupted file can raise.
_DAMAGE = (ValueError, EOFError, zlib.error, zipfile.BadZipFile, SafetensorError)
_KINDS = (
    "Give a folder of images or tables, an image, a CSV or TSV table, an .npy, .npz, "
    ".safetensors or IDX file, a CIFAR-10 batch, or an LMDB folder."
)
_KEYED = re.compile(r"(.+?\.(?:npz|safetensors)):(.+)", re.IGNORECASE)
# In order of preference. NVAE is evaluated on validation.lmdb even where there is a test.lmdb.
_HELD_OUT = (r"(?<![a-z])val(id|idation)?(?![a-z])", r"(?<![a-z])(test|t10k)(?![a-z])", "")


def open_source(data: Any, request: Request) -> Source:
    if not isinstance(data, str | os.PathLike):
        return fitted(_from_memory(data, request), request)
    if not os.fspath(data):
        raise InputError(f"The path of the data is empty. {_KINDS}")
    path = Path(data).expanduser()
    if (keyed := _KEYED.fullmatch(str(path))) and not path.exists():
        path, request = Path(keyed[1]), replace(request, key=keyed[2])
    try:
        return (_from_folder if path.is_dir() else _from_file)(path, request)
    except OSError as error:
        raise InputError(
            f"Cannot read {error.filename or path}: {error.strerror or error}. Check the path."
        ) from error


def _from_memory(data: Any, request: Request) -> Source | StoredArray:
    values, labels = data if isinstance(data, tuple | list) and len(data) == 2 else (data, None)
    if isinstance(values, Tensor | np.ndarray):
        return StoredArray(
            "data", values.detach() if isinstance(values, Tensor) else values, labels
        )
    if isinstance(values, Dataset | DataLoader):
        return torch_dataset.read(values, labels, request)
    if isinstance(values, pd.DataFrame):
        return data_frame.read(values, labels, request)
    raise InputError(
        f"Cannot use a {type(values).__name__} as data. Give a path, a tensor, a NumPy array, a "
        "DataFrame, a torch Dataset or DataLoader, or a pair of one of these and its labels."
    )


def _from_folder(root: Path, request: Request) -> Source:
    names, spec = list_files(root), request.spec
    if spec.is_image and (split := _dataset_split(root, names)):
        source = _from_file(root / split, request)
        if split := split.removesuffix(lmdb_images.DATA_FILE).rstrip("/"):
            source.notes.insert(0, f"Of the folder's files, only {split} was read.")
        return source
    pictures, notes = with_suffix(names, image_files.SUFFIXES)
    tables, table_notes = with_suffix(names, text_table.SUFFIXES)
    if tables and not spec.is_image:
        return fitted(text_table.read_all(root, tables, request, table_notes), request)
    if pictures:
        pictures, masks = without_masks(pictures)
        return image_files.ImageFiles(root, pictures, request.channels(root), notes + masks)
    kind = "images" if spec.is_image else "CSV or TSV tables"
    remedy = f"If the data is one of its files ({listed(names, 4)}), give that file's path."
    raise InputError(f"{root} holds no {kind}. {remedy if names else _KINDS}")


def _dataset_split(root: Path, names: list[str]) -> str | None:
    """Return the file of the held-out split, if the folder is an IDX, CIFAR or LMDB dataset."""
    splits = [
        name
        for name in names
        if not name.lower().endswith(image_files.SUFFIXES)
        and (
            name.rpartition("/")[2] == lmdb_images.DATA_FILE
            or idx.IMAGES_NAME.search(name)
            or cifar.BATCH_NAME.search(name)
        )
    ]
    # torchvision keeps each IDX file both packed and unpacked.
    splits = [name for name in splits if f"{name}.gz" not in splits]
    for pattern in _HELD_OUT:
        matches = [name for name in splits if re.search(pattern, name.lower())]
        if len(matches) > 1:
            raise InputError(f"{root} holds several datasets: {listed(matches)}. Give one of them.")
        if matches:
            return matches[0]
    return None


def _from_file(path: Path, request: Request) -> Source:
    if path.exists() and not path.is_file():
        raise InputError(f"{path} is a pipe or a device. Save the data to a file first.")
    with path.open("rb") as file:
        head = file.read(16)
    if not head:
        raise InputError(f"{path} is empty. Copy it again.")
    for read, names, starts in _READERS:
        if any(fnmatch(path.name.lower(), name) for name in names) or head.startswith((*starts,)):
            try:
                found = read(path, request)
            except _DAMAGE as error:
                raise InputError(f"{path} is truncated or damaged. Copy it again.") from error
            return fitted(found, request)
    raise InputError(f"{path} is not data of a known kind. {_KINDS}")
