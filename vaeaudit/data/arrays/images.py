"""Arrays as images: which axis is which, and which number is white."""

import math
from collections.abc import Iterator

from vaeaudit.data.arrays.stored import Array, ArraySource, StoredArray, as_float
from vaeaudit.data.source import chunks
from vaeaudit.data.spec import InputSpec, UnitBounds
from vaeaudit.data.units.pixels import PIXEL_ROUNDING
from vaeaudit.errors import InputError

# Grey or colour, each with or without alpha.
_MOST_CHANNELS = 4


def image_array(stored: StoredArray, spec: InputSpec) -> ArraySource:
    """Read NHW, NHWC or NCHW images."""
    values = channels_first(stored, spec.input_shape)
    floating = "float" in stored.type_name
    white = white_of(stored)
    source = ArraySource(stored, values, white)
    if not floating and white != 255:
        source.notes.append(f"Read the whole numbers in {stored.name} with {white:,} as white.")
    if floating and (spec.needs_stretch or isinstance(spec.bounds, UnitBounds)):
        source.in_model_units = leaves_unit_range(values)
    return source


def channels_first(stored: StoredArray, shape: tuple[int, ...]) -> Array:
    values = stored.values
    each = tuple(values.shape[1:])
    if len(each) == 2 and (each == shape[1:] or min(each) > _MOST_CHANNELS):
        return values[:, None]
    if each == shape:
        return values
    if len(each) == 3:
        first, last = (size <= _MOST_CHANNELS or size == shape[0] for size in each[::2])
        if (each[2], *each[:2]) == shape or (last and not first):
            return values.swapaxes(1, 3).swapaxes(2, 3)
        if first and not last:
            return values
    raise InputError(
        f"{stored.name} has shape {tuple(values.shape)}, but the model takes images of shape "
        f"{shape}. Give (count, height, width), (count, height, width, channels) or "
        "(count, channels, height, width)."
    )


def white_of(stored: StoredArray) -> int:
    """Return the whole number that stands for white. Binarised images hold only 0 and 1."""
    if "float" in (kind := stored.type_name):
        return 1
    least, most = 0.0, 0.0
    for low, high in _ranges(stored.values):
        least, most = min(least, low), max(most, high)
        if most > 1 and kind == "uint8":
            break
    for white in (1, 255, 65535) if kind == "uint16" else (1, 255):
        if least >= 0 and most <= white:
            return white
    raise InputError(
        f"{stored.name} holds whole numbers from {least:g} to {most:g}, but pixels run from 0 "
        "to 255. Save the images as uint8, or as floats in [0, 1]."
    )


def leaves_unit_range(values: Array) -> bool:
    return any(low < -PIXEL_ROUNDING or high > 1 + PIXEL_ROUNDING for low, high in _ranges(values))


def _ranges(values: Array) -> Iterator[tuple[float, float]]:
    for run in chunks(len(values), math.prod(values.shape[1:]), limit=2**18):
        part = as_float(values[run])
        yield part.min().item(), part.max().item()
