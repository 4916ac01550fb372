"""What every reader of data provides."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from torch import Tensor

from vaeaudit.errors import InputError

#: About how many values are converted at once.
CHUNK_VALUES = 2**22

#: Consecutive inputs of one shape, as float32 with the batch first, and what was done to them.
Piece = tuple[Tensor, list[str]]


@dataclass(frozen=True)
class Labels:
    """A label for each input, as a position in `names`."""

    codes: np.ndarray
    names: list[str | None]

    @classmethod
    def of(cls, values: Sequence[str | None]) -> Self:
        positions = {name: code for code, name in enumerate(dict.fromkeys(values))}
        return cls(np.fromiter(map(positions.get, values), np.int32), list(positions))

    @classmethod
    def from_array(cls, values: Any, count: int, source: str) -> Self:
        """Read numbers, strings or one-hot rows as the labels of `count` inputs."""
        array = np.asarray(values.cpu().tolist() if isinstance(values, Tensor) else values)
        if array.ndim == 2 and array.shape[1] == 1:
            array = array[:, 0]
        elif array.ndim == 2 and np.isin(array, (0, 1)).all() and (array.sum(1) == 1).all():
            array = array.argmax(1)
        if array.shape != (count,):
            raise InputError(
                f"{source} has {count:,} inputs but labels of shape {array.shape}. Give one "
                "label for each input, or none."
            )
        distinct, codes = np.unique(
            array.astype(str) if array.dtype == object else array, return_inverse=True
        )
        return cls(codes, [label_text(value) for value in distinct.tolist()])

    def __getitem__(self, index: int) -> str | None:
        return self.names[self.codes[index]]


class Source(ABC):
    """Inputs in a stable order. Nothing is decoded until it is read."""

    def __init__(self, labels: Labels | None = None, notes: Sequence[str] = ()) -> None:
        self.labels = labels
        #: Sentences about the data as a whole.
        self.notes = list(notes)
        #: Names along an input's first axis, where the data has them.
        self.features: list[str] | None = None
        #: The images are not in [0, 1], so they can only be in the model's own units.
        self.in_model_units = False

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def name(self, index: int) -> str:
        """Say where an input lies within the data."""

    @abstractmethod
    def read(self, indices: np.ndarray) -> Iterator[Piece]:
        """Yield the inputs in order. Images are (batch, channels, height, width) in [0, 1]."""

    def rows(self, index: int) -> slice:
        """Return the rows that an input covers. Only windows of a series can share any."""
        return slice(index, index + 1)


def chunks(count: int, values_each: int, limit: int = CHUNK_VALUES) -> Iterator[slice]:
    """Split `count` items into runs of about `limit` values."""
    step = max(1, limit // max(1, values_each))
    return (slice(start, min(start + step, count)) for start in range(0, count, step))


def label_text(value: Any) -> str | None:
    """Spell a label the same whether it was stored as 3, 3.0, "3" or b"3"."""
    if isinstance(value, bytes):
        value = value.decode(errors="replace")
    elif isinstance(value, float) and value.is_integer():
        value = int(value)
    return str(value).strip() or None


def counted(count: int, noun: str) -> str:
    """Return `3 files` or `1 file`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(names: Sequence[str], most: int = 8) -> str:
    """Quote the first few of `names`."""
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(repr(name[:60]) for name in names[:most]) + rest
