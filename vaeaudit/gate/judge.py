"""Hold a result to a policy and a baseline."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from vaeaudit.catalog.settings import MAX_INPUTS
from vaeaudit.errors import InputError
from vaeaudit.gate.baselines import fitted_to_seeds, require_alike
from vaeaudit.gate.default import default_rules
from vaeaudit.gate.evidence import (
    Evidence,
    covered,
    earlier_evidence,
    evidence_of,
    failure,
    is_about_breaking,
    is_about_detector,
)
from vaeaudit.gate.paired import Pairs, Worsening, worsening
from vaeaudit.gate.policy import CLEAN, FigureKey, Limit, Policy, Tolerance
from vaeaudit.gate.verdict import Needs, Outcome, Row, Verdict
from vaeaudit.gate.wording import precise, setting
from vaeaudit.result import Result
from vaeaudit.result.applicable import stand_in
from vaeaudit.result.comparable import (
    require_audit,
    require_comparable,
    require_same_breaking,
    require_same_detector,
)
from vaeaudit.result.record import Case, Record

_DEFAULT_RULES = (
    "The default rules compared it with the baseline; a policy's regress: replaces them."
)
_CAPPED = "References that held up to the cap make {} only a lower bound. Raise --cap{}."


def judge(
    result: Result, policy: Policy | None, baseline: Result | Sequence[Result] | None
) -> Verdict:
    """Return the verdict on `result`. Raise InputError if it does not fit a baseline.

    Several baselines are of one recipe, trained with different seeds.
    """
    baselines = [baseline] if isinstance(baseline, Result) else list(baseline or ())
    record = result.record
    require_audit(record, "pass a gate")
    if policy is None and not baselines:
        raise InputError(
            "There is nothing to judge the result by. Give --policy, --baseline or both; "
            "`vaeaudit policy RESULT` writes a first policy."
        )
    if policy is not None:
        require_real_inputs(generated=record.data.generated)
    policy = policy or Policy()
    regress, by_default = policy.regress, policy.regress is None
    require_alike(baselines)
    for each in baselines:
        require_comparable(result, each)
    notes: list[str] = []
    if baselines:
        if regress is None:
            regress = default_rules(baselines[0].record, len(record.model.latents))
            notes.append(_DEFAULT_RULES)
        if len(baselines) > 1:
            fitted = ", and their spread set the tolerances" if by_default else ""
            notes.append(f"It was compared with the mean of {len(baselines)} baselines{fitted}.")
        if any(key.metric.kind == "divergence" for key, _ in regress):
            notes.append("Ω and SKL change by log-ratio, which need not be the ratio of means.")
        if any(record.model.weights_sha256 == b.record.model.weights_sha256 for b in baselines):
            notes.append("The candidate has the same weights as the baseline.")
    rules: list[tuple[FigureKey, Limit | Tolerance]] = [*policy.require, *(regress or ())]
    rows = [row for key, terms in rules for row in _rows(result, baselines, key, terms, by_default)]
    used = {s.case() for key, terms in rules for s in covered(record, key, terms) if s}
    verdict = Verdict(
        (*rows, *_other_failed_checks(record, used)),
        tuple(notes),
        ", ".join(each.record.model.name for each in baselines) or None,
    )
    if verdict.needs:
        return replace(verdict, notes=(*notes, _what_is_lacking(verdict.needs, record)))
    return verdict


def _what_is_lacking(needs: Needs, record: Record) -> str:
    targets = f" --targets {needs.targets}" if needs.targets else ""
    text = (
        f"Only inputs are lacking. Audit each model with --references {needs.references}{targets}."
    )
    if not record.data.generated and sum(needs) > record.data.available:
        text += f" That takes more --data than the {record.data.available:,} inputs that it has."
    return text


def require_real_inputs(*, generated: bool) -> None:
    """Refuse to hold a policy to inputs that the model made for itself."""
    if generated:
        raise InputError(
            "A policy is about your data, and this audit's inputs are samples from the model's "
            "own prior, on which it may fare quite differently. Audit the model with --data."
        )


def _rows(
    result: Result,
    baselines: Sequence[Result],
    key: FigureKey,
    terms: Limit | Tolerance,
    by_default: bool,
) -> Iterator[Row]:
    record = result.record
    blank = Row(
        section="require" if isinstance(terms, Limit) else "regress",
        rule=str(key),
        setting=setting(terms),
        measured="not measured",
        limit=_limit(terms),
        outcome=Outcome.INCONCLUSIVE,
    )
    cases = covered(record, key, terms)
    if not cases:
        yield replace(blank, reason=_why_not_run(record, key))
    for case in cases:
        where = setting(case, groups=record.is_hierarchical) if case else ""
        row = replace(blank, setting=where)
        evidence = evidence_of(result, key, case)
        if evidence.value is None:
            yield replace(row, reason=evidence.doubt or _why_not_measured(record, key))
        elif isinstance(terms, Limit):
            yield _against_limit(row, evidence, key, terms)
        elif not baselines:
            yield replace(row, reason="There is no baseline. Give --baseline.")
        else:
            for baseline in baselines:
                if is_about_detector(record, key):
                    require_same_detector(record, baseline.record)
                if is_about_breaking(record, key):
                    require_same_breaking(record, baseline.record)
            before = [earlier_evidence(b, key, case, len(record.model.latents)) for b in baselines]
            yield _against_baselines(row, evidence, before, key, terms, by_default)


def _against_limit(row: Row, evidence: Evidence, key: FigureKey, limit: Limit) -> Row:
    value, doubt = evidence.value, evidence.doubt
    assert value is not None
    row = replace(row, measured=_figure(value, capped=evidence.capped))
    if limit.max is not None and value > limit.max:
        side, bound, words = "high", limit.max, "above the most"
    elif evidence.capped and (limit.max is not None or value < (limit.min or 0)):
        return _decided(row, Outcome.INCONCLUSIVE, _CAPPED.format("this", ""))
    elif limit.min is not None and value < limit.min:
        side, bound, words = "low", limit.min, "below the least"
    else:
        return _decided(row, Outcome.INCONCLUSIVE if doubt else Outcome.PASSED, doubt)
    # A lower bound on the damage proves only that there is too much of it.
    if doubt and side != key.metric.worse:
        return _decided(row, Outcome.INCONCLUSIVE, doubt)
    digits = 17 if precise(value) == precise(bound) else 4
    reason = (
        f"{_described(key)} is {precise(value, digits)}, {words} that the policy allows, {bound:g}."
    )
    return _decided(row, Outcome.FAILED, reason)


def _against_baselines(
    row: Row,
    now: Evidence,
    earlier: Sequence[Evidence | None],
    key: FigureKey,
    tolerance: Tolerance,
    by_default: bool,
) -> Row:
    before = [each for each in earlier if each and each.value is not None]
    if len(before) < len(earlier) or now.value is None:
        reason = "The baseline did not measure this. Drop the rule, or audit the baseline again."
        return _decided(row, Outcome.INCONCLUSIVE, reason)
    was_capped = any(each.capped for each in before)
    was = _figure(sum(each.value or 0 for each in before) / len(before), capped=was_capped)
    row = replace(row, measured=f"{was} → {_figure(now.value, capped=now.capped)}")
    if doubt := next((each.doubt for each in before if each.doubt), ""):
        reason = f"The baseline is no yardstick here, so audit it again. {doubt}"
        return _decided(row, Outcome.INCONCLUSIVE, reason)
    if not all(now.values.index.equals(each.values.index) for each in before):
        raise InputError(
            f"The candidate and the baseline have {key} for different pairs of inputs. Audit "
            "the candidate with `vaeaudit run --baseline`."
        )
    finite = np.isfinite(now.values.to_numpy())
    pairs = Pairs(
        now.values.to_numpy()[finite],
        np.stack([each.values.to_numpy()[finite] for each in before]),
        now.values.index.get_level_values("reference").to_numpy()[finite],
        now.values.index.get_level_values("target").to_numpy()[finite],
    )
    change = worsening(pairs, key, tolerance)
    change = fitted_to_seeds(change) if by_default else change
    sign = 1 if key.metric.worse == "high" else -1

    def signed(worse_by: float) -> str:
        return f"{sign * worse_by:+z{'.1%' if change.relative else '.3g'}}"

    amount = signed(change.value)
    if change.low is not None and change.high is not None:
        amount += " [{}, {}]".format(*map(signed, (change.low, change.high)[::sign]))
    allowed = f"{100 * change.allowed:.4g}%" if change.relative else f"{change.allowed:.4g}"
    row = replace(row, change=amount, limit=f"≤ +{allowed}" if sign > 0 else f"≥ -{allowed}")
    if now.capped and change.outcome != Outcome.PASSED:
        return _decided(row, Outcome.INCONCLUSIVE, _CAPPED.format("this", ""))
    if change.outcome == Outcome.FAILED:
        reason = (
            f"{_described(key)} is worse than the baseline's: {signed(change.value)}, and "
            f"the whole 95% interval is beyond the tolerance of {allowed}."
        )
        return _decided(row, Outcome.FAILED, reason)
    if now.doubt:
        return _decided(row, Outcome.INCONCLUSIVE, now.doubt)
    if was_capped:
        reason = _CAPPED.format("the baseline's figure", ", and audit it again")
        return _decided(row, Outcome.INCONCLUSIVE, reason)
    if change.outcome == Outcome.INCONCLUSIVE:
        reason, needs = _what_would_decide(change, key)
        return replace(row, outcome=Outcome.INCONCLUSIVE, reason=reason, needs=needs)
    return _decided(row, Outcome.PASSED)


def _what_would_decide(change: Worsening, key: FigureKey) -> tuple[str, Needs | None]:
    inputs = "references and targets" if key.source == CLEAN else "references"
    if change.within_seeds:
        return (
            "The change is beyond the tolerance, but the baselines differ by as much among "
            "themselves. Drop a baseline that is unlike the others, or allow more in a policy."
        ), None
    if change.low is None:
        return "One reference gives no interval. Audit both models with more --references.", None
    spans = f"With {change.references:,} {inputs}, the 95% interval spans the tolerance."
    needed = change.references_needed
    if key.statistic == "worst":
        return f"{spans} More of them may not help a worst case: put a limit under require.", None
    if needed is None or needed > MAX_INPUTS:
        return (
            f"{spans} The change is too near it for any number to tell: review it yourself.",
            None,
        )
    targets = f" and {change.targets_needed:,} targets" if change.targets else ""
    reason = f"{spans} About {needed:,} {inputs}{targets} would tell."
    return reason, Needs(needed, change.targets_needed)


def _figure(value: float, *, capped: bool) -> str:
    return f"{'≥ ' * capped}{precise(value)}"


def _decided(row: Row, outcome: Outcome, reason: str = "") -> Row:
    return replace(row, outcome=outcome, reason=reason)


def _described(key: FigureKey) -> str:
    return f"{key.metric.label} ({key.metric.meaning})"


def _limit(terms: Limit | Tolerance) -> str:
    if isinstance(terms, Tolerance):
        return f"{terms.absolute:g}" if terms.by is None else f"{100 * terms.by:g}%"
    bounds = {"≥": terms.min, "≤": terms.max}
    return ", ".join(f"{sign} {bound:g}" for sign, bound in bounds.items() if bound is not None)


def _why_not_measured(record: Record, key: FigureKey) -> str:
    if (other := stand_in(record, key.name)) != key.name:
        return f"This kind of model has no {key.name}. Write a rule on {other} in its place."
    return f"The result has no {key.name} there. Drop the rule, or measure it."


def _why_not_run(record: Record, key: FigureKey) -> str:
    if ran := "; ".join(setting(s) for s in record.summaries if s.attack == key.source):
        return f"The result has {key.source} only at {ran}. Change the rule or the run."
    return f"The result has no {key.source} attack. Add it to --attack, or drop the rule."


def _other_failed_checks(record: Record, used: set[Case]) -> Iterator[Row]:
    """Yield the failed checks that no rule has met: what misled one attack may mislead all."""
    for check in record.failed_checks:
        if check.case and check.case not in used:
            yield Row(
                section="checks",
                rule=f"{check.case.attack}: {check.name}",
                setting=setting(check.case, groups=record.is_hierarchical),
                measured="check failed",
                limit="no failed check",
                outcome=Outcome.INCONCLUSIVE,
                reason=failure(check),
            )
