"""Find the separator, the header and the rows of a table in a text file."""

import csv
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from functools import partial
from itertools import filterfalse, islice
from pathlib import Path
from typing import NamedTuple

from charset_normalizer import from_bytes

from vaeaudit.common.text import counted
from vaeaudit.data.tables.columns import folded, positions
from vaeaudit.data.tables.numbers import is_missing, is_number
from vaeaudit.errors import InputError

MAX_TABLE_BYTES = 2 * 2**30
MAX_COLUMNS = 100_000

# What spreadsheets write. UTF-8 is first, since nearly any bytes are also valid Windows-1252.
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_TOTALS = {"total", "totals", "grand total", "sum"}
#: The lines that show a table's layout: fewer where they are long, but more than any title.
_MOST_SAMPLED, _LEAST_SAMPLED, _SAMPLE_CHARACTERS = 200, 40, 2**21

#: The line on which a row starts, and its cells.
NumberedRow = tuple[int, list[str]]


class TextTable:
    """A table as a spreadsheet or a script saved it. `known` are names that it may have."""

    def __init__(self, path: Path, known: Collection[str]) -> None:
        self.path = path
        self.notes: list[str] = []
        self.encoding = _encoding(path)
        lines = list(islice((line for line in self.lines() if line.strip()), _MOST_SAMPLED))
        count = max(_LEAST_SAMPLED, _SAMPLE_CHARACTERS // max(map(len, lines), default=1))
        self.separator = _separator(lines[len(lines) // 2 :][:20], lines[:20])
        sample = list(
            islice((row for row in self._all_rows() if _filled(row[1])), min(count, _MOST_SAMPLED))
        )
        if not sample:
            raise InputError(f"{path} holds no rows. Check that it is the right file.")
        if max(len(cells) for _, cells in sample) > MAX_COLUMNS:
            raise InputError(f"{path} is over the limit of {MAX_COLUMNS:,} columns. Use .npy.")
        self.layout = _layout(sample, {folded(name) for name in known})
        #: The columns' names; empty for those that are never read.
        self.names = self.layout.names
        width, first = len(self.names), self.layout.first_line
        #: A few rows of data, with a cell for every name.
        self.first_rows = [(cells + [""] * width)[:width] for at, cells in sample if at >= first][
            :5
        ]
        if self.layout.title_rows:
            self.notes.append(f"Skipped {counted(self.layout.title_rows, 'title row')}.")
        if self.layout.header is None:
            self.notes.append("Found no header, so columns go by their numbers, from 0.")
        elif not self.names[0] and sample[-1][1][0].strip():
            self.notes.append("Left out the first column, which has no name, as row numbers.")

    def rows(self) -> Iterator[NumberedRow]:
        """Yield the rows of data, each with a cell for every name."""
        width, header = len(self.names), self.layout.header
        last: NumberedRow | None = None
        gaps = empty = 0
        for line, cells in self._all_rows():
            # Files that were joined end to end repeat their header.
            if line < self.layout.first_line or cells == header:
                continue
            # In a table of one column, pandas writes a missing value as a pair of quotes.
            if not _filled(cells) and not (width == 1 and cells == [""]):
                empty += last is not None
                continue
            if _filled(cells[width:]):
                raise InputError(
                    f"{self.path}, row {line} has {len(cells)} cells, but the table has "
                    f"{counted(width, 'column')}. Quote any cell that holds the separator."
                )
            if last:
                yield last
            last, gaps = (line, (cells + [""] * width)[:width]), empty
        if gaps:
            self.notes.append(f"Skipped {counted(gaps, 'empty row')} in {self.path.name}.")
        if last and is_total(last[1][0]):
            self.notes.append(f"Left out the row of totals in {self.path.name}.")
        elif last:
            yield last

    def lines(self) -> Iterator[str]:
        with self.path.open(encoding=self.encoding, newline="") as file:
            # The byte-order mark, and the end-of-file mark of DOS.
            yield from (line.strip("\ufeff\x1a") for line in file)

    def _all_rows(self) -> Iterator[NumberedRow]:
        line = 1
        reader = csv.reader(self.lines(), delimiter=self.separator, skipinitialspace=True)
        try:
            for cells in reader:
                yield line, cells
                line = reader.line_num + 1
        except csv.Error as error:
            raise InputError(
                f"{self.path}, row {line} cannot be read: {error}. Look for an unclosed quote."
            ) from error


class Layout(NamedTuple):
    header: list[str] | None
    names: list[str]
    #: The first line after the titles and the header.
    first_line: int
    title_rows: int


def is_total(first_cell: str) -> bool:
    return folded(first_cell).rstrip(":") in _TOTALS


def _encoding(path: Path) -> str:
    if path.stat().st_size > MAX_TABLE_BYTES:
        raise InputError(f"{path} is over the limit of 2 GiB for a table. Save it as .npy.")
    with path.open("rb") as file:
        # ASCII reads the same in all of them, and judging it would take many times its size.
        blocks = iter(partial(file.read, 2**12), b"")
        telling = b"".join([next(blocks, b""), *filterfalse(bytes.isascii, blocks)])
    # Rows of digits look like noise, so no amount of it may disqualify an encoding.
    matches = from_bytes(telling, cp_isolation=_ENCODINGS, threshold=100)
    if not matches:
        raise InputError(f"{path} is not text in a known encoding. Save it as CSV in UTF-8.")
    return min((match.encoding for match in matches), key=_ENCODINGS.index)


def _separator(body: list[str], top: list[str]) -> str:
    """Return the separator that finds the most numbers in `body`; a tab for a single column."""

    def numbers(separator: str) -> int:
        # Each line alone and cut short, so that no stray quote can fail here.
        rows = (csv.reader([line[:10_000]], delimiter=separator) for line in body)
        return sum(is_number(cell) for row in rows for cells in row for cell in cells)

    # Decimal commas under a header without any comma.
    header = "".join(line for line in top if not is_number(line.replace('"', "")))
    if header and "," not in header and all(is_number(line.replace('"', "")) for line in body):
        return "\t"
    # A tie goes to the earlier one, since commas also occur inside numbers.
    best = max("\t;|,", key=numbers)
    if numbers(best):
        return best
    # Without any numbers, the header's separator lets the message name a column.
    return " " if numbers(" ") > len(body) else max("\t;|,", key=header.count)


def _filled(cells: list[str]) -> bool:
    return bool("".join(cells).strip())


def _layout(sample: list[NumberedRow], known: set[str]) -> Layout:
    """Tell titles, the header and data apart by where the numbers start."""
    body = [cells for _, cells in sample[len(sample) // 2 :]]
    width = Counter(len(cells) for cells in body).most_common(1)[0][0]
    numeric = [
        column
        for column in range(width)
        if 2 * sum(map(is_number, _column(body[:20], column))) >= len(body[:20])
    ]

    used = [_filled(list(_column(body, column))) for column in range(width)]

    def probed(cells: list[str]) -> list[str]:
        return [cells[at] if at < len(cells) else "" for at in numeric or range(width)]

    def has_known_name(cells: list[str]) -> bool:
        return any(not is_number(cell) and folded(cell) in known for cell in cells)

    def has_names(cells: list[str]) -> bool:
        words = sum(not _has_value(cell) for cell in probed(cells))
        return has_known_name(cells) or words > sum(map(is_number, probed(cells)))

    def tops_names(cells: list[str], below: list[str]) -> bool:
        """Say whether `cells`, though numbers, are only a line above the real header."""
        if has_names(cells) or any(map(is_number, probed(below))):
            return False
        numbered = _counts_up(cells) or _counts_up(["0", *cells])
        return has_known_name(below) or (numbered and not any(map(_has_value, probed(below))))

    # How many cells are filled in each row of names above the first row of numbers.
    filled: dict[int, int] = {}
    for at, (_, cells) in enumerate(sample):
        if at + 2 < len(sample) and tops_names(cells, sample[at + 1][1]):
            continue
        if has_names(cells) or (at == 0 and len(sample) > 1 and _counts_up(cells)):
            # The first is counted anyway, since a column of row numbers has no name.
            filled[at] = 1 + sum(bool(cell.strip()) for cell in cells[1:])
        elif all(map(is_number, probed(cells))):
            break
    if not filled or 2 * max(filled.values()) <= sum(used):
        names = [name if use else "" for name, use in zip(positions(width), used, strict=True)]
        titles = next(at for at in range(len(sample) + 1) if at not in filled)
        return Layout(None, names, sample[titles - 1][0] + 1 if titles else 1, titles)

    # Of equally full rows the first is the header, so that a faulty row of data is never taken
    # for it; unless an empty row sets that one apart as a title.
    at = max(filled, key=filled.__getitem__)
    for later in filled:
        apart = later > at and sample[later][0] > sample[later - 1][0] + 1
        if apart and filled[later] == filled[at] and not any(map(_has_value, sample[later][1])):
            at = later
    line, header = sample[at]
    names = [cell.strip() for cell in header]
    # np.savetxt writes its header as a comment.
    names[0] = names[0].removeprefix("# ")
    if names[0] == "#" and len(names) > width:
        del names[0]
    for column in range(1, min(width, len(names))):
        names[column] = names[column] or (str(column) if used[column] else "")
    return Layout(header, names, line + 1, at)


def _column(rows: Iterable[list[str]], column: int) -> Iterator[str]:
    return (cells[column] for cells in rows if column < len(cells))


def _has_value(cell: str) -> bool:
    return is_number(cell) or is_missing(cell)


def _counts_up(cells: list[str]) -> bool:
    """Say whether `cells` are pandas' names for unnamed columns. `0,1` alone may well be data."""
    names = cells if cells[0] else cells[1:]
    return len(cells) > 2 and names == positions(len(names))
