"""Find columns by the names that users type, and decide which of them are features."""

import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from vaeaudit.common.validation import suggestion
from vaeaudit.data.source import Request, counted, listed
from vaeaudit.errors import InputError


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


def require_column(name: str, names: Sequence[str], flag: str) -> int:
    (index,) = find_columns([name], names)
    if index is None:
        hint = suggestion(name, names)
        hint = hint if len(hint) < 200 else f"Choose from: {listed(names)}."
        raise InputError(f"{flag} names {name!r}, but the data has no such column. {hint}")
    return index


@dataclass(frozen=True)
class ChosenColumns:
    """The positions of the columns that are read."""

    features: list[int]
    label: int | None
    notes: list[str]


def choose_columns(request: Request, names: list[str], source: str) -> ChosenColumns:
    """Choose among the columns `names`. Those with an empty name are never read."""
    spec, settings, features = request.spec, request.settings, request.features
    label = find_columns([settings.label_column], names)[0] if settings.label_column else None
    ignored = {folded(name) for name in settings.ignore}
    rest = [i for i, n in enumerate(names) if n and i != label and folded(n) not in ignored]
    kept = [names[index] for index in rest]
    if twice := [name for name, times in Counter(kept).items() if times > 1]:
        raise InputError(f"{source} has two columns named {twice[0]!r}. Rename one of them.")
    if features is not None and not (_unnamed(kept) or _unnamed(features)):
        return _by_name(features, names, rest, label, source)
    # A `prepare` may change the number of features.
    count = len(features) if features else None if spec.prepare else spec.input_shape[0]
    fits = len(rest) == count if count else bool(rest)
    if features is None:
        for name in settings.ignore:
            require_column(name, names, "--ignore")
    # Normal data often lacks the label column that the inputs to be scored have.
    if settings.label_column and not (fits and count):
        require_column(settings.label_column, names, "--label-column")
    if not fits:
        remedy = (
            "Name the others with --label-column or --ignore."
            if len(rest) > (count or 0)
            else "Give every column that the model was trained on."
        )
        shown = listed(kept) if len(kept) <= 8 else f"{listed(kept[:4])} … {listed(kept[-4:])}"
        raise InputError(
            f"{source} has {counted(len(rest), 'feature column')} ({shown}), but the model "
            f"takes {count or 'at least one'}. {remedy}"
        )
    note = f"The model gets the columns in the table's order: {listed(kept, 4)}."
    return ChosenColumns(rest, label, [] if _unnamed(kept) else [note])


def _by_name(
    features: list[str], names: list[str], rest: list[int], label: int | None, source: str
) -> ChosenColumns:
    found = find_columns(features, [names[index] for index in rest])
    if missing := [name for name, at in zip(features, found, strict=True) if at is None]:
        raise InputError(
            f"{source} lacks the feature {listed(missing)}. Give every table a column of "
            "that name, and do not list it in --ignore."
        )
    chosen = [rest[at] for at in found if at is not None]
    extra = [names[index] for index in sorted(set(rest) - set(chosen))]
    note = f"Left out the columns that are not features: {listed(extra)}."
    return ChosenColumns(chosen, label, [note] if extra else [])


def _unnamed(names: list[str]) -> bool:
    """Say whether `names` are only column numbers, so that columns can only match by place."""
    numbers = [int(name) for name in names if name.isdecimal() and len(name) < 9]
    return len(numbers) == len(names) and numbers == sorted(numbers)
