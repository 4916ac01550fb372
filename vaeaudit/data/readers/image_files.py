"""Decode image files."""

import re
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np
from PIL import Image, ImageOps

from vaeaudit.data.arrays.stored import as_float
from vaeaudit.data.readers.listing import folder_labels
from vaeaudit.data.source import NotedBatch, Request, Source, spelled_name
from vaeaudit.errors import InputError

MAX_PIXELS = 80_000_000
#: HEIC is listed though it cannot be read, so that such photos are named and not left out.
SUFFIXES = (
    *(".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".webp", ".bmp", ".gif", ".tif", ".tiff"),
    *(".ppm", ".pgm", ".pbm", ".pnm", ".jp2", ".avif", ".heic", ".heif"),
)
# Pillow knows more, and hands one of them (EPS) to an interpreter.
_FORMATS = ("PNG", "JPEG", "WEBP", "BMP", "GIF", "TIFF", "PPM", "JPEG2000", "AVIF")
_ORIENTATION_TAG = 0x0112
_BITS_TAG, _PHOTOMETRIC_TAG, _SAMPLE_FORMAT_TAG = 258, 262, 339
_WHITE_IS_ZERO, _SIGNED = 0, 2


def read(path: Path, request: Request) -> Source:
    return ImageFiles(path.parent, [path.name], request.channels(path), [])


class ImageFiles(Source):
    """Image files by their names relative to `root`. Top subfolders are labels."""

    def __init__(self, root: Path, names: list[str], channels: int, notes: Sequence[str]) -> None:
        super().__init__(folder_labels(names), notes)
        self._root = root
        self._names = names
        self._channels = channels

    def __len__(self) -> int:
        return len(self._names)

    def name(self, index: int) -> str:
        return spelled_name(self._names[index])

    def read(self, indices: np.ndarray) -> Iterator[NotedBatch]:
        for index in indices:
            path = self._root / self._names[index]
            yield decode(path, str(path), self._channels)


def decode(file: Path | IO[bytes] | Image.Image, name: str, channels: int) -> NotedBatch:
    """Return one upright image as a batch. A model of 2 or 4 `channels` always gets alpha."""
    try:
        # Pillow warns of large images, which we refuse, and of odd metadata, which does no harm.
        with warnings.catch_warnings(action="ignore"):
            pixels, white, notes = _pixels(file, name, channels)
    except InputError:
        raise
    except Image.DecompressionBombError:
        raise InputError(
            f"The image {name} is over the limit of {MAX_PIXELS // 10**6} million pixels. Scale it "
            "down, or remove it."
        ) from None
    except Exception as error:
        # Decoders meet damage with errors of many types.
        cause = getattr(error, "strerror", None) or "it is corrupt, or in an unknown format"
        raise InputError(
            f"Cannot read the image {name}: {cause}. Remove it, or save it again as PNG or JPEG."
        ) from error
    return as_float(np.atleast_3d(pixels).transpose(2, 0, 1))[None].div_(white), notes


def _pixels(
    file: Path | IO[bytes] | Image.Image, name: str, channels: int
) -> tuple[np.ndarray, int, list[str]]:
    """Return an image's pixels, the value of white, and what was done to get them."""
    Image.init()
    formats = [kind for kind in _FORMATS if kind in Image.OPEN]
    with (
        file.copy() if isinstance(file, Image.Image) else Image.open(file, formats=formats) as image
    ):
        if image.width * image.height > MAX_PIXELS:
            raise Image.DecompressionBombError
        notes = []
        tags = dict(getattr(image, "tag_v2", {}))
        bits = _depth(tags, image.mode, name)
        if getattr(image, "is_animated", False):
            notes.append("Took the first of several frames")
        # Pillow has no 16-bit colour mode; only the decoder's arguments show the file's depth.
        if image.mode[0] != "I" and re.search(r";16[BLN]", str(getattr(image, "tile", [])[:1])):
            notes.append("Reduced 16-bit colour to 8 bits")
        if image.getexif().get(_ORIENTATION_TAG) in range(2, 9):
            notes.append("Turned upright as the EXIF data says")
            ImageOps.exif_transpose(image, in_place=True)
        if image.mode[0] in "IF":
            pixels, white = np.asarray(image), 1 if image.mode == "F" else 2**bits - 1
            if white > 1:
                notes.append(f"Scaled {bits}-bit values to [0, 1]")
            # Pillow turns only images of up to 8 bits the right way round.
            inverted = tags.get(_PHOTOMETRIC_TAG) == _WHITE_IS_ZERO
            return white - pixels if inverted else pixels, white, notes
        if image.mode not in ("1", "L", "LA", "RGB", "RGBA"):
            kind = "a palette" if image.mode[0] == "P" else image.mode
            notes.append(f"Converted from {kind} to RGB")
        grey = channels == 2 or (image.mode in ("1", "L", "LA") and channels != 4)
        alpha = channels in (2, 4) or image.has_transparency_data
        mode = ("L" if grey else "RGB") + ("A" if alpha else "")
        if channels in (2, 4) and mode != image.mode:
            notes.append(f"Converted to {mode}")
        return np.asarray(image.convert(mode)), 255, notes


def _depth(tags: dict[int, Any], mode: str, name: str) -> int:
    """Return the bits of a deep grey image. That is 16, unless TIFF `tags` say otherwise."""
    bits: int = tags.get(_BITS_TAG, (16,))[0]
    signed = _SIGNED in tags.get(_SAMPLE_FORMAT_TAG, ())
    if signed or (bits > 16 and mode != "F"):
        raise InputError(
            f"The image {name} holds {'signed ' * signed}{bits}-bit whole numbers, and does not "
            "say which are black and white. Save it with 8 or 16 unsigned bits, or as floats in "
            "[0, 1], scaled as for training."
        )
    return bits
