"""Judge what mending a search brought to light. See docs/checks.md."""

from collections.abc import Callable, Iterator
from typing import Literal

from vaeaudit.catalog import tuning
from vaeaudit.result.record import Case, CheckResult
from vaeaudit.search.mending import Evidence

#: A point found without gradients beats the attack if it gains this much more. The check fails
#: if that happens on more than BEATEN_ROWS of the rows: fewer are local optima.
BEATEN_BY, BEATEN_ROWS = 0.1, 0.25
#: Beside a suspect operation, the probes may add this share by luck.
HIDDEN_GAIN = 0.25
#: A gradient is masked if it is further than this from finite differences on most pilot rows.
MAX_SLOPE_ERROR = 0.6
_NAMED_SITES = 3
_MEND = "`vaeaudit adapter check` says how to mend it."

Finding = tuple[Literal["passed", "mended", "failed"], str]


def black_box(evidence: Evidence) -> Finding:
    beaten = max(float((leads > BEATEN_BY).float().mean()) for leads in evidence.leads)
    if beaten > BEATEN_ROWS:
        return "failed", (
            f"Noise or a search without gradients beat the attack on {beaten:.0%} of the inputs "
            "tried, so the gradient misleads. Remove rounding, detach() and other steps without a "
            "gradient from the adapter, or raise --steps."
        )
    if evidence.guessed:
        return (
            "mended",
            f"A guess beat the search on {evidence.guessed} of the inputs, and it went on.",
        )
    return "passed", "Nothing found without gradients did better."


def hidden_slopes(evidence: Evidence) -> Finding:
    suspects = evidence.suspects
    assert suspects
    gained = suspects.matter and evidence.hidden_gain > HIDDEN_GAIN
    if gained or evidence.unexplained > tuning.UNEXPLAINED:
        named = "; ".join(suspects.names[:_NAMED_SITES])
        named += " and more" * (len(suspects.names) > _NAMED_SITES)
        return "failed", (
            f"The gradient hides part of how the model changes, behind {named}, so a search may "
            "miss damage. Take the step out of the adapter, or make it smooth."
        )
    if evidence.probed:
        return "mended", f"A probe's start beat the search on {evidence.probed} of the inputs."
    if not evidence.cap:
        return "passed", "Eq. 4 alone was asked for, so nothing was probed."
    return "passed", "No probe found a slope that the gradient hides."


def convergence(evidence: Evidence) -> Finding:
    detail = f"More steps would add {max(evidence.further_gain, 0):.1%}"
    if evidence.further_gain > tuning.CONVERGED:
        remedy = "Raise --steps" if evidence.cap else "Drop --no-refine"
        return "failed", f"{detail}, but the cap of {evidence.cap} is reached. {remedy}."
    if evidence.doublings:
        return "mended", f"The search went on to {evidence.steps:.0f} steps an input. {detail}."
    return "passed", f"{detail}."


def gradient(evidence: Evidence) -> Finding:
    flat, errors = evidence.flat, evidence.slope_errors
    assert flat is not None and errors is not None
    if flat.float().mean() > 0.1:
        return (
            "failed",
            f"The gradient is missing or 0 for {int(flat.sum())} of {len(flat)} inputs. {_MEND}",
        )
    if (errors > MAX_SLOPE_ERROR).float().mean() > 0.5:
        return (
            "failed",
            f"The gradient disagrees with how the model really changes: it is masked. {_MEND}",
        )
    return "passed", "Gradients agree with finite differences."


def unbounded(evidence: Evidence) -> Finding:
    assert evidence.succeeded_unbounded is not None
    if evidence.succeeded_unbounded.float().mean() < 0.5:
        return "failed", (
            "Even with a budget that allows swapping in another input, the search did not get "
            f"half as far as that swap, so it cannot follow this model's gradient. {_MEND}"
        )
    return "passed", "Without a budget the attack succeeds."


#: Each check, and whether its failure in the encoder holds for every attack and not just this one.
CHECKS: dict[str, tuple[Callable[[Evidence], Finding], bool]] = {
    "black-box": (black_box, False),
    "hidden-slopes": (hidden_slopes, True),
    "convergence": (convergence, False),
    "gradient": (gradient, True),
    "unbounded": (unbounded, False),
}


def search_checks(evidence: Evidence, case: Case, *, on_encoder: bool) -> Iterator[CheckResult]:
    # Without leads nothing was mended: no row needed any change.
    for name, (test, spreads) in CHECKS.items() if evidence.leads else ():
        status, detail = test(evidence)
        covers_all = status == "failed" and spreads and on_encoder
        yield CheckResult(
            name=name, status=status, detail=detail, case=None if covers_all else case
        )
