"""Read the chosen columns of a text table: by pandas if it is plain, or else cell by cell."""

import math
import sys
from array import array
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np
import pandas as pd

from vaeaudit.data.tables.delimited import TextTable, is_total
from vaeaudit.data.tables.numbers import (
    COMMA,
    LARGEST,
    POINT,
    NumberColumn,
    is_number,
    parse,
    resolve,
)
from vaeaudit.errors import InputError

# Cells held as text at once; the rest of the table is eight bytes a cell.
_CHUNK_CELLS = 2**17
# Cells in which to look for one that shows the decimal mark.
_TELLING_CELLS = 2000


@dataclass(frozen=True)
class Cells:
    #: float64, (rows, columns).
    numbers: np.ndarray
    #: The cells of each column of text.
    texts: list[list[str]]
    #: The line of each row.
    lines: np.ndarray
    decimal_commas: bool


def read_cells(table: TextTable, numbers: list[int], texts: list[int]) -> Cells:
    """Read the columns at the positions `numbers` and `texts`."""
    return _plain(table, numbers, texts) or _one_by_one(table, numbers, texts)


def _plain(table: TextTable, numbers: list[int], texts: list[int]) -> Cells | None:
    """Return what `_one_by_one` would, or None if anything needs a note or a decision."""
    if (mark := _decimal_mark(table, numbers)) is None or not set(numbers).isdisjoint(texts):
        return None
    numbered = enumerate(table.lines(), 1)
    filled = (at for at, line in numbered if at >= table.layout.first_line and not line.isspace())
    lines = np.fromiter(filled, np.int64)
    if not len(lines) or lines[-1] - lines[0] >= len(lines):
        return None
    others = set(range(len(table.names))).difference(numbers)
    try:
        with table.path.open(encoding=table.encoding) as file:
            for _ in range(lines[0] - 1):
                file.readline()
            frame = pd.read_csv(
                file,
                sep=table.separator,
                decimal=mark,
                header=None,
                dtype=dict.fromkeys(numbers, float) | dict.fromkeys(others, object),
                na_filter=False,
                skipinitialspace=True,
            )
    except ValueError:
        return None
    # A quoted line break makes fewer rows than lines.
    if frame.shape != (len(lines), len(table.names)) or is_total(str(frame.iat[-1, 0])):
        return None
    words = [frame[at].tolist() for at in texts]
    values = (frame[numbers] if numbers != list(frame) else frame).to_numpy()
    if not -LARGEST <= values.min() <= values.max() <= LARGEST or _repeats_header(
        table, numbers, values
    ):
        return None
    return Cells(values, words, lines, mark == COMMA)


def _decimal_mark(table: TextTable, numbers: list[int]) -> str | None:
    """Return the mark, if a table of bare numbers that all have it can be read only one way."""
    cells = (row[at] for row in table.first_rows for at in numbers)
    for cell in islice(cells, _TELLING_CELLS):
        marks = [mark for mark in (POINT, COMMA) if not math.isnan(parse(cell, mark))]
        if len(marks) == 1:
            return None if marks[0] == table.separator else marks[0]
    return None if table.separator == ";" else POINT


def _repeats_header(table: TextTable, numbers: Sequence[int], values: np.ndarray) -> bool:
    """Say whether a header of numbers stands again among the rows, as in joined files."""
    names = [table.names[at] for at in numbers]
    if table.layout.header is None or not all(map(is_number, names)):
        return False
    return bool((values == [parse(name, POINT) for name in names]).all(1).any())


def _one_by_one(table: TextTable, numbers: list[int], texts: list[int]) -> Cells:
    lines = array("q")
    words: list[list[str]] = [[] for _ in texts]
    columns = [
        NumberColumn(table.names[index], lambda row: f"{table.path}, row {lines[row]}")
        for index in numbers
    ]
    rows = table.rows()
    while chunk := list(islice(rows, max(64, _CHUNK_CELLS // len(table.names)))):
        lines.extend(line for line, _ in chunk)
        cells = list(zip(*(row for _, row in chunk), strict=True))
        for column, index in zip(columns, numbers, strict=True):
            column.extend(cells[index])
        for found, index in zip(words, texts, strict=True):
            # One string for each distinct label, and not for each row.
            found.extend(map(sys.intern, cells[index]))
    if not lines:
        raise InputError(f"{table.path} has a header but no rows. Check that it is the right file.")
    values, commas = resolve(columns, expect_commas=table.separator == ";")
    return Cells(np.stack(values, axis=1), words, np.asarray(lines), commas)
