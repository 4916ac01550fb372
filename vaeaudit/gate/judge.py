"""Hold a result to a policy and a baseline."""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from vaeaudit.catalog.settings import MAX_INPUTS
from vaeaudit.errors import InputError
from vaeaudit.gate.default import default_rules
from vaeaudit.gate.paired import Pairs, Worsening, worsening
from vaeaudit.gate.policy import CLEAN, Limit, Policy, Scope, Subject, Tolerance
from vaeaudit.gate.verdict import Outcome, Row, Verdict
from vaeaudit.gate.wording import number, setting
from vaeaudit.result import Result
from vaeaudit.result.comparable import require_comparable, require_same_detector
from vaeaudit.result.record import CheckResult, Record, Summary

_PAIR = ["reference", "target"]
_DETECTOR_ATTACKS = ("stealth", "conceal")
_DEFAULT_RULES = (
    "The default rules compared it with the baseline; a policy's regress: replaces them."
)


@dataclass(frozen=True)
class Evidence:
    """What one result says of one figure at one setting."""

    #: None if it was not measured.
    value: float | None
    #: The values behind it, by reference and target.
    values: pd.Series
    #: Why it may understate the damage. Empty if it can be trusted.
    doubt: str


def judge(result: Result, policy: Policy | None, baseline: Result | None) -> Verdict:
    """Return the verdict on `result`. Raise InputError if it does not fit `baseline`."""
    if policy is None and baseline is None:
        raise InputError(
            "There is nothing to judge the result by. Give --policy, --baseline or both; "
            "`vaeaudit policy RESULT` writes a first policy."
        )
    if policy is not None:
        require_real_inputs(generated=result.record.data.generated)
    policy = policy or Policy()
    regress = policy.regress
    notes: list[str] = []
    if baseline is not None:
        require_comparable(result, baseline)
        if regress is None:
            regress = default_rules(baseline.record, len(result.record.model.latents))
            notes.append(_DEFAULT_RULES)
        if any(subject.metric.heavy_tailed for subject, _ in regress):
            notes.append("Ω and SKL change by log-ratio, which need not be the ratio of means.")
        if result.record.model.weights_sha256 == baseline.record.model.weights_sha256:
            notes.append("The candidate has the same weights as the baseline.")
    rules: list[tuple[Subject, Limit | Tolerance]] = [*policy.require, *(regress or ())]
    rows = [row for subject, terms in rules for row in _rows(result, baseline, subject, terms)]
    used = [s for subject, terms in rules for s in _summaries(result.record, subject, terms)]
    return Verdict(
        (*rows, *_other_failed_checks(result.record, used)),
        tuple(notes),
        baseline.record.model.name if baseline else None,
    )


def require_real_inputs(*, generated: bool) -> None:
    """Refuse to hold a policy to inputs that the model made for itself."""
    if generated:
        raise InputError(
            "A policy is about your data, and this audit's inputs are samples from the model's "
            "own prior, on which it may fare quite differently. Audit the model with --data."
        )


def _summaries(record: Record, subject: Subject, scope: Scope) -> list[Summary]:
    return [s for s in record.summaries if s.attack == subject.source and scope.covers(s)]


def _rows(
    result: Result, baseline: Result | None, subject: Subject, terms: Limit | Tolerance
) -> Iterator[Row]:
    record = result.record
    blank = Row(
        section="require" if isinstance(terms, Limit) else "regress",
        rule=str(subject),
        setting=setting(terms),
        measured="not measured",
        limit=_limit(terms),
        outcome=Outcome.INCONCLUSIVE,
    )
    cases = [None] if subject.source == CLEAN else _summaries(record, subject, terms)
    if not cases:
        yield dataclasses.replace(blank, reason=_why_not_run(record, subject))
    for case in cases:
        where = setting(case, groups=len(record.model.latents) > 1) if case else ""
        row = dataclasses.replace(blank, setting=where)
        evidence = _evidence(result, subject, case)
        if evidence.value is None:
            absent = f"The result has no {subject.name} there. Drop the rule, or measure it."
            yield dataclasses.replace(row, reason=evidence.doubt or absent)
        elif isinstance(terms, Limit):
            yield _against_limit(row, evidence.value, evidence.doubt, subject, terms)
        elif baseline is None:
            yield dataclasses.replace(row, reason="There is no baseline. Give --baseline.")
        else:
            if _is_about_detector(subject):
                require_same_detector(record, baseline.record)
            before = _earlier_evidence(baseline, subject, case, len(record.model.latents))
            yield _against_baseline(row, evidence, before, subject, terms)


