"""Turn text tables, DataFrames and two-dimensional arrays into rows of features."""

from array import array
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from vaeaudit.data.arrays import Stored
from vaeaudit.data.columns import Wanted, positions
from vaeaudit.data.delimited import TextTable
from vaeaudit.data.labels import Labels, label_text
from vaeaudit.data.listing import composed, folder_labels
from vaeaudit.data.numbers import NumberColumn, missing_value, resolve
from vaeaudit.data.series import Rows, Segment
from vaeaudit.errors import InputError

if TYPE_CHECKING:
    from pandas import DataFrame

SUFFIXES = (".csv", ".tsv", ".tab")

# Cells held as text at once; the rest of the table is eight bytes a cell.
_CHUNK_CELLS = 2**17


def from_files(root: Path, names: list[str], wanted: Wanted, notes: list[str]) -> Rows:
    """Read the tables `names` under `root` as one. The first sets the order of the columns."""
    parts, segments = [], []
    labels: list[str | None] = []
    for name, folder in zip(names, _folders(names), strict=True):
        settings = wanted.settings
        known = [*settings.ignore, *settings.frozen, *(wanted.features or ())]
        table = TextTable(root / name, [*known, *filter(None, [settings.label_column])])
        choice = wanted.choose(table.names, str(table.path))
        features = [table.names[index] for index in choice.features]
        wanted = replace(wanted, features=wanted.features or features)
        values, lines, own_labels = _read(table, choice.features, choice.label)
        parts.append(values)
        segments.append(Segment(composed(name), len(values), lines))
        labels += own_labels or [None if settings.label_column else folder] * len(values)
        notes = [*notes, *table.notes, *choice.notes]
    found = Labels.of(labels) if any(labels) else None
    return Rows(np.concatenate(parts), wanted.features or [], segments, found, notes)


def from_frame(frame: "DataFrame", name: str, wanted: Wanted) -> Rows:
    if frame.empty:
        raise InputError(f"The DataFrame given as {name} is empty. Give one with rows.")
    names = [str(column).strip() for column in frame.columns]
    choice = wanted.choose(names, name)
    values = np.empty((len(frame), len(choice.features)))
    texts = {}
    for position, index in enumerate(choice.features):
        cells = frame.iloc[:, index]
        if (missing := cells.isna().to_numpy()).any():
            raise missing_value(f"{name}[{missing.argmax()}], column {names[index]!r}")
        if cells.dtype.kind in "biuf":
            values[:, position] = cells.to_numpy(float)
        else:
            texts[position] = NumberColumn(names[index], lambda row: f"{name}[{row}]")
            texts[position].extend([str(cell) for cell in cells])
    for position, read in zip(
        texts, resolve(list(texts.values()), expect_commas=False)[0], strict=True
    ):
        values[:, position] = read
    labels = None
    if choice.label is not None:
        labels = Labels.of(
            [label_text(x) for x in frame.iloc[:, choice.label].astype(object).fillna("")]
        )
    features = [names[index] for index in choice.features]
    return Rows(values, features, [Segment(name, len(frame))], labels, choice.notes)


def from_array(stored: Stored, wanted: Wanted) -> Rows:
    """Read an array of shape (rows, features), whose columns go by their numbers."""
    values, labels = stored.values, stored.checked_labels()
    names = positions(values.shape[1])
    choice = wanted.choose(names, f"{stored.name}, of shape {tuple(values.shape)},")
    if choice.label is not None:
        labels = Labels.from_array(values[:, choice.label], len(values), stored.name)
    if len(choice.features) < len(names):
        values = values[:, choice.features]
    features = [names[index] for index in choice.features]
    return Rows(values, features, [Segment(stored.name, len(values))], labels, stored.notes)


def _folders(names: list[str]) -> list[str | None]:
    labels = folder_labels(names)
    return [labels[index] if labels else None for index in range(len(names))]


def _read(
    table: TextTable, features: list[int], label: int | None
) -> tuple[np.ndarray, np.ndarray, list[str | None]]:
    """Return a table's values, the line of each row, and its labels if it has any."""
    lines = array("q")
    labels: list[str | None] = []
    spelled: dict[str, str | None] = {}
    columns = [
        NumberColumn(table.names[index], lambda row: f"{table.path}, row {lines[row]}")
        for index in features
    ]
    rows = table.rows()
    while chunk := list(islice(rows, max(64, _CHUNK_CELLS // len(table.names)))):
        lines.extend(line for line, _ in chunk)
        cells = list(zip(*(row for _, row in chunk), strict=True))
        for column, index in zip(columns, features, strict=True):
            column.extend(cells[index])
        if label is not None:
            # One string for each distinct label, and not for each row.
            spelled |= {cell: label_text(cell) for cell in set(cells[label]) - spelled.keys()}
            labels += [spelled[cell] for cell in cells[label]]
    if not lines:
        raise InputError(f"{table.path} has a header but no rows. Check that it is the right file.")
    values, commas = resolve(columns, expect_commas=table.separator == ";")
    if commas:
        table.notes.append("Read commas as decimal marks.")
    return np.stack(values, axis=1), np.asarray(lines), labels
