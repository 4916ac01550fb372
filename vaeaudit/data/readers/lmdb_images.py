"""Read the LMDB databases that NVAE's scripts write, and LSUN's own."""

import io
import math
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from vaeaudit.data.arrays.stored import as_float
from vaeaudit.data.readers.image_files import decode
from vaeaudit.data.source import NotedBatch, Request, Source, spelled_name
from vaeaudit.errors import InputError

DATA_FILE = "data.mdb"


def read(path: Path, request: Request) -> Source:
    return LmdbImages(path.parent, request.channels(path.parent))


class LmdbImages(Source):
    """Images under the keys 0, 1, 2, … or else in key order, as files or as raw RGB squares."""

    def __init__(self, folder: Path, channels: int) -> None:
        super().__init__()
        self._folder = folder
        self._name = spelled_name(folder.absolute().name)
        self._channels = channels
        with self._reading() as records:
            self._count: int = records.stat()["entries"]
            if not self._count:
                raise InputError(f"{folder} holds no images. Build the database again.")
            numbered = all(records.get(b"%d" % index) for index in (0, self._count - 1))
            self._keys = None if numbered else list(records.cursor().iternext(values=False))
            # One image file may have the length of a raw square by chance; several do not.
            first = [value for _, value in islice(records.cursor(), 8)]
        side = math.isqrt(len(first[0]) // 3)
        self._raw_side = side if {len(value) for value in first} == {3 * side**2} else None

    def __len__(self) -> int:
        return self._count

    def name(self, index: int) -> str:
        return f"{self._name}[{index}]"

    def read(self, indices: np.ndarray) -> Iterator[NotedBatch]:
        for index in indices:
            with self._reading() as records:
                value = records.get(self._keys[index] if self._keys else b"%d" % index, b"")
            if (side := self._raw_side) and len(value) == 3 * side**2:
                pixels = np.frombuffer(value, np.uint8).reshape(1, side, side, 3)
                yield as_float(pixels.transpose(0, 3, 1, 2)).div_(255), []
            else:
                yield decode(io.BytesIO(value), f"{self._folder}[{index}]", self._channels)

    @contextmanager
    def _reading(self) -> Iterator[Any]:
        """Open the database briefly: a process may hold it only once, and two sets may need it."""
        import lmdb

        damaged = InputError(f"{self._folder} is a truncated or damaged LMDB. Copy it again.")
        try:
            # Without a lock file, so that read-only data opens and nothing is written beside it.
            with lmdb.open(
                bytes(self._folder), readonly=True, lock=False, readahead=False
            ) as store:
                size = (store.info()["last_pgno"] + 1) * store.stat()["psize"]
                # Touching a page past the end of the file would kill the process.
                if (self._folder / DATA_FILE).stat().st_size < size:
                    raise damaged
                with store.begin() as records:
                    yield records
        except lmdb.Error as error:
            raise damaged from error
