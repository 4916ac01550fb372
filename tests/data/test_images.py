import struct
import zlib

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from tests.data.helpers import everything, model, opened, pixels, unit, values
from vaeaudit import AdapterError, InputError

COLOUR, GREY = pixels(12, 16, 3), pixels(12, 16)
PICTURE = Image.fromarray(COLOUR)


def oriented(tag):
    exif = Image.Exif()
    exif[0x0112] = tag
    return {"exif": exif}


def png(width, height, depth, content):
    """An RGB PNG written by hand, since Pillow writes neither 16-bit colour nor false sizes."""
    header = struct.pack(">IIBBBBB", width, height, depth, 2, 0, 0, 0)
    chunks = (b"IHDR" + header, b"IDAT" + zlib.compress(content), b"IEND")
    framed = (struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


@pytest.mark.parametrize(
    ("name", "image", "options", "twin", "note"),
    [
        ("a.PNG", PICTURE, {}, COLOUR, None),
        ("写真 é [b].bmp", PICTURE, {}, COLOUR, None),
        ("a.webp", PICTURE, {"lossless": True}, COLOUR, None),
        ("misnamed.jpg", PICTURE, {"format": "PNG"}, COLOUR, None),
        ("a.png", Image.fromarray(GREY), {}, np.dstack([GREY] * 3), "grey to colour"),
        ("a.png", PICTURE.convert("RGBA"), {}, COLOUR, "alpha"),
        ("a.png", Image.fromarray(GREY).convert("LA"), {}, np.dstack([GREY] * 3), "alpha"),
        ("a.gif", PICTURE.quantize(), {}, np.array(PICTURE.quantize().convert("RGB")), "palette"),
        ("a.tif", PICTURE.convert("CMYK"), {}, COLOUR, "CMYK"),
        ("a.png", Image.fromarray(GREY * np.uint16(257)), {}, np.dstack([GREY] * 3), "16-bit"),
        ("a.pgm", Image.fromarray(GREY * np.uint16(257)), {}, np.dstack([GREY] * 3), "16-bit"),
        ("a.png", Image.fromarray(np.rot90(COLOUR)), oriented(6), COLOUR, "EXIF"),
        ("a.tiff", Image.fromarray(np.rot90(COLOUR, -1)), oriented(8), COLOUR, "EXIF"),
        ("a.png", Image.fromarray(COLOUR[:, ::-1]), oriented(2), COLOUR, "EXIF"),
    ],
)
def test_an_image_equals_its_clean_twin_and_the_change_is_stated(
    tmp_path, name, image, options, twin, note
):
    image.save(tmp_path / name, **options)
    for data in (tmp_path, tmp_path / name):
        dataset = opened(model(3, 12, 16), data)
        inputs = everything(dataset)
        assert_array_equal(inputs.values, unit(twin[None]))
        assert inputs.names == [name]
        assert note in " ".join(dataset.notes) if note else not dataset.notes


def test_sixteen_bit_colour_equals_its_twin(tmp_path):
    rows = b"".join(b"\0" + (row * np.uint16(257)).astype(">u2").tobytes() for row in COLOUR)
    (tmp_path / "a.png").write_bytes(png(16, 12, 16, rows))
    dataset = opened(model(3, 12, 16), tmp_path)
    assert_array_equal(everything(dataset).values, unit(COLOUR[None]))
    assert "16-bit" in dataset.notes[0]


def test_a_rotated_cmyk_jpeg_equals_its_twin_within_compression_error(tmp_path):
    turned = Image.fromarray(np.rot90(COLOUR)).convert("CMYK")
    turned.save(tmp_path / "a.JPG", quality=100, **oriented(6))
    assert_allclose(values(model(3, 12, 16), tmp_path), unit(COLOUR[None]), atol=2.1 / 255)


def test_transparency_is_laid_on_white_as_pillow_does(tmp_path):
    image = Image.fromarray(pixels(12, 16, 4))
    image.save(tmp_path / "a.png")
    twin = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB")
    assert_allclose(values(model(3, 12, 16), tmp_path), unit(np.array(twin)[None]), atol=1 / 255)
    assert_array_equal(values(model(4, 12, 16), tmp_path), unit(np.array(image)[None]))


def test_colour_becomes_pillows_grey_and_grey_stored_as_colour_stays_exact(tmp_path):
    PICTURE.save(tmp_path / "a.png")
    Image.fromarray(GREY).convert("RGB").save(tmp_path / "b.png")
    read = values(model(1, 12, 16), tmp_path)
    assert_allclose(read[:1], unit(np.array(PICTURE.convert("L"))[None]), atol=0.51 / 255)
    assert_array_equal(read[1:], unit(GREY[None]))


def test_mixed_sizes_are_cropped_and_resized_as_pillow_would(tmp_path):
    twins = []
    for name, size, box in [("a", (32, 48), (8, 0, 40, 32)), ("b", (9, 5), (0, 2, 5, 7))]:
        image = Image.fromarray(pixels(*size, 3))
        image.save(tmp_path / f"{name}.png")
        twins.append(image.crop(box).resize((8, 8), Image.Resampling.BILINEAR))
    dataset = opened(model(3, 8, 8), tmp_path)
    everything(dataset)
    assert_allclose(everything(dataset).values, unit(np.stack(twins)), atol=1.1 / 255)
    assert dataset.notes == ["Resized and centre-cropped to 8×8: 2 inputs."]


def test_subfolders_are_labels_and_stray_files_are_not_inputs(tmp_path):
    for name in ("dog/2.png", "cat/old/1.png", "loose.png", ".cache/3.png", "__MACOSX/4.png"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        PICTURE.save(tmp_path / name)
    for name in (".DS_Store", "README.md", "dog/._2.png", "dog/Thumbs.db"):
        (tmp_path / name).write_text("not an image")
    (tmp_path / "dog/loop").symlink_to(tmp_path)
    dataset = opened(model(3, 12, 16), tmp_path)
    inputs = everything(dataset)
    assert inputs.names == ["cat/old/1.png", "dog/2.png", "loose.png"]
    assert inputs.labels == ["cat", "dog", None]
    assert dataset.notes == ["Left out 1 file of another kind: 'README.md'."]


@pytest.mark.parametrize("kept_bytes", [0, 20, 300])
def test_a_corrupt_image_is_named_when_it_is_taken(tmp_path, kept_bytes):
    PICTURE.save(tmp_path / "a.png")
    (tmp_path / "b.png").write_bytes((tmp_path / "a.png").read_bytes()[:kept_bytes])
    dataset = opened(model(3, 12, 16), tmp_path)
    assert dataset.take([0]).names == ["a.png"]
    with pytest.raises(InputError, match=r"b\.png: it is corrupt"):
        dataset.take([1])


@pytest.mark.parametrize("side", [9000, 100_000])
def test_a_huge_image_is_refused_from_its_header(tmp_path, side):
    (tmp_path / "huge.png").write_bytes(png(side, side, 8, b""))
    with pytest.raises(InputError, match=r"huge\.png is over the limit of 80 million pixels"):
        values(model(3, 8, 8), tmp_path)


def test_prepare_gets_each_image_at_its_own_size_with_the_models_channels(tmp_path):
    Image.fromarray(GREY).save(tmp_path / "a.png")
    adapter = model(3, 4, 4, bounds=(-1, 1), prepare=lambda self, x: 2 * x[:, 8:, 12:] - 1)
    dataset = opened(adapter, tmp_path)
    twin = unit(np.dstack([GREY] * 3)[None, 8:, 12:])
    assert_array_equal(everything(dataset).values, 2 * twin - 1)
    assert "Cropped or resized by the adapter: 1 input." in dataset.notes


@pytest.mark.parametrize(
    ("prepare", "error", "message"),
    [
        (lambda self, x: x[7], AdapterError, r"prepare\(\) failed on a\.png"),
        (lambda self, x: None, AdapterError, "returned a NoneType"),
        (lambda self, x: x[0], InputError, r"shape \(12, 16\) once prepared"),
        (lambda self, x: x - x.mean(), InputError, r"outside the valid range \[0, 1\]"),
    ],
)
def test_a_faulty_prepare_is_reported(tmp_path, prepare, error, message):
    PICTURE.save(tmp_path / "a.png")
    with pytest.raises(error, match=message):
        values(model(3, 12, 16, prepare=prepare), tmp_path)


def test_data_and_settings_of_the_wrong_kind_are_refused(tmp_path):
    with pytest.raises(InputError, match="holds no images"):
        opened(model(3, 8, 8), tmp_path)
    with pytest.raises(InputError, match="No such file"):
        opened(model(3, 8, 8), tmp_path / "absent")
    PICTURE.save(tmp_path / "a.png")
    with pytest.raises(InputError, match=r"holds images, but the model takes inputs of shape"):
        opened(model(784), tmp_path)
    with pytest.raises(InputError, match="--frozen is for tables"):
        opened(model(3, 8, 8), tmp_path, frozen="0")
