"""What every reader of data provides."""

import os
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from vaeaudit.catalog.settings import DataSettings
from vaeaudit.data.labels import Labels
from vaeaudit.data.spec import InputSpec
from vaeaudit.errors import InputError

#: Consecutive inputs of one shape, as float32 with the batch first, and what was done to them.
NotedBatch = tuple[Tensor, list[str]]


@dataclass(frozen=True)
class Request:
    """What a reader is asked for."""

    spec: InputSpec
    settings: DataSettings
    #: The features that the adapter or an earlier table named, which a table must match.
    features: list[str] | None = None
    #: What follows the colon in `data.npz:KEY`.
    key: str | None = None

    @property
    def condition(self) -> tuple[str, ...]:
        """The columns that a conditional model gets beside its input."""
        return self.settings.condition

    def is_whole_series(self, width: int) -> bool:
        """Say whether a row of `width` values is one input of a model with a single channel."""
        cut = self.settings.window or self.settings.stride
        return width > 1 and self.spec.shape_in_data == (1, width) and not cut

    def channels(self, images: object) -> int:
        """Return the channels to decode `images` to. Refuse if the model takes no images."""
        if not self.spec.is_image:
            raise InputError(
                f"{images} holds images, but the model takes inputs of shape "
                f"{self.spec.input_shape}. If it is a model of images, set input_shape to "
                "(channels, height, width) and flatten in encode()."
            )
        return self.spec.input_shape[0]

    def require_table(self, table: object) -> None:
        if self.spec.is_image:
            raise InputError(
                f"{table} is a table, but the model takes images of shape "
                f"{self.spec.input_shape}. Give a folder of images, or an array of them."
            )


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
        #: The name of every column of a table, read or not.
        self.columns: list[str] = []
        #: For each row, its date and time as written, and its values in the --condition columns.
        self.row_times: Sequence[str] | None = None
        self.row_conditions: Tensor | None = None

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def name(self, index: int) -> str:
        """Say where an input lies within the data."""

    @abstractmethod
    def read(self, indices: np.ndarray) -> Iterator[NotedBatch]:
        """Yield the inputs in order. Images are (batch, channels, height, width) in [0, 1]."""

    def exact(self, indices: np.ndarray) -> Iterator[Tensor]:
        """Yield the inputs with all the digits that the data has."""
        return (values for values, _ in self.read(indices))

    @property
    def row_labels(self) -> Labels | None:
        """The labels as the data has them. Only windows of a series take theirs from rows."""
        return self.labels

    @property
    def times(self) -> list[str] | None:
        """Each input's date and time as the data spells them, if it has any."""
        if (times := self.row_times) is None:
            return None
        return [times[row] for row in self.last_rows(np.arange(len(self))).tolist()]

    def last_rows(self, indices: np.ndarray) -> np.ndarray:
        """Return the rows that give inputs their time and their condition."""
        return indices

    def mark(self, normal: frozenset[str]) -> None:  # noqa: B027
        """Learn the meanings of the normal labels, which matter to inputs that have several."""

    def rows(self, index: int) -> slice:
        """Return the rows that an input covers. Only windows of a series can share any."""
        return slice(index, index + 1)


def chunks(count: int, values_each: int, limit: int = 2**22) -> Iterator[slice]:
    """Split `count` items into runs of about `limit` values, to be converted at once."""
    step = max(1, limit // max(1, values_each))
    return (slice(start, min(start + step, count)) for start in range(0, count, step))


def spelled_name(name: str) -> str:
    """Spell a file's name as text that is the same on every system.

    macOS keeps accents apart from their letters, and a name on Linux need not be UTF-8.
    """
    return unicodedata.normalize("NFC", os.fsencode(name).decode(errors="backslashreplace"))


def listed(names: Sequence[str], most: int = 8) -> str:
    """Quote the first few of `names`."""
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(repr(name[:60]) for name in names[:most]) + rest
