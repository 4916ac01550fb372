"""Whether the model's anomaly score notices the attacks."""

from vaeaudit.catalog.registry import METRICS
from vaeaudit.common.text import counted
from vaeaudit.report.document import Block, Facts, Heading, Paragraph, Row, Section, Table
from vaeaudit.report.formatting import number
from vaeaudit.report.sections import cases, curves
from vaeaudit.report.sections.tables import estimate_of, figure_rows, value_text
from vaeaudit.result import Result
from vaeaudit.result.applicable import code_metrics
from vaeaudit.result.record import DetectorInfo, Summary

_COLUMNS = {
    "anomaly_score": "Score",
    "anomaly_rise": "Rise",
    "auroc": "AUROC",
    "detected": "Detected",
}
_SCORES = {
    "elbo": "−ELBO in nats",
    "log-px": "−log p(x) in nats, by importance sampling",
    "reconstruction": "reconstruction error",
    "adapter": "the adapter's own score",
}


def detection(result: Result, *, brief: bool) -> Section:
    """With `brief`, draw the curves of fewer cases."""
    record = result.record
    if record.detector is None:
        return Section("", [])
    shown = cases.attacks(record) or cases.budgeted(record)
    ordinary, concealing = cases.by_inputs(record, shown)
    blocks: list[Block] = [Facts(detector_facts(record.detector))]
    if not shown:
        return Section("Anomaly detection", blocks)
    if ordinary:
        blocks.append(_table(result, ordinary, code_metrics(record).undetected))
    for attack, sweep in cases.by_attack(concealing).items():
        blocks.append(Heading(cases.attack_name(record, sweep[0]), record.attack(attack).aim))
        blocks.append(_table(result, sweep, "msssim_input"))
    meaning = (
        "Rise is an input's score less its score before the attack. AUROC is 0.5 if the score "
        "cannot tell attacked from normal inputs, and 1 if the attacked ones always score higher. "
        "Where noise is detected as often as an attack, the detector may be seeing only noise."
    )
    blocks.append(Paragraph(meaning, aside=True))
    blocks += _curves(result, brief=brief)
    return Section("Anomaly detection", blocks + cases.footnote(record, shown))


def _curves(result: Result, *, brief: bool) -> list[Block]:
    deep = cases.at_largest_radius(result.record)
    ordinary, concealing = cases.by_inputs(result.record, cases.worst_settings(result))
    if brief:
        # In characters, several lines hide one another. The attack that hides best matters most.
        ordinary = sorted(ordinary, key=lambda s: s.auroc.mean if s.auroc else 1.0)[:1]
        deep = max(cases.by_attack(deep).values(), key=len, default=[])
    groups = [*cases.by_setting(ordinary), *cases.by_setting(concealing)]
    return curves.roc_and_path(result, groups) + curves.depth(result, deep)


def detector_facts(detector: DetectorInfo) -> list[tuple[str, str]]:
    skipped = detector.score.removeprefix("skip-")
    score = _SCORES.get(detector.score, f"−L(>{skipped}) in nats")
    if detector.score not in ("reconstruction", "adapter"):
        score += f", from {counted(detector.samples, 'sample')}"
        if detector.first_samples:
            score += f" near the threshold and {detector.first_samples} elsewhere"
    clean = counted(detector.calibration, "clean input")
    if detector.threshold is None:
        alarm = f"none: {clean} cannot set a threshold"
    elif detector.false_alarm is None:
        alarm = f"above {detector.threshold:g}, as given"
    else:
        rate = f"{100 * detector.false_alarm:g}%"
        alarm = f"above {number(detector.threshold)}, set on {clean} for {rate} false alarms"
    if detector.likelihood:
        score += f", with the {detector.likelihood} likelihood"
    return [("Score", score), ("Alarm", alarm), *(("Note", note) for note in detector.notes)]


def _table(result: Result, shown: list[Summary], last: str) -> Block:
    """Return the figures before any attack, then at each setting the attacks and their noise."""
    record = result.record
    more = [name for name in cases.main_metrics(record, shown, "detector") if name not in _COLUMNS]
    titles = _COLUMNS | {name: METRICS[name].label.replace(" ", "\n") for name in (last, *more)}
    metrics = [metric for metric in titles if any(estimate_of(s, metric) for s in shown)]
    if not metrics:
        return Paragraph("No attacked input has a finite score.")
    before = (
        value_text(shown[0], f"{metric}_before") if f"{metric}_before" in METRICS else ""
        for metric in metrics
    )
    rows = [Row(["before", *before])]
    for group in cases.by_setting(shown):
        if setting := cases.setting(record, group[0]):
            rows.append(Row([setting, *[""] * len(metrics)]))
        for summary in group:
            rows += figure_rows(cases.marked(summary.attack, record, summary), summary, metrics)
        if (control := result.control(group[0])) and control not in group:
            rows.append(Row([cases.CONTROL, *(value_text(control, m) for m in metrics)]))
    return Table(["", *(titles[metric] for metric in metrics)], rows)