def _against_limit(row: Row, value: float, doubt: str, subject: Subject, limit: Limit) -> Row:
    row = dataclasses.replace(row, measured=number(value))
    if limit.max is not None and value > limit.max:
        side, bound, words = "high", limit.max, "above the most"
    elif limit.min is not None and value < limit.min:
        side, bound, words = "low", limit.min, "below the least"
    else:
        return _decided(row, Outcome.INCONCLUSIVE if doubt else Outcome.PASSED, doubt)
    # A lower bound on the damage proves only that there is too much of it.
    if doubt and side != subject.metric.worse:
        return _decided(row, Outcome.INCONCLUSIVE, doubt)
    digits = 17 if number(value) == number(bound) else 4
    reason = (
        f"{_described(subject)} is {number(value, digits)}, {words} that the policy allows, "
        f"{bound:g}."
    )
    return _decided(row, Outcome.FAILED, reason)


def _against_baseline(
    row: Row, now: Evidence, before: Evidence | None, subject: Subject, tolerance: Tolerance
) -> Row:
    if before is None or before.value is None or now.value is None:
        reason = "The baseline did not measure this. Drop the rule, or audit the baseline again."
        return _decided(row, Outcome.INCONCLUSIVE, reason)
    row = dataclasses.replace(row, measured=f"{number(before.value)} → {number(now.value)}")
    if before.doubt:
        reason = f"The baseline is no yardstick here, so audit it again. {before.doubt}"
        return _decided(row, Outcome.INCONCLUSIVE, reason)
    if not now.values.index.equals(before.values.index):
        raise InputError(
            f"The candidate and the baseline have {subject} for different pairs of inputs. Audit "
            "the candidate with `vaeaudit run --baseline`."
        )
    finite = np.isfinite(now.values.to_numpy())
    pairs = Pairs(
        now.values.to_numpy()[finite],
        before.values.to_numpy()[finite],
        now.values.index.get_level_values("reference").to_numpy()[finite],
        now.values.index.get_level_values("target").to_numpy()[finite],
    )
    change = worsening(pairs, subject, tolerance)
    sign = 1 if subject.metric.worse == "high" else -1

    def signed(worse_by: float) -> str:
        return f"{sign * worse_by:+z{'.1%' if change.relative else '.3g'}}"

    amount = signed(change.value)
    if change.low is not None and change.high is not None:
        amount += " [{}, {}]".format(*map(signed, (change.low, change.high)[::sign]))
    allowed = f"{100 * change.allowed:g}%" if change.relative else f"{change.allowed:g}"
    row = dataclasses.replace(
        row, change=amount, limit=f"≤ +{allowed}" if sign > 0 else f"≥ -{allowed}"
    )
    if change.outcome == Outcome.FAILED:
        reason = (
            f"{_described(subject)} is worse than the baseline's: {signed(change.value)}, and "
            f"the whole 95% interval is beyond the tolerance of {allowed}."
        )
        return _decided(row, Outcome.FAILED, reason)
    if now.doubt:
        return _decided(row, Outcome.INCONCLUSIVE, now.doubt)
    if change.outcome == Outcome.INCONCLUSIVE:
        return _decided(row, Outcome.INCONCLUSIVE, _what_would_tell(change, subject))
    return _decided(row, Outcome.PASSED)


def _what_would_tell(change: Worsening, subject: Subject) -> str:
    inputs = "references and targets" if subject.source == CLEAN else "references"
    if change.low is None:
        return "One reference gives no interval. Audit both models with more --references."
    spans = f"With {change.references:,} {inputs}, the 95% interval spans the tolerance."
    needed = change.references_needed
    if subject.statistic == "worst":
        return f"{spans} More of them may not help a worst case: put a limit under require."
    if needed is None or needed > MAX_INPUTS:
        return f"{spans} The change is too near it for any number to tell: review it yourself."
    targets = f" and {change.targets_needed:,} targets" if change.targets else ""
    return (
        f"{spans} About {needed:,} {inputs}{targets} would tell: audit both models with that many."
    )


