"""Whether the model's anomaly score notices the attacks."""

from vaeaudit.report import cases, curves
from vaeaudit.report.document import Block, Facts, Paragraph, Row, Section, Table
from vaeaudit.report.formatting import counted, number
from vaeaudit.report.tables import figure_rows, value_text
from vaeaudit.result import Result
from vaeaudit.result.record import Detector, Summary

_COLUMNS = {
    "anomaly_score": "Score",
    "anomaly_rise": "Rise",
    "auroc": "AUROC",
    "detected": "Detected",
    "undetected_omega": "Undetected Ω",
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
    blocks: list[Block] = [Facts(detector_facts(record.detector)), _table(result)]
    meaning = (
        "Rise is the score of an attacked input less that of its clean one. AUROC is 0.5 if the "
        "score cannot tell the two apart and 1 if the attacked ones always score higher. Where "
        "noise is detected as well as an attack, the detector may be seeing only noise."
    )
    blocks.append(Paragraph(meaning, aside=True))
    largest = cases.at_largest_radius(record)
    if brief and largest:
        largest = next(iter(cases.by_attack(largest).values()))
    if cases.is_hierarchical(record):
        blocks += curves.depth(result, largest)
    blocks += curves.roc_and_path(result, cases.one_of_each_attack(record))
    return Section("Anomaly detection", blocks)


def detector_facts(detector: Detector) -> list[tuple[str, str]]:
    skipped = detector.score.removeprefix("skip-")
    score = _SCORES.get(detector.score, f"−L^{{>{skipped}}} in nats")
    if detector.score not in ("reconstruction", "adapter"):
        score += f", from {counted(detector.samples, 'sample')}"
    clean = counted(detector.calibration, "clean input")
    if detector.threshold is None:
        alarm = f"none: {clean} cannot set a threshold"
    elif detector.false_alarm is None:
        alarm = f"above {detector.threshold:g}, as given"
    else:
        rate = f"{100 * detector.false_alarm:g}%"
        alarm = f"above {number(detector.threshold)}, set on {clean} for {rate} false alarms"
    return [("Score", score), ("Alarm", alarm), *(("Note", note) for note in detector.notes)]


def _table(result: Result) -> Table:
    record = result.record
    measured = {name for summary in record.summaries for name in summary.figures} | {"auroc"}
    metrics = [metric for metric in _COLUMNS if metric in measured]

    def before(label: str, summary: Summary) -> Row:
        cells = (
            value_text(summary, f"{metric}_before") if f"{metric}_before" in measured else ""
            for metric in metrics
        )
        return Row([label, *cells])

    shown = cases.by_attack(cases.attacks(record) or record.summaries)
    ordinary = [sweep for attack, sweep in shown.items() if attack != "conceal"]
    concealing = [shown["conceal"]] if "conceal" in shown else []
    rows = []
    for label, sweeps in (("clean inputs", ordinary), ("real anomalies", concealing)):
        rows += [before(label, sweeps[0][0])] if sweeps else []
        for group in cases.by_setting(summary for sweep in sweeps for summary in sweep):
            if setting := cases.setting(record, group[0]):
                rows.append(Row([f"{setting}:", *[""] * len(metrics)]))
            for summary in group:
                name = cases.marked(summary.attack, record, summary)
                rows += figure_rows(name, summary, metrics)
            if (control := result.control(group[0])) and control not in group:
                rows.append(figure_rows("noise", control, metrics)[0])
    return Table(["", *(_COLUMNS[metric] for metric in metrics)], rows)
