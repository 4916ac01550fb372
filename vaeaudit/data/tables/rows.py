"""Rows of features as inputs, one at a time or in windows."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from vaeaudit.common.text import counted
from vaeaudit.data.arrays.stored import ArraySource, StoredArray, as_float
from vaeaudit.data.labels import Labels, meaning
from vaeaudit.data.source import NotedBatch, Source, chunks, listed
from vaeaudit.errors import InputError


@dataclass(frozen=True)
class FileRows:
    """The rows that came from one file. No window crosses from one file to the next."""

    name: str
    count: int
    #: Each row's line in a text file. None for an array, whose rows go by their index.
    lines: np.ndarray | None = None

    def place(self, first: int, last: int) -> str:
        if self.lines is None:
            return f"{self.name}[{first}]" if first == last else f"{self.name}[{first}:{last + 1}]"
        end = "" if first == last else f"-{self.lines[last]}"
        return f"{self.name}:{self.lines[first]}{end}"


class Rows(ArraySource):
    """A table, of shape (rows, features), whose rows are the inputs.

    Columns of `stored` beyond the features are the conditions.
    """

    def __init__(self, stored: StoredArray, features: list[str], files: Sequence[FileRows] = ()):
        self.width = len(features)
        super().__init__(stored, stored.values[:, : self.width])
        if stored.values.shape[1] > self.width:
            self.row_conditions = as_float(stored.values[:, self.width :])
        self.features = features
        self.files = files or [FileRows(self._name, len(self))]
        self.starts = [0, *accumulate(file.count for file in self.files[:-1])]

    def make_series(self) -> None:
        """Take each row as a series of one channel."""
        self._values, self.features = self._values[:, None], None
        self.notes.append(f"Read each row as one series of {self.width} steps.")

    def name(self, index: int, length: int = 1) -> str:
        which = bisect_right(self.starts, index) - 1
        first = index - self.starts[which]
        return self.files[which].place(first, first + length - 1)


class Windows(Source):
    """Runs of consecutive rows, as inputs of shape (channels, time)."""

    def __init__(self, table: Rows, window: int, stride: int) -> None:
        super().__init__(notes=table.notes)
        self.table = table
        self.features, self.columns = table.features, table.columns
        self.row_times, self.row_conditions = table.row_times, table.row_conditions
        self._window = window
        self._firsts = np.concatenate(
            [
                start + np.arange(0, file.count - window + 1, stride)
                for start, file in zip(table.starts, table.files, strict=True)
            ]
        )
        if not len(self._firsts):
            longest = max(table.files, key=lambda file: file.count)
            raise InputError(
                f"{longest.name} has {counted(longest.count, 'row')}, fewer than one window of "
                f"{window}. Give a longer series."
            )
        self.notes.append(f"Cut the rows into windows of {window}, with a stride of {stride}.")
        if short := [file.name for file in table.files if file.count < window]:
            self.notes.append(f"Left out the files shorter than one window: {listed(short)}.")
        self.mark(frozenset())

    def __len__(self) -> int:
        return len(self._firsts)

    def name(self, index: int) -> str:
        return self.table.name(int(self._firsts[index]), self._window)

    def rows(self, index: int) -> slice:
        return slice(self._firsts[index], self._firsts[index] + self._window)

    def last_rows(self, indices: np.ndarray) -> np.ndarray:
        return np.asarray(self._firsts[indices] + self._window - 1)

    def read(self, indices: np.ndarray) -> Iterator[NotedBatch]:
        for run in chunks(len(indices), self._window * self.table.width):
            yield self.table.at(self._rows_of(indices[run])).transpose(1, 2), []

    def _rows_of(self, indices: np.ndarray | slice) -> np.ndarray:
        return self._firsts[indices, None] + np.arange(self._window)

    def rows_in(self, kept: np.ndarray) -> np.ndarray:
        """Return the rows of the windows `kept`; every row of the table if none is left out."""
        usable = np.full(len(self.table), len(kept) == len(self))
        if len(kept) < len(self):
            for run in chunks(len(kept), self._window):
                usable[self._rows_of(kept[run])] = True
        return np.flatnonzero(usable)

    @property
    def row_labels(self) -> Labels | None:
        return self.table.labels

    def mark(self, normal: frozenset[str]) -> None:
        """Label each window so that a brief fault marks it: anomalous first, and then rarest."""
        if (labels := self.table.labels) is None:
            return
        kinds = [1 if name is None else 2 * (meaning(name) in normal) for name in labels.names]
        first = np.lexsort((np.bincount(labels.codes, minlength=len(kinds)), np.array(kinds)))
        ranks = first.argsort()[labels.codes]
        runs = chunks(len(self), self._window)
        codes = [first[ranks[self._rows_of(run)].min(1)] for run in runs]
        self.labels = Labels(np.concatenate(codes), labels.names)