def _decided(row: Row, outcome: Outcome, reason: str = "") -> Row:
    return dataclasses.replace(row, outcome=outcome, reason=reason)


def _evidence(result: Result, subject: Subject, case: Summary | None) -> Evidence:
    record = result.record
    figure = (case or record.clean).figures.get(subject.name)
    value: float | None = getattr(figure, subject.statistic, None)
    if subject.name == "active_units":
        value = record.clean.active_units
    elif subject.name == "auroc" and case and case.auroc:
        value = case.auroc.mean
    values = _values(result, subject.name, case) if figure else pd.Series(dtype=float)
    unproved = record.detector and (record.detector.likelihood or "").startswith("unproved")
    if unproved and (_is_about_detector(subject) or subject.name == "auroc"):
        return Evidence(None, values, "The decoder's likelihood is unproved. Give --likelihood.")
    doubts = [_failure(check) for check in record.doubts(case)]
    if not doubts and (lost := int((~np.isfinite(values.to_numpy())).sum())):
        doubts = [f"{lost} of its {len(values)} values are not finite. Mend the model or adapter."]
    return Evidence(value, values, " ".join(dict.fromkeys(doubts)))


def _values(result: Result, name: str, case: Summary | None) -> pd.Series:
    if case is None:
        table = pd.DataFrame(
            {"reference": index, "target": None, name: info.values.get(name, np.nan)}
            for index, info in enumerate(result.record.inputs)
            if info.role != "anomaly"
        )
    else:
        table = result.rows(case)
    keys = table[_PAIR].astype(float).fillna(-1)
    index = pd.MultiIndex.from_frame(keys)
    return pd.Series(table[name].astype(float).to_numpy(), index).sort_index()


def _earlier_evidence(
    baseline: Result, subject: Subject, case: Summary | None, groups: int
) -> Evidence | None:
    if case is None:
        return _evidence(baseline, subject, None)
    # Attacks on all groups match even if the candidate has another number of them.
    all_groups = [len(baseline.record.model.latents)] if case.k_a == groups else []
    summaries = {(s.attack, s.radius, s.k_a): s for s in baseline.record.summaries}
    for k_a in (case.k_a, *all_groups):
        if match := summaries.get((case.attack, case.radius, k_a)):
            return _evidence(baseline, subject, match)
    return None


def _is_about_detector(subject: Subject) -> bool:
    return subject.source.startswith(_DETECTOR_ATTACKS) or subject.name.startswith(
        ("anomaly_", "detected", "undetected_")
    )


def _described(subject: Subject) -> str:
    return f"{subject.metric.label} ({subject.metric.meaning})"


def _failure(check: CheckResult) -> str:
    return f"The audit's check '{check.name}' failed: {check.detail}"


def _limit(terms: Limit | Tolerance) -> str:
    if isinstance(terms, Tolerance):
        return f"{terms.absolute:g}" if terms.by is None else f"{100 * terms.by:g}%"
    bounds = {"≥": terms.min, "≤": terms.max}
    return ", ".join(f"{sign} {bound:g}" for sign, bound in bounds.items() if bound is not None)


def _why_not_run(record: Record, subject: Subject) -> str:
    if ran := "; ".join(setting(s) for s in record.summaries if s.attack == subject.source):
        return f"The result has {subject.source} only at {ran}. Change the rule or the run."
    return f"The result has no {subject.source} attack. Add it to --attack, or drop the rule."


def _other_failed_checks(record: Record, used: list[Summary]) -> Iterator[Row]:
    """Yield the failed checks that no rule has met: what misled one attack may mislead all."""
    cases = {summary.case() for summary in used}
    for check in record.checks:
        if check.status == "failed" and check.case and check.case not in cases:
            yield Row(
                section="checks",
                rule=f"{check.case.attack}: {check.name}",
                setting=setting(check.case, groups=len(record.model.latents) > 1),
                measured="check failed",
                limit="no failed check",
                outcome=Outcome.INCONCLUSIVE,
                reason=_failure(check),
            )
