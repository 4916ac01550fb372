"""Read IDX files, the format of MNIST and its relatives."""

import gzip
import re
import zlib
from pathlib import Path

import numpy as np

from vaeaudit.data.arrays.stored import StoredArray
from vaeaudit.data.arrays.unpack import unpack
from vaeaudit.data.source import Request
from vaeaudit.errors import InputError

GZIP_MAGIC = b"\x1f\x8b"
IMAGES_NAME = re.compile(r"images[-._]idx\d[-._]ubyte(\.gz)?$", re.IGNORECASE)

_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
MAGIC = tuple(bytes([0, 0, code]) for code in _TYPES)


def read(path: Path, request: Request) -> StoredArray:
    """Return the images in `path`, with the labels of the matching file beside it."""
    wanted = _plain(path.name).replace("images", "labels").replace("idx3", "idx1")
    beside = (entry for entry in sorted(path.parent.iterdir()) if _plain(entry.name) == wanted)
    labels = next((_array(e) for e in beside if e.is_file() and wanted != _plain(path.name)), None)
    return StoredArray(path.name, _array(path), labels)


def _plain(name: str) -> str:
    # Some unpackers turn `images-idx3` into `images.idx3`.
    return name.lower().removesuffix(".gz").replace(".", "-")


def _array(path: Path) -> np.ndarray:
    with path.open("rb") as file:
        zipped = file.read(2) == GZIP_MAGIC
    try:
        with gzip.open(path) if zipped else path.open("rb") as file:
            if len(head := file.read(4)) < 4 or not head.startswith(MAGIC):
                raise InputError(
                    f"{path} is not an IDX file. If it is a compressed table or an archive, "
                    "unpack it first."
                )
            dtype = np.dtype(_TYPES[head[2]])
            shape = tuple(np.frombuffer(file.read(4 * head[3]), ">u4").tolist())
            if zipped:
                return unpack(file, dtype, shape, path)
            return np.memmap(path, dtype, "r", offset=file.tell()).reshape(shape)
    except (ValueError, EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"{path} is truncated or damaged. Download it again.") from error
