"""An array's entries as inputs."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from vaeaudit.data.labels import Labels
from vaeaudit.data.source import NotedBatch, Source, chunks, spelled_name
from vaeaudit.errors import InputError

Array = np.ndarray | Tensor


@dataclass(frozen=True)
class StoredArray:
    """An array as a file or the caller holds it, perhaps mapped and not yet read."""

    name: str
    values: Array
    labels: Any = None
    notes: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        values = self.values
        if not re.match(r"bool|u?int|b?float", self.type_name):
            raise InputError(
                f"{self.name} holds values of type {values.dtype}. Save it as uint8 or float32."
            )
        if values.ndim == 0 or 0 in values.shape:
            raise InputError(
                f"{self.name} holds no inputs: its shape is {tuple(values.shape)}. Give an "
                "array with one input along its first axis for each example."
            )

    @property
    def type_name(self) -> str:
        """Such as `uint8`, for NumPy and torch alike."""
        dtype = self.values.dtype
        return dtype.name if isinstance(dtype, np.dtype) else str(dtype).removeprefix("torch.")


class ArraySource(Source):
    """The entries of an array along its first axis. `values` has its axes in the model's order."""

    def __init__(self, stored: StoredArray, values: Array, white: int = 1) -> None:
        super().__init__(Labels.from_array(stored.labels, len(values), stored.name), stored.notes)
        self._name = spelled_name(stored.name)
        self._values = values
        self._white = white

    def __len__(self) -> int:
        return len(self._values)

    def name(self, index: int) -> str:
        return f"{self._name}[{index}]"

    def at(self, indices: np.ndarray) -> Tensor:
        return as_float(self._values[indices]).div_(self._white)

    def read(self, indices: np.ndarray) -> Iterator[NotedBatch]:
        for run in chunks(len(indices), math.prod(self._values.shape[1:])):
            yield self.at(indices[run]), []

    def exact(self, indices: np.ndarray) -> Iterator[Tensor]:
        for run in chunks(len(indices), math.prod(self._values.shape[1:]), limit=2**18):
            part = self._values[indices[run]]
            yield (
                part.cpu().double()
                if isinstance(part, Tensor)
                else torch.tensor(part.astype(float))
            )


def as_float(values: Array) -> Tensor:
    """Return a contiguous float32 copy on the CPU."""
    if isinstance(values, Tensor):
        return values.detach().to("cpu", torch.float32, copy=True).contiguous()
    # A value too large for float32 becomes infinite, and is then refused by name.
    with np.errstate(over="ignore"):
        return torch.from_numpy(np.array(values, np.float32, order="C"))
