"""What every reader of data provides."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence

import numpy as np
from torch import Tensor

from vaeaudit.data.labels import Labels

#: About how many values are converted at once.
CHUNK_VALUES = 2**22

#: Consecutive inputs of one shape, as float32 with the batch first, and what was done to them.
Piece = tuple[Tensor, list[str]]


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

    def exact(self, indices: np.ndarray) -> Iterator[Tensor]:
        """Yield the inputs with all the digits that the data has."""
        return (values for values, _ in self.read(indices))

    @property
    def row_labels(self) -> Labels | None:
        """The labels as the data has them. Only windows of a series take theirs from rows."""
        return self.labels

    def mark(self, normal: frozenset[str]) -> None:  # noqa: B027
        """Learn the meanings of the normal labels, which matter to inputs that have several."""

    def rows(self, index: int) -> slice:
        """Return the rows that an input covers. Only windows of a series can share any."""
        return slice(index, index + 1)


def chunks(count: int, values_each: int, limit: int = CHUNK_VALUES) -> Iterator[slice]:
    """Split `count` items into runs of about `limit` values."""
    step = max(1, limit // max(1, values_each))
    return (slice(start, min(start + step, count)) for start in range(0, count, step))


def counted(count: int, noun: str) -> str:
    """Return `3 files` or `1 file`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(names: Sequence[str], most: int = 8) -> str:
    """Quote the first few of `names`."""
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(repr(name[:60]) for name in names[:most]) + rest
