"""Find the separator, the header and the rows of a table in a text file."""

import csv
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from vaeaudit.data.columns import folded, positions
from vaeaudit.data.numbers import is_missing, is_number
from vaeaudit.data.source import counted
from vaeaudit.errors import InputError

MAX_TABLE_BYTES = 2 * 2**30
MAX_COLUMNS = 100_000

# Commas and spaces come last, since they also occur inside numbers.
_SEPARATORS = "\t;|, "
_SAMPLE_LINES = 200

#: The line on which a row starts, and its cells.
Record = tuple[int, list[str]]


class TextTable:
    """A table as a spreadsheet or a script saved it. `known` are names that it may have."""

    def __init__(self, path: Path, known: Collection[str]) -> None:
        self.path = path
        self.notes: list[str] = []
        self._encoding = _encoding(path)
        lines = list(islice((line for line in self._lines() if line.strip()), _SAMPLE_LINES))
        self.separator = max(_SEPARATORS, key=lambda separator: _evenness(lines, separator))
        if not _evenness(lines, self.separator):
            # One column: its cells may hold spaces and decimal commas.
            self.separator = "\t"
        sample = list(islice(self._filled(), _SAMPLE_LINES))
        if not sample:
            raise InputError(f"{path} holds no rows. Check that it is the right file.")
        if max(len(cells) for _, cells in sample) > MAX_COLUMNS:
            raise InputError(f"{path} is over the limit of {MAX_COLUMNS:,} columns. Use .npy.")
        self._layout = _layout(sample, {folded(name) for name in known})
        #: The columns' names; empty for those that are never read.
        self.names = self._layout.names
        if self._layout.title_rows:
            self.notes.append(f"Skipped {counted(self._layout.title_rows, 'title row')}.")
        if self._layout.header is None:
            self.notes.append("Found no header, so columns go by their numbers, from 0.")
        elif not self.names[0] and any(cells[0].strip() for _, cells in sample[-1:]):
            self.notes.append("Left out the first column, which has no name, as row numbers.")

    def rows(self) -> Iterator[Record]:
        """Yield the rows of data, each with a cell for every name."""
        width, header = len(self.names), self._layout.header
        for line, cells in self._filled():
            # Files that were joined end to end repeat their header.
            if line < self._layout.first_line or cells == header:
                continue
            if len(cells) > width and "".join(cells[width:]).strip():
                raise InputError(
                    f"{self.path}, row {line} has {len(cells)} cells, but the table has "
                    f"{counted(width, 'column')}. Mend the row; quote cells that hold the separator."
                )
            yield line, cells if len(cells) == width else (cells + [""] * width)[:width]

    def _lines(self) -> Iterator[str]:
        with self.path.open(encoding=self._encoding, newline="") as file:
            # The byte-order mark, and the end-of-file mark of DOS.
            yield from (line.strip("\ufeff\x1a") for line in file)

    def _filled(self) -> Iterator[Record]:
        line = 1
        reader = csv.reader(self._lines(), delimiter=self.separator, skipinitialspace=True)
        try:
            for cells in reader:
                if "".join(cells).strip():
                    yield line, cells
                line = reader.line_num + 1
        except csv.Error as error:
            raise InputError(
                f"{self.path}, row {line} cannot be read: {error}. Look for an unclosed quote."
            ) from error


@dataclass(frozen=True)
class _Layout:
    header: list[str] | None
    names: list[str]
    #: The first line after the titles and the header.
    first_line: int
    title_rows: int


def _encoding(path: Path) -> str:
    from charset_normalizer import from_path

    if path.stat().st_size > MAX_TABLE_BYTES:
        raise InputError(f"{path} is over the limit of 2 GiB for a table. Save it as .npy.")
    # What spreadsheets write. Rows of digits look like noise, so no amount of it disqualifies.
    match = from_path(path, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=100).best()
    if match is None:
        raise InputError(f"{path} is not text in a known encoding. Save it as CSV in UTF-8.")
    return match.encoding


def _evenness(lines: list[str], separator: str) -> int:
    """Return 2 if `separator` splits the later lines into equally many cells, 1 if most, else 0."""
    try:
        rows = list(csv.reader(lines, delimiter=separator, skipinitialspace=True))
    except csv.Error:
        return 0
    widths = [len(cells) for cells in rows[len(rows) // 2 :]]
    if 2 * sum(width > 1 for width in widths) <= len(widths):
        return 0
    # A ragged row must be reported, and must not hand the choice to the comma or the space.
    return 2 if separator in "\t;" or len(set(widths)) == 1 else 1 + (separator == ",")


def _layout(sample: list[Record], known: set[str]) -> _Layout:
    """Tell titles, the header and data apart by where the numbers start."""
    body = [cells for _, cells in sample[len(sample) // 2 :]]
    width = Counter(len(cells) for cells in body).most_common(1)[0][0]
    numeric = [
        column
        for column in range(width)
        if 2 * sum(map(is_number, _column(body[:20], column))) >= len(body[:20])
    ]

    def is_data(cells: list[str]) -> bool:
        values = [cells[column] if column < len(cells) else "" for column in numeric]
        numbers = sum(map(is_number, values))
        return (
            2 * numbers >= len(values) > 0
            and numbers + sum(map(is_missing, values)) == len(values)
            and not any(folded(cell) in known and not is_number(cell) for cell in cells)
        )

    start = next((at for at, (_, cells) in enumerate(sample) if is_data(cells)), len(sample))
    # pandas names unnamed columns 0, 1, 2, …
    if start + 1 < len(sample) and _counts_up(sample[start][1]):
        start += 1
    filled = [sum(bool(cell.strip()) for cell in cells) for _, cells in sample[:start]]
    used = [any(cell.strip() for cell in _column(body, column)) for column in range(width)]
    if not filled or 2 * max(filled) <= sum(used):
        names = [name if use else "" for name, use in zip(positions(width), used, strict=True)]
        # Only rows that are all but empty, and do not start with a value, can be titles.
        titles = next((at for at in range(start) if _has_value(sample[at][1][0])), start)
        return _Layout(None, names, sample[min(titles, len(sample) - 1)][0], titles)

    # Of equally full rows the first is the header, so that a faulty row of data is never taken
    # for it; unless an empty row sets that one apart as a title.
    at = filled.index(max(filled))
    for later in range(at + 1, start):
        apart = sample[later][0] > sample[later - 1][0] + 1 or width == 1
        if filled[later] == filled[at] and apart and not any(map(_has_value, sample[later][1])):
            at = later
    line, header = sample[at]
    names = [cell.strip() for cell in header]
    # np.savetxt writes its header as a comment.
    names[0] = names[0].removeprefix("# ")
    for column in range(1, min(width, len(names))):
        names[column] = names[column] or (str(column) if used[column] else "")
    return _Layout(header, names, line + 1, at)


def _column(rows: Iterable[list[str]], column: int) -> Iterator[str]:
    return (cells[column] for cells in rows if column < len(cells))


def _has_value(cell: str) -> bool:
    return is_number(cell) or is_missing(cell)


def _counts_up(cells: list[str]) -> bool:
    names = cells[1:] if not cells[0] else cells
    return len(names) > 2 and names == positions(len(names))
