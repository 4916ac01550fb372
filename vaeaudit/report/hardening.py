"""The report of `vaeaudit harden`: both audits side by side, in the terminal and as a page."""

from collections.abc import Iterator, Mapping

import numpy as np
from rich.console import Console

from vaeaudit.common.text import counted
from vaeaudit.gate.wording import NORMS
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
from vaeaudit.report.formatting import (
    ALL_METRICS,
    MISSING,
    Format,
    budget,
    format_of,
    number,
    percent,
    similarity,
    with_interval,
)
from vaeaudit.report.pens import INPUTS
from vaeaudit.report.render.html import render
from vaeaudit.report.render.terminal import print_sections
from vaeaudit.report.sections.examples import Example, _example
from vaeaudit.report.sections.findings import check_lines
from vaeaudit.result import Result
from vaeaudit.result.hardened import Audits, Hardened
from vaeaudit.result.record import Estimate, Summary
from vaeaudit.stats.intervals import Design
from vaeaudit.stats.ranking import Ranking

_HEADER = ("", "Before", "After")


def print_hardening(hardened: Hardened, console: Console | None = None) -> None:
    conclusion = Section("What it means", [_conclusion(hardened)])
    print_sections([*_details(hardened, charts=False), conclusion], console)


def render_hardening_page(hardened: Hardened) -> str:
    return render(
        "hardening.html",
        hardened=hardened,
        opening=[_conclusion(hardened)],
        examples=_examples(hardened.audits[0]) if hardened.audits else [],
        sections=_details(hardened, charts=True),
    )


def _conclusion(hardened: Hardened) -> Banner:
    advice = "Give more --data or --updates, or allow more with --max-loss and --max-shift."
    if not hardened.audits:
        cause = "No weights within the allowed loss beat the original's, so no model was written."
        return Banner("Nothing was gained", [cause, advice], "bad")
    if not hardened.conclusive:
        failed = [check_lines(pair.after.record, "failed") for pair in hardened.audits]
        title = "Inconclusive: a check failed, so the new model may only seem stronger"
        return Banner(title, [line for lines in failed for line in lines], "doubt")
    main = hardened.audits[0]
    lines = [sentence for pair in hardened.audits for sentence in _radius_sentences(pair)]
    lines += [
        f"The model has become weaker against {case.attack} at {budget(case)}."
        for pair in hardened.audits
        for case in pair.changed(-1)
    ]
    if not all(pair.before.record.conclusive for pair in hardened.audits):
        lines.append("A check of the original's audit failed, so it may be weaker than shown.")
    if main.changed(-1):
        lines.append("To train at the budget that matters to you, give it as --radius.")
        return Banner("The new model is weaker in part, so keep the original", lines, "bad")
    if not hardened.gained:
        lines += [advice, "More --references would show a smaller gain."]
        return Banner("The audits show no gain, so keep the original", lines, "bad")
    if files := " and ".join(map(str, hardened.files)):
        lines.append(f"The new model is in {files}.")
    return Banner(f"The model is harder to fool in {_norm(main)}", lines, "good")


def _radius_sentences(audits: Audits) -> Iterator[str]:
    for old, new in audits.summaries():
        attack = audits.before.record.attack(old.attack)
        if attack.minimises and "distance" in old.figures and "distance" in new.figures:
            yield (
                f"The median {attack.name} radius in {_norm(audits)} went from {_median(old)} to "
                f"{_median(new)}."
            )


def _details(hardened: Hardened, *, charts: bool) -> list[Section]:
    sections = [Section("Training", [_training(hardened)])]
    if hardened.audits:
        sections.append(Section("Clean inputs", _clean(hardened)))
    for place, audits in enumerate(hardened.audits):
        title = f"Attacks in {_norm(audits)}" + ", which was not trained on" * bool(place)
        sections.append(Section(title, [*_attacks(audits), *(_curves(audits) if charts else [])]))
    return sections


def _training(hardened: Hardened) -> Facts:
    done = hardened.training
    kept = f" Kept after update {done.kept_at:,}." if done.cost else ""
    return Facts(
        [
            ("Model", hardened.name),
            ("Trained", f"{counted(done.weights, 'weight')} of the encoder."),
            ("On", f"{done.updates:,} batches of {done.batch}, from {done.inputs:,} inputs.{kept}"),
            (
                "Against",
                f"Attacks on the code, up to {NORMS[done.norm]} radius {number(done.radius)}.",
            ),
            ("Chosen", f"Rate {number(done.rate)}, clean weight {number(done.clean_weight)}."),
            *(("Written", str(file)) for file in hardened.files),
        ]
    )


