"""Figures and settings as a verdict spells them."""

from vaeaudit.gate.policy import Scope
from vaeaudit.result.record import Case


def number(value: float, digits: int = 4) -> str:
    """Write a digit more than reports do, since the figure stands beside a limit."""
    return f"{value + 0.0:.{digits}g}"


def setting(case: Case | Scope, *, groups: bool = True) -> str:
    """`L2 1, k_A 4`. A model with one group has no k_A worth naming."""
    norm = {"l2": "L2", "linf": "L∞", None: "radius"}[case.norm]
    budget = (case.norm and norm) if case.radius is None else f"{norm} {number(case.radius)}"
    return ", ".join(filter(None, [budget, f"k_A {case.k_a}" if groups and case.k_a else None]))
