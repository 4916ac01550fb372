"""Tell what kind of data the user gave, and open it with the right reader."""

import os
import re
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from vaeaudit.catalog.settings import DataSettings
from vaeaudit.data import array_files, cifar, idx, images, lmdb_images, tables
from vaeaudit.data.arrays import ArraySource, Stored, image_array
from vaeaudit.data.columns import Wanted
from vaeaudit.data.labels import Labels
from vaeaudit.data.listing import list_files, with_suffix, without_masks
from vaeaudit.data.prepare import needs_stretch
from vaeaudit.data.series import Rows, Windows
from vaeaudit.data.source import Source, listed
from vaeaudit.data.space import has_own_prepare, shape_in_data, takes_images
from vaeaudit.data.spec import InputSpec
from vaeaudit.errors import InputError

_KINDS = (
    "Give a folder of images or tables, an image, a CSV or TSV table, an .npy, .npz, "
    ".safetensors or IDX file, a CIFAR-10 batch, or an LMDB folder."
)
_CIFAR_NAME = re.compile(r"(^|/)(test_batch|data_batch_\d)(\.bin)?$")
# In order of preference. NVAE is evaluated on validation.lmdb even where there is a test.lmdb.
_HELD_OUT = (r"(?<![a-z])val(id|idation)?(?![a-z])", r"(?<![a-z])(test|t10k)(?![a-z])", "")


def open_source(
    spec: InputSpec, data: Any, settings: DataSettings, features: list[str] | None
) -> Source:
    """Return a reader of `data`. Tables must supply `features`, if they are known."""
    own = has_own_prepare(spec)
    # A `prepare` that changes the number of features leaves only positions for names.
    known = None if own and features and features[0] == "0" else features
    wanted = Wanted(settings, None if own else spec.input_shape[0], known)
    if not isinstance(data, str | os.PathLike):
        return _from_memory(spec, data, wanted)
    if not os.fspath(data):
        raise InputError(f"The path of the data is empty. {_KINDS}")
    path = Path(data).expanduser()
    try:
        return (_from_folder if path.is_dir() else _from_file)(spec, path, wanted)
    except OSError as error:
        raise InputError(
            f"Cannot read {error.filename or path}: {error.strerror or error}. Check the path."
        ) from error


def _from_memory(spec: InputSpec, data: Any, wanted: Wanted) -> Source:
    values, labels = data if isinstance(data, tuple | list) and len(data) == 2 else (data, None)
    if isinstance(values, Tensor):
        return _from_array(spec, Stored("data", values.detach(), labels), wanted)
    if isinstance(values, np.ndarray):
        return _from_array(spec, Stored("data", values, labels), wanted)
    # Whoever holds a DataFrame has imported pandas, and nobody else should wait for it.
    if (pandas := sys.modules.get("pandas")) and isinstance(values, pandas.DataFrame):
        _require_kind(spec, "A DataFrame", is_images=False)
        table = tables.from_frame(values, "data", wanted)
        if labels is not None:
            table.labels = Labels.from_array(labels, len(table), "data")
        return _from_rows(spec, table, wanted.settings)
    raise InputError(
        f"Cannot use a {type(values).__name__} as data. Give a path, a tensor, a NumPy array, a "
        "DataFrame, or a pair of one of these and its labels."
    )


def _from_folder(spec: InputSpec, root: Path, wanted: Wanted) -> Source:
    names = list_files(root)
    if takes_images(spec) and (split := _dataset_split(root, names)):
        source = _from_file(spec, root / split, wanted)
        if split := split.removesuffix(lmdb_images.DATA_FILE).rstrip("/"):
            source.notes.insert(0, f"Of the folder's files, only {split} was read.")
        return source
    pictures, notes = with_suffix(names, images.SUFFIXES)
    if pictures and takes_images(spec):
        pictures, masks = without_masks(pictures)
        return images.ImageFiles(root, pictures, spec.input_shape[0], notes + masks)
    files, notes = with_suffix(names, tables.SUFFIXES)
    if files and not takes_images(spec):
        return _from_rows(spec, tables.from_files(root, files, wanted, notes), wanted.settings)
    if pictures:
        _require_kind(spec, str(root), is_images=True)
    kind = "images" if takes_images(spec) else "CSV or TSV tables"
    remedy = f"If the data is one of its files ({listed(names, 4)}), give that file's path."
    raise InputError(f"{root} holds no {kind}. {remedy if names else _KINDS}")