def _clean(hardened: Hardened) -> list[Block]:
    cost, audits = hardened.training.cost, hardened.audits[0]
    assert cost
    likeness = audits.before.record.likeness
    write, label = format_of(likeness), ALL_METRICS[likeness].label
    rows = [
        Row([f"{counted(cost.inputs, 'held-out input')}", "", ""]),
        Row([label, write(cost.before), write(cost.after)]),
        Row(["Codes moved, of their length", "", percent(cost.shift)]),
        Row([f"The audits' {counted(len(audits.before.record.inputs), 'input')}", "", ""]),
    ]
    figures = [result.record.clean.figures for result in audits]
    rows += [_row(name, *figures) for name in ("msssim", "rmse") if name in figures[0]]
    areas = [_auroc(result) for result in audits]
    if any(areas):
        rows.append(Row(["AUROC of real anomalies", *(_cell(a, similarity) for a in areas)]))
    note = "Beyond --max-shift, a code may move by its posterior's σ, as every draw from it does."
    return [Table(_HEADER, rows, strong=2), Paragraph(note, aside=True)]


def _auroc(result: Result) -> Estimate | None:
    """Return how well the score tells real anomalies from normal inputs, neither attacked."""
    scored = [info for info in result.record.inputs if "anomaly_score" in info.values]
    anomalous = np.array([info.role == "anomaly" for info in scored])
    if anomalous.all() or not anomalous.any():
        return None
    scores = np.array([info.values["anomaly_score"] for info in scored])
    area = Ranking(scores, anomalous).auroc(Design.of(np.arange(len(scored))))
    return Estimate(mean=area.value, low=area.low, high=area.high)


def _attacks(audits: Audits) -> list[Block]:
    record, rows = audits.before.record, []
    for old, new in audits.summaries():
        attack = record.attack(old.attack)
        groups = f", k_A {old.k_a}" * record.is_hierarchical
        rows.append(
            Row([f"{old.attack}, {'up to ' * attack.minimises}{budget(old)}{groups}", "", ""])
        )
        if attack.minimises:
            rows.append(Row(["Median radius", _median(old), _median(new)]))
            continue
        shown = dict.fromkeys([*attack.main_metrics, "broken", "detected"])
        names = [name for name in shown if name in old.figures]
        rows += [_row(name, old.figures, new.figures) for name in names]
    statuses = [[check.status for check in result.record.checks] for result in audits]
    counts = [", ".join(f"{s.count(kind)} {kind}" for kind in dict.fromkeys(s)) for s in statuses]
    note = (
        "Training saw none of these inputs. Its own attack only moved the code away, with no "
        "target and no decoder. Brackets hold 95% intervals."
    )
    return [
        Table(_HEADER, [*rows, Row(["all attacks", "", ""]), Row(["Checks", *counts])], strong=2),
        Paragraph(note, aside=True),
    ]


def _curves(audits: Audits) -> list[Block]:
    """Return the share that is broken against the radius, for each attack that finds the least."""
    charts = []
    for case, _ in audits.summaries():
        if not audits.before.record.attack(case.attack).minimises:
            continue
        lines = []
        for name, result, pen in zip(_HEADER[1:], audits, ("anomalous", "normal"), strict=True):
            rows = result.rows(case)
            radii = np.sort(rows["distance"][rows["broken"] == 1].to_numpy(dtype=float))
            if len(radii):
                shares = np.arange(len(radii) + 1).repeat(2)[:-1] / len(rows)
                lines.append(Line(name.lower(), INPUTS[pen], np.append(0, radii.repeat(2)), shares))
        if lines:
            charts.append(Chart(case.attack, f"{_norm(audits)} radius", "share broken", lines))
    return [Charts(charts)] if charts else []


def _examples(audits: Audits) -> list[Example]:
    """Return the reference that each model fares worst on, under the attack on each model."""
    record = audits.before.record
    cases = [case for case, _ in audits.summaries() if case.attack == "output"]
    rows = [result.rows(cases[-1]).dropna(subset=f"{record.likeness}_recon") for result in audits]
    worst = [r.sort_values(f"{record.likeness}_recon", ascending=record.is_image) for r in rows]
    references = dict.fromkeys(r for ranked in worst for r in ranked["reference"][:1])
    return [
        _example(result, name, index)
        for reference in references
        for name, result, own in zip(_HEADER[1:], audits, rows, strict=True)
        for index in own.index[own["reference"] == reference]
    ]


def _row(metric: str, *figures: Mapping[str, Estimate]) -> Row:
    cells = (_cell(each.get(metric), format_of(metric)) for each in figures)
    return Row([ALL_METRICS[metric].label, *cells])


def _cell(estimate: Estimate | None, write: Format) -> str:
    return with_interval(estimate, write) if estimate else MISSING


def _median(summary: Summary) -> str:
    if not (figure := summary.figures.get("distance")):
        return MISSING
    return "above " * (figure.median >= summary.radius) + number(figure.median)


def _norm(audits: Audits) -> str:
    return NORMS[audits.before.record.settings.norm]
