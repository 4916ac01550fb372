"""Arrays as inputs: which axis is which, and what their numbers mean."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from vaeaudit.data.labels import Labels
from vaeaudit.data.source import Piece, Source, chunks
from vaeaudit.data.space import PIXEL_ROUNDING
from vaeaudit.errors import InputError

Array = np.ndarray | Tensor

# Grey or colour, each with or without alpha.
_MOST_CHANNELS = 4


@dataclass(frozen=True)
class Stored:
    """An array as a file or the caller holds it, perhaps mapped and not yet read."""

    name: str
    values: Array
    labels: Any = None
    notes: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        values = self.values
        real = (
            not values.is_complex() if isinstance(values, Tensor) else values.dtype.kind in "biuf"
        )
        if not real:
            raise InputError(
                f"{self.name} holds values of type {values.dtype}. Save it as uint8 or float32."
            )
        if values.ndim == 0 or 0 in values.shape:
            raise InputError(
                f"{self.name} holds no inputs: its shape is {tuple(values.shape)}. Give an "
                "array with one input along its first axis for each example."
            )

    def checked_labels(self) -> Labels | None:
        if self.labels is None:
            return None
        return Labels.from_array(self.labels, len(self.values), self.name)


class ArraySource(Source):
    """The entries of an array along its first axis. `values` has its axes in the model's order."""

    def __init__(self, stored: Stored, values: Array, white: int = 1) -> None:
        super().__init__(stored.checked_labels(), stored.notes)
        self._name = stored.name
        self._values = values
        self._white = white

    def __len__(self) -> int:
        return len(self._values)

    def name(self, index: int) -> str:
        return f"{self._name}[{index}]"

    def read(self, indices: np.ndarray) -> Iterator[Piece]:
        for run in chunks(len(indices), math.prod(self._values.shape[1:])):
            yield as_float(self._values[indices[run]]).div_(self._white), []

    def exact(self, indices: np.ndarray) -> Iterator[Tensor]:
        return exactly(self._values, indices)


def exactly(values: Array, indices: np.ndarray) -> Iterator[Tensor]:
    """Yield the entries at `indices` in parts, as float64."""
    for run in chunks(len(indices), math.prod(values.shape[1:]), limit=2**18):
        part = values[indices[run]]
        yield (
            (part if isinstance(part, Tensor) else torch.tensor(part.astype(float))).cpu().double()
        )


def as_float(values: Array) -> Tensor:
    """Return a contiguous float32 copy on the CPU."""
    if isinstance(values, Tensor):
        copy = values.detach().to("cpu", torch.float32, copy=True)
        return copy.contiguous()
    # A value too large for float32 becomes infinite, and is then refused by name.
    with np.errstate(over="ignore"):
        return torch.from_numpy(np.array(values, np.float32, order="C"))


def image_array(stored: Stored, shape: tuple[int, ...], *, any_units: bool) -> ArraySource:
    """Read NHW, NHWC or NCHW images. With `any_units`, floats need not be in [0, 1]."""
    values = _channels_first(stored, shape)
    floating = (
        values.is_floating_point() if isinstance(values, Tensor) else values.dtype.kind == "f"
    )
    white = 1 if floating else _white(stored)
    source = ArraySource(stored, values, white)
    if not floating and white != 255:
        source.notes.append(f"Read the whole numbers in {stored.name} with {white:,} as white.")
    if floating and any_units:
        source.in_model_units = any(
            low < -PIXEL_ROUNDING or high > 1 + PIXEL_ROUNDING for low, high in _ranges(values)
        )
    return source


def _channels_first(stored: Stored, shape: tuple[int, ...]) -> Array:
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


def _white(stored: Stored) -> int:
    """Return the whole number that stands for white. Binarised images hold only 0 and 1."""
    kind = str(stored.values.dtype)
    least, most = 0.0, 0.0
    for low, high in _ranges(stored.values):
        least, most = min(least, low), max(most, high)
        if most > 1 and kind.endswith("uint8"):
            break
    for white in (1, 255, 65535) if kind.endswith(("uint16", "u2")) else (1, 255):
        if least >= 0 and most <= white:
            return white
    raise InputError(
        f"{stored.name} holds whole numbers from {least:g} to {most:g}, but pixels run from 0 "
        "to 255. Save the images as uint8, or as floats in [0, 1]."
    )


def _ranges(values: Array) -> Iterator[tuple[float, float]]:
    for run in chunks(len(values), math.prod(values.shape[1:]), limit=2**18):
        part = as_float(values[run])
        yield part.min().item(), part.max().item()
