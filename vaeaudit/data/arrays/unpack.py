"""Read an array from a compressed stream, in flat memory."""

import math
import shutil
import tempfile
from io import BufferedIOBase
from pathlib import Path
from typing import IO

import numpy as np

from vaeaudit.errors import InputError

#: Most bytes that a compressed array may unpack to.
MAX_UNPACKED_BYTES = 64 * 2**30
#: A larger compressed array is unpacked to a temporary file.
IN_MEMORY_BYTES = 64 * 2**20

Stream = IO[bytes] | BufferedIOBase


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
