"""What the terminal and the page both say of scores."""

import numpy as np

from vaeaudit.catalog.registry import ATTACKS
from vaeaudit.common.text import counted
from vaeaudit.report.document import (
    Banner,
    Block,
    Chart,
    Charts,
    Facts,
    Line,
    Paragraph,
    Row,
    Section,
    Table,
)
from vaeaudit.report.formatting import interval, number, percent, similarity
from vaeaudit.report.pens import GUIDE, INPUTS
from vaeaudit.report.sections.detection import detector_facts
from vaeaudit.report.sections.overview import model_text
from vaeaudit.result.scoring import Evaluation, Scoring


def warnings(scoring: Scoring) -> list[Block]:
    if not scoring.not_finite:
        return []
    title = f"the score is not finite for {counted(scoring.not_finite, 'input')}"
    lines = [
        "They are flagged, but the detector did not judge them, so there is no AUROC or detection "
        "rate. Their scores are empty in scores.csv. Mend the model or those inputs."
    ]
    if scoring.unscored:
        more = scoring.not_finite - len(scoring.unscored)
        lines.append(", ".join(scoring.unscored) + (f" and {more:,} more" if more else ""))
    return [Banner(f"Inconclusive: {title}", lines, "doubt")]


def conclusion(scoring: Scoring) -> Banner:
    evaluation, rate = scoring.evaluation, scoring.detector.false_alarm
    if scoring.detector.threshold is None:
        advice = "Give more normal inputs with --data, or your own --threshold."
        return Banner("There is no threshold, so there is no alarm", [advice], "doubt")
    lines = []
    if evaluation and evaluation.detection_rate:
        share = percent(evaluation.detection_rate.mean)
        lines.append(f"The alarm caught {share} of the anomalous inputs.")
    if evaluation and evaluation.false_alarm_rate:
        share = percent(evaluation.false_alarm_rate.mean)
        lines.append(f"It was a false alarm for {share} of the normal inputs.")
    elif rate is not None:
        lines.append(f"About {percent(rate)} of normal inputs raise it by chance.")
    evading = ",".join(a.name for a in ATTACKS.values() if a.on_anomalies and not a.is_control)
    lines.append(
        "Nobody attacked these inputs. To see whether anomalies can be hidden from this alarm, "
        f"use vaeaudit run --attack {evading}."
    )
    title = f"{scoring.flagged:,} of {counted(scoring.inputs, 'input')} raised the alarm"
    return Banner(f"{title} ({percent(scoring.flagged / scoring.inputs)})", lines, "plain")


def details(scoring: Scoring) -> list[Section]:
    facts = [
        ("Model", model_text(scoring.model)),
        *([("Normal", scoring.data)] if scoring.data else []),
        ("Test", f"{scoring.test}: {counted(scoring.inputs, 'input')}"),
        *detector_facts(scoring.detector),
        *(("Note", note) for note in scoring.model.notes + scoring.notes),
    ]
    evaluation, charts = scoring.evaluation, [_distributions(scoring)]
    if evaluation and evaluation.roc:
        charts.append(_roc(evaluation))
    outer = Paragraph(
        "The outer bins of the distributions hold all scores beyond them.", aside=True
    )
    return [
        Section("What was scored", [Facts(facts)]),
        Section(
            "Detection", [*(_figures(evaluation) if evaluation else []), Charts(charts), outer]
        ),
    ]


def highest(scoring: Scoring) -> Section:
    threshold = scoring.detector.threshold
    rows = [
        Row([name, number(score), "yes" if threshold is not None and score > threshold else "no"])
        for name, score in scoring.highest
    ]
    blocks: list[Block] = [Table(["Input", "Score", "Alarm"], rows)] if rows else []
    if scoring.flagged > len(rows):
        blocks.append(Paragraph("scores.html and scores.csv name the other alarms.", aside=True))
    return Section("Highest scores", blocks)


def _figures(evaluation: Evaluation) -> list[Block]:
    figures = [
        ("AUROC", evaluation.auroc, similarity),
        ("AUPRC", evaluation.auprc, similarity),
        ("Detection rate", evaluation.detection_rate, percent),
        ("False-alarm rate", evaluation.false_alarm_rate, percent),
    ]
    rows = [
        Row([name, write(estimate.mean if estimate else None), interval(estimate, write)])
        for name, estimate, write in figures
    ]
    labels = ", ".join(evaluation.normal_labels)
    share = evaluation.anomalous / (evaluation.anomalous + evaluation.normal or 1)
    meaning = (
        f"{evaluation.normal:,} normal inputs (labelled {labels}) and {evaluation.anomalous:,} "
        f"anomalous ones. Guessing gives an AUROC of 0.500 and an AUPRC of {similarity(share)}."
    )
    return [Table(["", "Value", "95% interval"], rows, strong=1), Paragraph(meaning, aside=True)]


def _distributions(scoring: Scoring) -> Chart:
    edges, threshold = np.array(scoring.histogram.edges), scoring.detector.threshold
    sets = dict(scoring.histogram.counts)
    if sum(sets.get("normal", [])):
        # The two lie on each other, and the labelled inputs say more.
        sets.pop("calibration", None)
    lines = [
        Line(name, INPUTS[name], edges.repeat(2)[1:-1], np.repeat(counts, 2) / sum(counts))
        for name, counts in sets.items()
        if sum(counts)
    ]
    if lines and threshold is not None:
        top = max(line.y.max() for line in lines)
        lines.append(Line("threshold", GUIDE, np.full(2, threshold), np.array([0, top])))
    return Chart("Score distributions", "score", "share of the set", lines)


def _roc(evaluation: Evaluation) -> Chart:
    diagonal = np.array([0.0, 1.0])
    alarms, hits = np.array(evaluation.roc).T
    lines = [
        Line("detector", INPUTS["anomalous"], alarms, hits),
        Line("chance", GUIDE, diagonal, diagonal),
    ]
    return Chart("ROC curve", "false-alarm rate", "detection rate", lines)
