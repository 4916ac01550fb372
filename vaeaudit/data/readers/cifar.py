"""Read CIFAR-10's batch files, in their Python and binary forms, without running any code."""

import pickle
import re
from pathlib import Path
from typing import Any

import numpy as np

from vaeaudit.data.arrays.stored import StoredArray
from vaeaudit.data.source import Request
from vaeaudit.errors import InputError

#: Most bytes of a pickled batch. CIFAR-10's have 30 MiB.
MAX_BATCH_BYTES = 2**30

BATCH_NAME = re.compile(r"(^|/)(test_batch|data_batch_\d)(\.bin)?$")

_IMAGE = (3, 32, 32)
_VALUES = 3 * 32 * 32


def read(path: Path, request: Request) -> StoredArray:
    """Read records of a label's byte and the pixels, or a pickled dict of `data` and `labels`."""
    if path.suffix.lower() == ".bin":
        records = np.memmap(path, np.uint8, "r").reshape(-1, 1 + _VALUES)
        return StoredArray(path.name, records[:, 1:].reshape(-1, *_IMAGE), records[:, 0])
    if path.stat().st_size > MAX_BATCH_BYTES:
        raise InputError(f"{path} is over the limit of 1 GiB for a CIFAR batch. Save it as .npy.")
    try:
        with path.open("rb") as file:
            loaded = _InertUnpickler(file, encoding="bytes").load()
        batch = {_bytes(key): value for key, value in loaded.items()}
        pixels = _pixels(batch[b"data"])
        labels = np.fromiter(batch[b"labels"], np.int64)
    except Exception as error:
        # A damaged pickle can fail with an error of any type.
        raise InputError(
            f"{path} is a pickle, but not a whole CIFAR-10 batch. Other pickles are not opened, "
            "since they can run code: save the data as .npy, .npz or CSV."
        ) from error
    return StoredArray(path.name, pixels, labels)


class _Call:
    """Stands for whatever a pickle names, and only records what it is given."""

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments
        self.state: Any = None

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _InertUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type:
        # A class of its own, since a pickle can set attributes on what it is handed.
        return type("Call", (_Call,), {})


def _bytes(value: Any) -> bytes:
    # Python 3 writes bytes for the old protocols as a call that encodes text.
    text = value.arguments[0] if isinstance(value, _Call) else value
    return text.encode("latin1") if isinstance(text, str) else text


def _pixels(array: _Call) -> np.ndarray:
    """Rebuild a uint8 array of shape (count, 3072) from what NumPy pickled for it."""
    if array.state:
        _, shape, dtype, fortran, content = array.state
    else:
        content, dtype, shape, order = array.arguments
        fortran = order == "F"
    if _bytes(dtype.arguments[0]) != b"u1" or shape[1:] != (_VALUES,):
        raise ValueError("not CIFAR's pixels")
    pixels = np.frombuffer(_bytes(content), np.uint8).reshape(shape, order="F" if fortran else "C")
    return pixels.reshape(-1, *_IMAGE)
