"""What a result says of the figure that a rule is about, and whether that can be trusted."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from vaeaudit.catalog.registry import METRICS
from vaeaudit.gate.policy import CLEAN, FigureKey, Scope
from vaeaudit.result import Result
from vaeaudit.result.record import CheckResult, Record, Summary


@dataclass(frozen=True)
class Evidence:
    """What one result says of one figure at one setting."""

    #: None if it was not measured.
    value: float | None
    #: The values behind it, by reference and target.
    values: pd.Series
    #: Why it may understate the damage. Empty if it can be trusted.
    doubt: str
    #: It rests on references that held up to the cap, so the true figure is at least this.
    capped: bool = False


def covered(record: Record, key: FigureKey, scope: Scope) -> list[Summary | None]:
    """Return the cases that a rule applies to. None stands for the clean inputs."""
    if key.source == CLEAN:
        return [None]
    return [s for s in record.summaries if s.attack == key.source and scope.covers(s)]


def evidence_of(result: Result, key: FigureKey, case: Summary | None) -> Evidence:
    record = result.record
    measured = case or record.clean
    value: float | None = getattr(measured.estimates.get(key.name), key.statistic, None)
    has_rows = key.name in measured.figures and not key.metric.whole_set
    values = _values(result, key.name, case) if has_rows else pd.Series(dtype=float)
    unproved = record.detector and (record.detector.likelihood or "").startswith("unproved")
    if unproved and is_about_detector(record, key):
        return Evidence(None, values, "The decoder's likelihood is unproved. Give --likelihood.")
    doubts = [failure(check) for check in record.doubts(case)]
    if not doubts and (lost := int((~np.isfinite(values.to_numpy())).sum())):
        doubts = [f"{lost} of its {len(values)} values are not finite. Mend the model or adapter."]
    alarms = measured.estimates.get("detected_before")
    if case and record.attack(case.attack).on_anomalies and alarms and not alarms.mean:
        doubts.append("No anomaly raised the alarm even unattacked. Check --anomalies and --score.")
    if has_rows and key.metric and key.metric.any_per_reference:
        by_reference = values.groupby(level="reference").max()
        index = pd.MultiIndex.from_product([by_reference.index, [-1]], names=values.index.names)
        values = by_reference.set_axis(index)
    capped = has_rows and key.is_minimised and _is_capped(result, key, case)
    return Evidence(value, values, " ".join(dict.fromkeys(doubts)), capped)


def _is_capped(result: Result, key: FigureKey, case: Summary | None) -> bool:
    """Say whether the statistic would grow if the unbroken references held for ever."""
    unbounded = _values(result, key.name, case).where(_values(result, "broken", case) == 1, np.inf)
    return bool(np.isinf(unbounded.agg("min" if key.statistic == "worst" else key.statistic)))


def _values(result: Result, name: str, case: Summary | None) -> pd.Series:
    if case is None:
        table = pd.DataFrame(
            {"reference": index, "target": None, name: info.values.get(name, np.nan)}
            for index, info in enumerate(result.record.inputs)
            if info.role != "anomaly"
        )
    else:
        table = result.rows(case)
    index = pd.MultiIndex.from_frame(table[["reference", "target"]].astype(float).fillna(-1))
    return pd.Series(table[name].astype(float).to_numpy(), index).sort_index()


def earlier_evidence(
    baseline: Result, key: FigureKey, case: Summary | None, groups: int
) -> Evidence | None:
    if case is None:
        return evidence_of(baseline, key, None)
    # Attacks on all groups match even if the candidate has another number of them.
    all_groups = [len(baseline.record.model.latents)] if case.k_a == groups else []
    # A smallest change is the same under any cap that it stays below.
    alike = (s for s in baseline.record.summaries if key.is_minimised or s.radius == case.radius)
    summaries = {s.k_a: s for s in alike if s.attack == case.attack}
    for k_a in (case.k_a, *all_groups):
        if match := summaries.get(k_a):
            return evidence_of(baseline, key, match)
    return None


def is_about_detector(record: Record, key: FigureKey) -> bool:
    # The score of clean inputs shares its name, and so this property, with that of attacked ones.
    attack, metric = record.attack(key.source), METRICS.get(key.name, key.metric)
    return attack.needs_alarm or attack.on_anomalies or metric.of == "detector"


def is_about_breaking(record: Record, key: FigureKey) -> bool:
    """Say whether the figure depends on --broken-at."""
    attack = record.attack(key.source)
    return (key.name == "broken" or attack.minimises) and not attack.on_anomalies


def failure(check: CheckResult) -> str:
    return f"The audit's check '{check.name}' failed: {check.detail}"
