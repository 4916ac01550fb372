"""Checks that failed or were mended, with one message for each cause."""

from vaeaudit.report.sections import cases
from vaeaudit.result.record import CheckResult, Record

_MISLED = ("unbounded", "black-box")
_OF_GRADIENTS = ("hidden-slopes", "gradient", *_MISLED)
#: A fault that one check names, and the checks that it fails too. Root causes come first.
_FOLLOWED_BY = {
    "determinism": ("batch", *_OF_GRADIENTS, "convergence"),
    "batch": (*_OF_GRADIENTS, "convergence"),
    "finite": ("collapse", *_OF_GRADIENTS),
    "hidden-slopes": ("gradient", *_MISLED),
    "gradient": _MISLED,
    "collapse": _OF_GRADIENTS,
    "unbounded": ("black-box",),
}
_NAMED_CASES = 3


def check_lines(record: Record, status: str) -> list[str]:
    """Return a line for each cause. The page's table of checks keeps every single finding."""
    found: dict[str, list[CheckResult]] = {}
    for check in record.checks:
        if check.status == status:
            found.setdefault(check.name, []).append(check)
    following = {}
    for cause, effects in _FOLLOWED_BY.items() if status == "failed" else ():
        if cause in found:
            following[cause] = [name for name in effects if found.pop(name, None)]
    return [_line(record, checks, following.get(name, [])) for name, checks in found.items()]


def _line(record: Record, checks: list[CheckResult], following: list[str]) -> str:
    places = [cases.title(record, check.case) for check in checks if check.case]
    if len(places) > _NAMED_CASES:
        places[1:] = [f"{len(places) - 1} more cases"]
    where = f" ({'; '.join(places)})" if len(places) and all(c.case for c in checks) else ""
    also = f" Probably for the same cause, these failed too: {', '.join(following)}."
    return f"{checks[0].name}{where}: {checks[0].detail}{also if following else ''}"
