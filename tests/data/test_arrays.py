import gzip
import io
import pickle
import struct
import tracemalloc
import zipfile
from pathlib import Path

import lmdb
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from safetensors.numpy import save_file

from tests.data.helpers import everything, model, opened, pixels, unit, values
from vaeaudit import InputError
from vaeaudit.data.arrays import unpack

COLOUR, GREY = pixels(12, 32, 32, 3), pixels(12, 8, 10)
LABELS = np.arange(12, dtype=np.uint8) % 3
NAMES = [str(label) for label in LABELS]


class Touch:
    """Creates a file if it is ever unpickled."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def idx(array):
    return struct.pack(f">2xBB{array.ndim}I", 8, array.ndim, *array.shape) + array.tobytes()


def write_lmdb(folder, records):
    with lmdb.open(str(folder)) as store, store.begin(write=True) as transaction:
        for key, value in records.items():
            transaction.put(key.encode(), value)


def encoded(image):
    Image.fromarray(image).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


@pytest.mark.parametrize("axes", [(0, 1, 2, 3), (0, 3, 1, 2)])
@pytest.mark.parametrize(
    "convert",
    [
        lambda x: x,
        lambda x: x / 255,
        lambda x: (x / 255).astype(">f4"),
        lambda x: x.astype(np.int64),
        lambda x: x * np.uint16(257),
        np.asfortranarray,
        torch.tensor,
        lambda x: (torch.tensor(x) / 255).requires_grad_(),
    ],
)
def test_every_layout_and_type_gives_the_same_images(axes, convert):
    assert_array_equal(values(model(3, 32, 32), convert(COLOUR.transpose(axes))), unit(COLOUR))
    for grey in (GREY, GREY[..., None].transpose(axes)):
        assert_array_equal(values(model(1, 8, 10), convert(grey)), unit(GREY))


@pytest.mark.parametrize("dtype", [bool, np.uint8])
def test_binarised_images_are_not_read_as_nearly_black(dtype):
    assert_array_equal(values(model(1, 8, 10), (GREY > 127).astype(dtype))[:, 0], GREY > 127)


@pytest.mark.parametrize("in_memory_bytes", [0, 2**20])
@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("a.npz", lambda path: np.savez(path, images=GREY, labels=LABELS)),
        ("a.npz", lambda path: np.savez(path, images=np.asfortranarray(GREY), labels=NAMES)),
        ("a.npz", lambda path: np.savez_compressed(path, X=GREY, y=np.eye(3)[LABELS])),
        ("a.npz", lambda path: np.savez(path, x_train=0, x_test=GREY, y_test=LABELS / 1)),
        ("a.safetensors", lambda path: save_file({"images": GREY, "labels": LABELS}, path)),
        ("t10k-images-idx3-ubyte", lambda path: path.write_bytes(idx(GREY))),
        ("t10k-images.idx3-ubyte", lambda path: path.write_bytes(idx(GREY))),
        ("t10k-images-idx3-ubyte.gz", lambda path: path.write_bytes(gzip.compress(idx(GREY)))),
    ],
)
def test_array_files_give_their_images_and_labels_and_a_cut_one_is_refused(
    tmp_path, monkeypatch, in_memory_bytes, name, write
):
    monkeypatch.setattr(unpack, "IN_MEMORY_BYTES", in_memory_bytes)
    (tmp_path / "t10k-labels-idx1-ubyte.gz").write_bytes(gzip.compress(idx(LABELS)))
    write(path := tmp_path / name)
    inputs = everything(opened(model(1, 8, 10), path))
    assert_array_equal(inputs.values, unit(GREY))
    assert (inputs.labels, inputs.names[3]) == (NAMES, f"{name}[3]")

    path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(InputError, match="truncated or damaged"):
        opened(model(1, 8, 10), path)


def test_an_npy_file_streams_without_being_loaded(tmp_path):
    images = pixels(8000, 32, 32)
    np.save(tmp_path / "a.npy", images)
    tracemalloc.start()
    dataset = opened(model(1, 32, 32), tmp_path / "a.npy")
    batches = (dataset.take(range(first, first + 50)) for first in range(0, 8000, 50))
    firsts = [float(value) for batch in batches for value in batch.values[:, 0, 0, 0]]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_array_equal(firsts, unit(images)[:, 0, 0, 0])
    assert peak < images.nbytes / 2


def test_a_dataset_folder_gives_its_test_split_and_says_so(tmp_path):
    (tmp_path / "train-images-idx3-ubyte").write_bytes(idx(GREY[:5]))
    (tmp_path / "t10k-images-idx3-ubyte").write_bytes(idx(GREY))
    (tmp_path / "t10k-images-idx3-ubyte.gz").write_bytes(gzip.compress(idx(GREY)))
    dataset = opened(model(1, 8, 10), tmp_path)
    assert_array_equal(everything(dataset).values, unit(GREY))
    assert "t10k-images" in dataset.notes[0]


def test_an_array_that_claims_terabytes_is_refused_at_once(tmp_path):
    header = {"descr": "|u1", "fortran_order": False, "shape": (10**10, 28, 28)}
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as npz, npz.open("images.npy", "w") as file:
        np.lib.format.write_array_header_1_0(file, header)
    with pytest.raises(InputError, match=r"claims 7,301\.6 GiB"):
        opened(model(1, 28, 28), tmp_path / "a.npz")


@pytest.mark.parametrize("name", ["a.npy", "a.npz", "test_batch"])
def test_no_file_runs_pickled_code(tmp_path, name):
    payload, path = np.array([Touch(tmp_path / "ran")]), tmp_path / name
    if name == "test_batch":
        path.write_bytes(pickle.dumps({"data": payload, "labels": [0]}))
    else:
        (np.save if name == "a.npy" else np.savez)(path, payload)
    with pytest.raises(InputError, match="run code"):
        opened(model(3, 32, 32), path)
    assert not (tmp_path / "ran").exists()


def test_rounding_error_is_clamped_but_another_range_is_shown():
    assert_array_equal(values(model(1, 8, 10), GREY / 255 * 1.00001).max(), 1)
    with pytest.raises(InputError, match=r"range \[0, 1\]: found values from -1 to 1\."):
        values(model(1, 8, 10), GREY / 127.5 - 1)
    with pytest.raises(InputError, match=r"found values from 0 to 255\."):
        values(model(1, 8, 10), GREY / 1)


def test_a_model_with_other_bounds_gets_images_in_those_bounds():
    for data in (GREY, GREY / 255, GREY / 127.5 - 1):
        read = values(model(1, 8, 10, bounds=(-1, 1)), data)
        assert_allclose(read, 2 * unit(GREY) - 1, atol=1e-6)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (GREY.reshape(12, 80), r"shape \(12, 80\), but the model takes images"),
        (COLOUR[0], r"shape \(32, 32, 3\), but the model takes images"),
        (GREY[:0], "holds no inputs"),
        (GREY.astype(str), "values of type"),
        (GREY.astype(int) * 4, "from 0 to 1020"),
        (np.where(np.arange(12)[:, None, None] == 7, np.nan, GREY / 255), r"data\[7\] has a miss"),
        ((GREY, LABELS[:5]), r"12 inputs but labels of shape \(5,\)"),
        ({"images": GREY}, "Cannot use a dict"),
    ],
)
def test_an_unusable_array_is_refused_with_the_cause(data, message):
    with pytest.raises(InputError, match=message):
        values(model(1, 8, 10), data)


def python2_batch(rows):
    """The opcodes with which Python 2 and the NumPy of 2009 pickled a batch."""
    return (
        b"\x80\x02}(U\x04datacnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\x00\x85U\x01b"
        b"\x87R(K\x01K\x0cM\x00\x0c\x86cnumpy\ndtype\nU\x02u1K\x00K\x01\x87R(K\x03U\x01|NNNJ\xff\xff"
        b"\xff\xffJ\xff\xff\xff\xffK\x00tb\x89T"
        + struct.pack("<I", rows.size)
        + rows.tobytes()
        + b"tbU\x06labels]("
        + b"".join(b"K" + bytes([label]) for label in LABELS)
        + b"eu."
    )


@pytest.mark.parametrize("form", ["python 2", 2, 4, 5, "binary"])
def test_cifar_batches_give_their_images_and_labels(tmp_path, form):
    rows = COLOUR.transpose(0, 3, 1, 2).reshape(12, -1)
    if form == "binary":
        (tmp_path / "test_batch.bin").write_bytes(np.column_stack([LABELS, rows]).tobytes())
    elif form == "python 2":
        (tmp_path / "test_batch").write_bytes(python2_batch(rows))
    else:
        batch = {b"data": rows, b"labels": LABELS.tolist()}
        (tmp_path / "test_batch").write_bytes(pickle.dumps(batch, form))
    (tmp_path / "data_batch_1").write_bytes(b"never read")
    inputs = everything(opened(model(3, 32, 32), tmp_path))
    assert_array_equal(inputs.values, unit(COLOUR))
    assert inputs.labels == NAMES


@pytest.mark.parametrize(
    ("name", "key", "value"),
    [
        ("validation.lmdb", str, np.ndarray.tobytes),
        ("validation.lmdb", str, encoded),
        ("bedroom_val_lmdb", "{:04x}fe".format, encoded),
    ],
)
def test_lmdb_layouts_give_the_validation_images_in_order(tmp_path, name, key, value):
    write_lmdb(tmp_path / name, {key(index): value(image) for index, image in enumerate(COLOUR)})
    for other in ("train.lmdb", "test.lmdb"):
        write_lmdb(tmp_path / other, {"0": bytes(12)})
    for data in (tmp_path, tmp_path / name):
        assert_array_equal(values(model(3, 32, 32), data), unit(COLOUR))

    file = tmp_path / name / "data.mdb"
    file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])
    with pytest.raises(InputError, match="truncated"):
        opened(model(3, 32, 32), tmp_path)
