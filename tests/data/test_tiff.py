"""Grey TIFFs of every depth, written byte by byte."""

import struct

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.data.helpers import model, values
from vaeaudit import InputError

LEVELS = np.array([0, 0.2, 0.6, 1])


def read(tmp_path, data, bits, photometric=1, sample_format=1):
    tags = {256: 2, 257: 2, 258: bits, 259: 1, 262: photometric, 273: 8, 278: 2}
    tags |= {279: len(data), 339: sample_format}
    entries = b"".join(struct.pack("<HHIHH", tag, 3, 1, value, 0) for tag, value in tags.items())
    head = b"II*\0" + struct.pack("<I", 8 + len(data))
    (tmp_path / "a.tif").write_bytes(head + data + struct.pack("<H", 9) + entries + bytes(4))
    return values(model(1, 2, 2), tmp_path / "a.tif").ravel()


@pytest.mark.parametrize("photometric", [0, 1])
@pytest.mark.parametrize(("kind", "top"), [("u1", 255), ("<u2", 65535), ("<f4", 1)])
def test_white_is_zero_is_honoured_at_every_depth(tmp_path, kind, top, photometric):
    data = (LEVELS * top).astype(kind)
    found = read(tmp_path, data.tobytes(), 8 * data.itemsize, photometric, 3 if top == 1 else 1)
    assert_allclose(found, LEVELS if photometric else 1 - LEVELS, atol=1e-6)


def test_twelve_bits_reach_white(tmp_path):
    assert_allclose(read(tmp_path, bytes.fromhex("000333999fff"), 12), LEVELS, atol=1e-6)


@pytest.mark.parametrize("kind", ["<u4", "<i4", "<i2", "i1"])
def test_whole_numbers_without_a_known_white_are_refused(tmp_path, kind):
    data = (LEVELS * 100).astype(kind)
    with pytest.raises(InputError, match="does not say which are black and white"):
        read(tmp_path, data.tobytes(), 8 * data.itemsize, sample_format=1 + ("i" in kind))
