"""Numbers and settings as every report writes them."""

import math
from collections.abc import Callable

from vaeaudit.catalog.registry import CLEAN_METRICS, METRICS
from vaeaudit.common.radius import radius_text
from vaeaudit.gate.wording import NORMS
from vaeaudit.result.record import Case, Estimate

MISSING = "n/a"
ALL_METRICS = CLEAN_METRICS | METRICS

Format = Callable[[float | None], str]


def number(value: float | None, digits: int = 3) -> str:
    """Write three significant digits, and whole numbers below a million in full."""
    if value is None or not math.isfinite(value):
        return MISSING
    size = abs(float(f"{value:.{digits}g}"))
    if size == 0:
        return "0"
    if not 1e-3 <= size < 1e6:
        mantissa, exponent = f"{value:.{digits - 1}e}".split("e")
        return f"{mantissa}e{int(exponent)}"
    return f"{value:,.{max(0, digits - 1 - math.floor(math.log10(size)))}f}"


def change_text(before: float, after: float) -> str:
    """Write `306.2 → 306.4`, with the digits that it takes to show the change."""
    if before == after:
        return f"{number(before)}, unchanged"
    digits = next((n for n in range(3, 17) if number(before, n) != number(after, n)), 3)
    return f"{number(before, digits)} → {number(after, digits)}"


def similarity(value: float | None) -> str:
    """Write a score between 0 and 1."""
    return MISSING if value is None else f"{value:.3f}"


def percent(share: float | None) -> str:
    """Write a share. Only none and all read as 0% and 100%."""
    if share is None:
        return MISSING
    if 0 < share < 0.1 or 0.99 < share < 1:
        return f"{min(max(share, 0.001), 0.999):.1%}"
    return f"{share:.0%}"


def format_of(metric: str) -> Format:
    kind = ALL_METRICS[metric].kind if metric in ALL_METRICS else "amount"
    return {"rate": percent, "share": percent, "similarity": similarity}.get(kind, number)


def interval(estimate: Estimate | None, write: Format = number) -> str:
    """Write the 95% interval, or nothing if there is none."""
    if estimate is None or estimate.low is None or estimate.high is None:
        return ""
    # A dash beside a minus sign cannot be read.
    joint = " to " if estimate.low < 0 else "–"
    return f"{write(estimate.low)}{joint}{write(estimate.high)}"


def with_interval(estimate: Estimate, write: Format = number) -> str:
    """Write `0.912 (0.903–0.921)`."""
    spread = interval(estimate, write)
    return write(estimate.mean) + (f" ({spread})" if spread else "")


def budget(case: Case) -> str:
    """Write `L2 radius 1`."""
    return f"{NORMS[case.norm]} radius {radius_text(case.radius)}"
