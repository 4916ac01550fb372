"""Read CSV and TSV files."""

from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np

from vaeaudit.data.arrays.stored import StoredArray
from vaeaudit.data.labels import Labels, label_text
from vaeaudit.data.readers.listing import folder_labels
from vaeaudit.data.source import Request, spelled_name
from vaeaudit.data.tables.cells import read_cells
from vaeaudit.data.tables.columns import choose_columns
from vaeaudit.data.tables.delimited import TextTable
from vaeaudit.data.tables.rows import FileRows, Rows
from vaeaudit.errors import InputError

SUFFIXES = (".csv", ".tsv", ".tab")


def read(path: Path, request: Request) -> Rows:
    request.require_table(path)
    return read_all(path.parent, [path.name], request, [])


def read_all(root: Path, names: list[str], request: Request, notes: list[str]) -> Rows:
    """Read the tables `names` under `root` as one. The first sets the order of the columns."""
    parts: list[np.ndarray] = []
    files = []
    labels: list[str | None] = []
    times: list[str] = []
    columns: dict[str, None] = {}
    settings, folders = request.settings, folder_labels(names)
    known = [*settings.ignore, *settings.frozen, *request.condition]
    known += filter(None, [settings.label_column])
    for at, name in enumerate(names):
        table = TextTable(root / name, [*known, *(request.features or ())])
        chosen = choose_columns(request, table.names, str(table.path))
        if len(chosen.features) != len(request.features or ()):
            if parts:
                raise InputError(
                    f"Of {table.path} and {names[0]}, only one has a series in each row. Save "
                    "them alike."
                )
            request = replace(request, features=[table.names[i] for i in chosen.features])
        label = [] if chosen.label is None else [chosen.label]
        clock = chosen.times(table.names, table.first_rows[0]) if table.first_rows else []
        cells = read_cells(table, chosen.numbers, label + clock)
        count = len(cells.lines)
        parts.append(cells.numbers)
        files.append(FileRows(spelled_name(name), count, cells.lines))
        if label:
            labels += map(cache(label_text), cells.texts[0])
        else:
            labels += [folders[at] if folders and not settings.label_column else None] * count
        stamps = zip(*cells.texts[len(label) :], strict=True)
        times += (" ".join(stamp).strip() for stamp in stamps) if clock else [""] * count
        columns |= dict.fromkeys(table.names)
        notes = [
            *notes,
            *table.notes,
            *["Read commas as decimal marks."] * cells.decimal_commas,
            *chosen.notes,
        ]
    values = np.concatenate(parts) if len(parts) > 1 else parts[0]
    stored = StoredArray(root.name, values, Labels.of(labels) if any(labels) else None, notes)
    rows = Rows(stored, request.features or [], files)
    rows.columns, rows.row_times = list(columns), times if any(times) else None
    return rows
