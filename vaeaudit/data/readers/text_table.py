"""Read CSV and TSV files."""

from array import array
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np

from vaeaudit.data.arrays.stored import StoredArray
from vaeaudit.data.labels import Labels, label_text
from vaeaudit.data.readers.listing import composed, folder_labels
from vaeaudit.data.source import Request
from vaeaudit.data.tables.columns import choose_columns
from vaeaudit.data.tables.delimited import TextTable
from vaeaudit.data.tables.numbers import NumberColumn, resolve
from vaeaudit.data.tables.rows import FileRows, Rows
from vaeaudit.errors import InputError

SUFFIXES = (".csv", ".tsv", ".tab")

# Cells held as text at once; the rest of the table is eight bytes a cell.
_CHUNK_CELLS = 2**17


def read(path: Path, request: Request) -> Rows:
    request.require_table(path)
    return read_all(path.parent, [path.name], request, [])


def read_all(root: Path, names: list[str], request: Request, notes: list[str]) -> Rows:
    """Read the tables `names` under `root` as one. The first sets the order of the columns."""
    parts, files = [], []
    labels: list[str | None] = []
    settings, folders = request.settings, folder_labels(names)
    for at, name in enumerate(names):
        known = [*settings.ignore, *settings.frozen, *(request.features or ())]
        table = TextTable(root / name, [*known, *filter(None, [settings.label_column])])
        chosen = choose_columns(request, table.names, str(table.path))
        features = [table.names[index] for index in chosen.features]
        request = replace(request, features=request.features or features)
        values, lines, own_labels = _read(table, chosen.features, chosen.label)
        parts.append(values)
        files.append(FileRows(composed(name), len(values), lines))
        folder = folders[at] if folders and not settings.label_column else None
        labels += own_labels or [folder] * len(values)
        notes = [*notes, *table.notes, *chosen.notes]
    found = Labels.of(labels) if any(labels) else None
    return Rows(
        StoredArray(root.name, np.concatenate(parts), found, notes), request.features or [], files
    )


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
