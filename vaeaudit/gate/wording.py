"""Figures and settings as verdicts and reports spell them."""

from vaeaudit.common.radius import radius_text
from vaeaudit.gate.policy import Scope
from vaeaudit.result.record import Case

NORMS = {"l2": "L2", "linf": "L∞"}


def precise(value: float, digits: int = 4) -> str:
    """Write a figure that stands beside a limit: a digit more than others get."""
    return f"{value + 0.0:.{digits}g}"


def setting(case: Case | Scope, *, groups: bool = True) -> str:
    """`L2 1, k_A 4`. A model with one group has no k_A worth naming."""
    norm = NORMS[case.norm] if case.norm else "radius"
    budget = (case.norm and norm) if case.radius is None else f"{norm} {radius_text(case.radius)}"
    return ", ".join(filter(None, [budget, f"k_A {case.k_a}" if groups and case.k_a else None]))
