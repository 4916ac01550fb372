"""Write a first policy from a result that the team accepts."""

import textwrap
from collections.abc import Iterator

import yaml

from vaeaudit.common.text import printable
from vaeaudit.common.validation import validated
from vaeaudit.errors import InputError
from vaeaudit.gate.default import default_rules
from vaeaudit.gate.evidence import covered
from vaeaudit.gate.judge import require_real_inputs
from vaeaudit.gate.policy import FigureKey, Scope, Tolerance
from vaeaudit.result.comparable import require_audit
from vaeaudit.result.record import Figure, Record

#: The least margin, for a figure at or near 0.
_LEAST_MARGIN = 0.001


def starting_policy(record: Record, margin: str | None) -> str:
    """Return YAML that limits the default rules' figures to `margin` beyond their intervals.

    None leaves room for retraining: each figure's default tolerance, and at least 10%.
    """
    try:
        share = validated(Tolerance, {"by": "10%" if margin is None else margin}).by or 0.0
    except InputError:
        raise InputError(f"Cannot use {margin!r} as --margin. Write it like 10%.") from None
    require_audit(record, "give a policy")
    require_real_inputs(generated=record.data.generated)
    if failed := next(iter(record.failed_checks), None):
        raise InputError(
            "The result is only a lower bound on the damage, so it gives no limits. The check "
            f"'{failed.name}' failed: {failed.detail}"
        )
    rules = default_rules(record, len(record.model.latents))
    require = {}
    for key, scope in rules:
        room = max(share, scope.by or 0) if margin is None else share
        limits = list(_limits(record, key, scope, room))
        require[str(key)] = limits[0] if len(limits) == 1 else limits
    regress = {str(key): _written(tolerance) for key, tolerance in rules}
    beyond = "with room for retraining" if margin is None else f"{100 * share:g}%"
    return (
        f"# Limits {beyond} beyond the 95% intervals of {printable(record.model.name)}.\n"
        "# They say what this model does, not what is safe: set them to what you need.\n"
        f"{_dumped({'require': require})}\n"
        "# With --baseline these rules apply too. Remove the # signs to change them.\n"
        f"{textwrap.indent(_dumped({'regress': regress}), '# ')}"
    )


def _limits(
    record: Record, key: FigureKey, scope: Scope, share: float
) -> Iterator[dict[str, object]]:
    cases = covered(record, key, scope)
    if not cases:
        raise InputError("The result has no attack to take limits from. Run the default ones.")
    for case in cases:
        if figure := (case or record.clean).figures.get(key.name):
            # Naming the setting keeps a run with a smaller budget from passing.
            # A cap is no budget: a lower one only gives a lower bound.
            unnamed = {"attack", "radius"} if key.is_minimised else {"attack"}
            where = case.case().model_dump(exclude=unnamed) if case else {}
            yield _limit(figure, key, share) | where


def _limit(figure: Figure, key: FigureKey, share: float) -> dict[str, object]:
    ends = [end for end in (figure.mean, figure.low, figure.high) if end is not None]
    if key.statistic == "median" and figure.mean:
        # A median has no stored interval, and borrows the mean's in proportion.
        ends = [end * figure.median / figure.mean for end in ends]
    name, sign, end = (
        ("max", 1, max(ends)) if key.metric.worse == "high" else ("min", -1, min(ends))
    )
    # Rounding to four digits moves a figure by less than the least margin.
    bound = end + sign * max(share * abs(end), _LEAST_MARGIN * max(1, abs(end)))
    return {name: float(f"{bound:.4g}")}


def _written(tolerance: Tolerance) -> dict[str, object]:
    terms = tolerance.model_dump(exclude_none=True)
    return terms | ({"by": f"{100 * terms['by']:g}%"} if "by" in terms else {})


def _dumped(values: dict[str, object]) -> str:
    return yaml.safe_dump(values, sort_keys=False, default_flow_style=None, width=100)
