"""Read numbers as spreadsheets write them, and refuse those that could be read two ways."""

import math
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np

from vaeaudit.errors import InputError

POINT, COMMA = ".", ","
MISSING = {"", "-", "–", "—", "?", ".", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "nat", "null"}
MISSING |= {"none", "\\n"}

LARGEST = float(np.finfo("f4").max)

_TRUTH = {"true": 1.0, "false": 0.0}
_CURRENCY = r"[$€£¥₹]"
_SPACES = " \u00a0\u202f\u2009'’"
_LONGEST = 400


def _pattern(mark: str, other: str) -> re.Pattern[str]:
    grouped = rf"[1-9]\d{{0,2}}(?:[{other}{_SPACES}]\d{{3}})+"
    indian = rf"[1-9]\d?(?:[{other}]\d\d)+[{other}]\d{{3}}"
    digits = rf"(?:{grouped}|{indian}|\d+)(?:[{mark}]\d*)?|[{mark}]\d+"
    return re.compile(rf"[-+]?(?:{digits})(?:e[-+]?\d+)?")


_PATTERNS = {POINT: _pattern(POINT, COMMA), COMMA: _pattern(COMMA, POINT)}
# Spares most cells the slow patterns.
_SHORT_NUMBER = re.compile(r"-?\d{1,99}([.,]\d{1,99})?")
_TO_PYTHON = {
    POINT: str.maketrans("", "", COMMA + _SPACES),
    COMMA: str.maketrans(COMMA, POINT, POINT + _SPACES),
}


def parse(cell: str, mark: str) -> float:
    """Return the number in `cell`, given its decimal mark, or NaN."""
    if len(cell) > _LONGEST:
        return math.nan
    text = cell.strip().lower().replace("−", "-")
    if not _PATTERNS[mark].fullmatch(text):
        if text in _TRUTH:
            return _TRUTH[text]
        # A currency sign, the quote that marks text, and accountants' ways to write a minus.
        text = re.sub(rf"\s*{_CURRENCY}\s*", "", text, count=1).removeprefix("'")
        text = re.sub(r"^\((.*)\)$|^(.*)-$", r"-\1\2", text)
        if not _PATTERNS[mark].fullmatch(text):
            return math.nan
    return float(text.translate(_TO_PYTHON[mark]))


def is_number(cell: str) -> bool:
    if _SHORT_NUMBER.fullmatch(cell):
        return True
    return not (math.isnan(parse(cell, POINT)) and math.isnan(parse(cell, COMMA)))


def is_missing(cell: str) -> bool:
    return cell.strip().lower() in MISSING


@dataclass
class NumberColumn:
    """A column of text, read with both decimal marks until one of them fails."""

    name: str
    #: Says where a row is, for messages.
    place: Callable[[int], str]
    #: The parts read so far, for each decimal mark that is still possible.
    readings: dict[str, list[np.ndarray]] = field(default_factory=lambda: {POINT: [], COMMA: []})
    #: The first row, and its cell, that the two marks read differently.
    doubt: tuple[int, str] | None = None
    _count: int = 0

    def extend(self, cells: Sequence[str]) -> None:
        parts = {mark: _numbers(cells, mark) for mark in self.readings}
        held = {mark: np.abs(part) <= LARGEST for mark, part in parts.items()}
        failures = {mark: int(fits.argmin()) for mark, fits in held.items() if not fits.all()}
        if len(failures) == len(parts):
            row = max(failures.values())
            raise self._unreadable(self._count + row, cells[row])
        self.readings = {m: done for m, done in self.readings.items() if m not in failures}
        for mark, done in self.readings.items():
            done.append(parts[mark])
        undecided = len(self.readings) == 2 and not self.doubt
        if undecided and len(differing := np.flatnonzero(parts[POINT] != parts[COMMA])):
            self.doubt = self._count + int(differing[0]), cells[int(differing[0])]
        self._count += len(cells)

    def _unreadable(self, row: int, cell: str) -> InputError:
        where = f"{self.place(row)}, column {self.name!r}"
        if is_missing(cell):
            return missing_value(where)
        if is_number(cell) and abs(np.nan_to_num(parse(cell, POINT))) < LARGEST:
            return InputError(
                f"{where}: {cell!r} has another decimal mark than the rows above it. Write the "
                "whole column with decimal points and no thousands separators."
            )
        return InputError(
            f"{where}: {cell[:60]!r} is not a plain, finite number. Mend or drop the row, or, if "
            "the column is no feature, name it with --ignore or --label-column."
        )


def missing_value(where: str) -> InputError:
    return InputError(
        f"{where} has a missing value. Fill it in as you did for training, or drop the row."
    )


def resolve(columns: list[NumberColumn], *, expect_commas: bool) -> tuple[list[np.ndarray], bool]:
    """Return the columns' values, and whether any was read with decimal commas.

    A column of cells like `1,234` follows the table's other columns. If they do not settle it,
    only `1.234` is taken at its word, and not even that where `expect_commas`.
    """
    shown = {next(iter(column.readings)) for column in columns if len(column.readings) == 1}
    values = []
    for column in columns:
        mark = next(iter(column.readings))
        if len(column.readings) == 2 and column.doubt:
            row, cell = column.doubt
            if len(shown) == 1:
                (mark,) = shown
            elif shown or expect_commas or COMMA in cell:
                raise InputError(
                    f"{column.place(row)}, column {column.name!r}: {cell!r} could be "
                    f"{parse(cell, POINT):g} or {parse(cell, COMMA):g}. Save the table with "
                    "commas between cells, decimal points and no thousands separators."
                )
        values.append(np.concatenate(column.readings[mark]))
    return values, COMMA in shown


def _numbers(cells: Sequence[str], mark: str) -> np.ndarray:
    """Return `cells` as numbers. From the first that is none, the rest may be NaN."""
    text = "".join(cells)
    # Python reads plain numbers ten times faster, but also takes 1_000.
    if "_" not in text and (mark == POINT or POINT not in text):
        plain = cells if mark == POINT else [cell.replace(COMMA, POINT) for cell in cells]
        with suppress(ValueError):
            return np.fromiter(map(float, plain), np.float64, len(cells))
    values = np.full(len(cells), np.nan)
    for row, cell in enumerate(cells):
        values[row] = number = parse(cell, mark)
        if math.isnan(number):
            break
    return values
