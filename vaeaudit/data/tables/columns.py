"""Find columns by the names that users type, and decide which of them are features."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from difflib import get_close_matches

from vaeaudit.common.text import counted
from vaeaudit.common.validation import suggestion
from vaeaudit.data.source import Request, listed
from vaeaudit.errors import InputError

_TIME_NAMES = {
    "time",
    "date",
    "datetime",
    "date time",
    "timestamp",
    "time stamp",
    "ts",
    "unix time",
}
# The start of 2024-01-05, 5.1.24, 5 Jan 2024, Jan 5, 2024 or 09:30.
_TIME = re.compile(
    r"(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/. ](\d\d?|[a-z]{3,9})[-/. ](\d\d){1,2}"
    r"|[a-z]{3,9} \d\d?, \d{4})($|[T ,])|\d\d?:\d\d",
    re.IGNORECASE,
)


def positions(count: int) -> list[str]:
    """Return the names of columns that have none: their numbers, from 0."""
    return [str(index) for index in range(count)]


def folded(name: str) -> str:
    """Return `name` without the differences of case, spacing and Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().replace("_", " ").split())


def find_columns(wanted: Sequence[str], names: Sequence[str]) -> list[int | None]:
    """Return the position of each wanted name. An exact match comes before a loose one."""
    exact = {name: index for index, name in enumerate(names)}
    loose = {folded(name): index for index, name in enumerate(names)}
    return [exact.get(name, loose.get(folded(name))) for name in wanted]


def require_column(name: str, names: Sequence[str], flag: str, source: str = "the data") -> int:
    (index,) = find_columns([name], names)
    if index is None:
        hint = suggestion(name, names)
        hint = hint if len(hint) < 200 else f"Choose from: {listed(names)}."
        raise InputError(f"{flag} names {name!r}, but {source} has no such column. {hint}")
    return index


@dataclass(frozen=True)
class ChosenColumns:
    """The positions of the columns that are read."""

    features: list[int]
    conditions: list[int]
    label: int | None
    notes: list[str]

    @property
    def numbers(self) -> list[int]:
        return self.features + self.conditions

    def times(self, names: Sequence[str], row: Sequence[str]) -> list[int]:
        """Return the unused columns that hold a date or a time, going by one `row`."""
        used = {*self.numbers, self.label}
        return [at for at, name in enumerate(names) if at not in used and is_time(name, row[at])]


def is_time(name: str, cell: str) -> bool:
    return folded(name) in _TIME_NAMES or bool(_TIME.match(cell.strip()))


def choose_columns(request: Request, names: list[str], source: str) -> ChosenColumns:
    """Choose among the columns `names`. Those with an empty name are never features."""
    settings = request.settings
    label = find_columns([settings.label_column], names)[0] if settings.label_column else None
    conditions = [require_column(name, names, "--condition", source) for name in request.condition]
    ignored, taken = {folded(name) for name in settings.ignore}, {label, *conditions}
    rest = [i for i, n in enumerate(names) if n and i not in taken and folded(n) not in ignored]
    kept = [names[index] for index in rest]
    if twice := [name for name, times in Counter(kept).items() if times > 1]:
        raise InputError(f"{source} has two columns named {twice[0]!r}. Rename one of them.")
    features = request.features or []
    named = not (_unnamed(kept) or _unnamed(features))
    found = find_columns(features, kept) if named else [None]
    if request.is_whole_series(len(rest)) and found == [None]:
        return ChosenColumns(rest, conditions, label, [])
    if not named:
        _require_count(request, names, kept, source)
        note = f"The model gets the columns in the table's order: {listed(kept, 4)}."
        return ChosenColumns(rest, conditions, label, [] if _unnamed(kept) else [note])
    if missing := [name for name, at in zip(features, found, strict=True) if at is None]:
        raise InputError(
            f"{source} lacks the feature {listed(missing)}. Give every table a column of "
            "that name, and do not list it in --ignore or --condition."
        )
    chosen = [rest[at] for at in found if at is not None]
    extra = [names[index] for index in sorted(set(rest) - set(chosen))]
    note = f"Left out the columns that are not features: {listed(extra)}."
    return ChosenColumns(chosen, conditions, label, [note] if extra else [])


def _require_count(request: Request, names: list[str], kept: list[str], source: str) -> None:
    spec, settings, features = request.spec, request.settings, request.features
    # A `prepare` may change the number of features.
    count = len(features) if features else None if spec.prepare else spec.input_shape[0]
    fits = len(kept) == count if count else bool(kept)
    # Another table may have an ignored column that this one lacks, so only a near miss is blamed.
    for name in () if fits else settings.ignore:
        if not name.isdecimal() and get_close_matches(name.lower(), kept, cutoff=0.75):
            require_column(name, names, "--ignore")
    # Normal data often lacks the label column that the inputs to be scored have.
    if settings.label_column and not fits:
        require_column(settings.label_column, names, "--label-column", source)
    if fits:
        return
    remedy = (
        "Name the others with --label-column or --ignore."
        if len(kept) > (count or 0)
        else "Give every column that the model was trained on."
    )
    if request.is_whole_series(length := spec.shape_in_data[-1]):
        remedy += f" If each row is a series, it must have {length} values."
    shown = listed(kept) if len(kept) <= 8 else f"{listed(kept[:4])} … {listed(kept[-4:])}"
    raise InputError(
        f"{source} has {counted(len(kept), 'feature column')} ({shown}), but the model "
        f"takes {count or 'at least one'}. {remedy}"
    )


def _unnamed(names: list[str]) -> bool:
    """Say whether `names` are only column numbers, so that columns can only match by place."""
    numbers = [int(name) for name in names if name.isdecimal() and len(name) < 9]
    return len(numbers) == len(names) and numbers == sorted(numbers)