def _dataset_split(root: Path, names: list[str]) -> str | None:
    """Return the file of the held-out split, if the folder is an IDX, CIFAR or LMDB dataset."""
    splits = [
        name
        for name in names
        if not name.lower().endswith(images.SUFFIXES)
        and (
            name.rpartition("/")[2] == lmdb_images.DATA_FILE
            or idx.IMAGES_NAME.search(name)
            or _CIFAR_NAME.search(name)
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


def _from_file(spec: InputSpec, path: Path, wanted: Wanted) -> Source:
    if path.exists() and not path.is_file():
        raise InputError(f"{path} is a pipe or a device. Save the data to a file first.")
    with path.open("rb") as file:
        head = file.read(16)
    suffix = path.suffix.lower()
    if not head:
        raise InputError(f"{path} is empty. Copy it again.")
    if path.name == lmdb_images.DATA_FILE:
        _require_kind(spec, str(path.parent), is_images=True)
        return lmdb_images.LmdbImages(path.parent, spec.input_shape[0])
    if suffix in images.SUFFIXES:
        _require_kind(spec, str(path), is_images=True)
        return images.ImageFiles(path.parent, [path.name], spec.input_shape[0], [])
    try:
        stored = _read_array(path, head)
    except array_files.DAMAGE as error:
        raise InputError(f"{path} is truncated or damaged. Copy it again.") from error
    if stored:
        return _from_array(spec, stored, wanted)
    if suffix not in (*tables.SUFFIXES, ".txt", ".dat", ".data"):
        raise InputError(f"{path} is not data of a known kind. {_KINDS}")
    _require_kind(spec, str(path), is_images=False)
    table = tables.from_files(path.parent, [path.name], wanted, [])
    return _from_rows(spec, table, wanted.settings)


def _read_array(path: Path, head: bytes) -> Stored | None:
    suffix = path.suffix.lower()
    if head.startswith(b"\x93NUMPY"):
        return array_files.read_npy(path)
    if head.startswith(b"PK\x03\x04"):
        return array_files.read_npz(path)
    if suffix == ".safetensors":
        return array_files.read_safetensors(path)
    if suffix == ".bin" and "batch" in path.name:
        return cifar.read_binary_batch(path)
    if head.startswith(idx.GZIP_MAGIC) or idx.is_idx(head):
        return idx.read_idx(path)
    if head.startswith(b"\x80"):
        return cifar.read_pickled_batch(path)
    if suffix in (".npy", ".npz"):
        raise ValueError("not what its name says")
    return None


def _from_array(spec: InputSpec, stored: Stored, wanted: Wanted) -> Source:
    shape, settings = shape_in_data(spec), wanted.settings
    if takes_images(spec):
        return image_array(stored, shape, any_units=needs_stretch(spec))
    values = stored.values[:, None] if stored.values.ndim == 1 else stored.values
    if values.ndim == 4 and len(shape) == 2 < len(spec.input_shape):
        # A series for Conv2d has a spare axis, with the channels first or last.
        spare = [axis for axis in (2, 3, 1) if values.shape[axis] == 1]
        values = values.squeeze(spare[0]) if spare else values
    each = tuple(values.shape[1:])
    if shape[0] == 1 and each == shape[1:] != (1,) and not (settings.window or settings.stride):
        return ArraySource(stored, values[:, None])
    if len(each) == 1 and len(shape) <= 2:
        table = tables.from_array(replace(stored, values=values), wanted)
        return _from_rows(spec, table, settings)
    if len(each) == 2 and each[::-1] == shape != each:
        source = ArraySource(stored, values.swapaxes(1, 2))
        source.notes.append(f"Read {stored.name} as (count, time, channels).")
    elif each == shape or has_own_prepare(spec):
        source = ArraySource(stored, values)
    else:
        raise InputError(
            f"{stored.name} has shape {tuple(values.shape)}, but the model takes inputs of shape "
            f"{tuple(spec.input_shape)}. Give an array of such inputs, or mend the adapter's "
            "input_shape: images are (channels, height, width)."
        )
    # A second set may come cut already, while the first needs these settings.
    if wanted.features is None and (settings.ignore or settings.stride):
        raise InputError(
            f"{stored.name} is already cut into inputs, so --ignore and --stride do not apply. "
            "Drop them, or give an array of shape (rows, features)."
        )
    return source


def _from_rows(spec: InputSpec, table: Rows, settings: DataSettings) -> Source:
    shape = shape_in_data(spec)
    window = settings.window or (shape[1] if len(shape) == 2 else None)
    if window is None:
        return table
    if (table.width, window) != shape and not has_own_prepare(spec):
        raise InputError(
            f"--window {window} gives inputs of shape {(table.width, window)}, as (channels, "
            f"time), but the model takes {shape}. Use --window {shape[-1]}."
        )
    return Windows(table, window, settings.stride or window)


def _require_kind(spec: InputSpec, name: str, *, is_images: bool) -> None:
    shape = tuple(spec.input_shape)
    if is_images and not takes_images(spec):
        raise InputError(
            f"{name} holds images, but the model takes inputs of shape {shape}. If it is a model "
            "of images, set input_shape to (channels, height, width) and flatten in encode()."
        )
    if takes_images(spec) and not is_images:
        raise InputError(
            f"{name} is a table, but the model takes images of shape {shape}. Give a folder of "
            "images, or an array of them."
        )
