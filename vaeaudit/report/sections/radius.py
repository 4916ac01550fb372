"""Damage against radius, for an audit at several radii."""

import numpy as np

from vaeaudit.catalog.registry import METRICS
from vaeaudit.common.radius import radius_text
from vaeaudit.gate.wording import NORMS
from vaeaudit.report.document import (
    Block,
    Chart,
    Charts,
    Line,
    Paragraph,
    Row,
    Section,
    Table,
    on_shared_axes,
)
from vaeaudit.report.pens import pen_of
from vaeaudit.report.sections import cases
from vaeaudit.result import Result
from vaeaudit.result.applicable import code_metrics
from vaeaudit.result.breaking import smallest_radii
from vaeaudit.result.record import Record, Summary


def against_radius(result: Result, *, brief: bool) -> Section:
    """With `brief`, leave out the charts."""
    record = result.record
    radii = cases.radii(record)
    if len(radii) < 2:
        return Section("", [])
    attacks = [(record.attack(summary.attack), summary) for summary in cases.budgeted(record)]
    evading = {(attack.control, s.k_a): s for attack, s in attacks if attack.evades_alarm}
    rows = []
    for sweep in sorted(
        _sweeps(cases.budgeted(record)), key=lambda s: record.attack(s[0].attack).on_anomalies
    ):
        rules: dict[str, Summary | None] = {"": None}
        if evader := evading.get((sweep[0].attack, sweep[0].k_a)):
            rules["without an alarm"] = evader
        for condition, judged_as in rules.items():
            smallest = smallest_radii(result, sweep, judged_as)
            counts = [f"{(smallest <= r).sum()} of {len(smallest)}" for r in radii]
            rows.append(Row([cases.joined(_name(record, sweep), condition), *counts]))
    blocks: list[Block] = [] if brief else [Charts(_charts(record))]
    blocks.append(Table(["Broken within radius", *map(radius_text, radii)], rows))
    if brief:
        blocks.append(Paragraph("The page gives the smallest radius for each input.", aside=True))
    return Section("Damage against radius", blocks + cases.footnote(record, cases.budgeted(record)))


def smallest_by_input(result: Result) -> Table | None:
    """Return the smallest radius that breaks each reference, by attack."""
    record = result.record
    sweeps = _sweeps(cases.attacks(record))
    if len(cases.radii(record)) < 2 or not sweeps:
        return None
    columns = [smallest_radii(result, sweep) for sweep in sweeps]
    beyond = f"> {radius_text(cases.radii(record)[-1])}"

    def cell(radius: float | None) -> str:
        return "" if radius is None else beyond if np.isnan(radius) else radius_text(radius)

    rows = [
        Row([record.inputs[index].name, *(cell(column.get(index)) for column in columns)])
        for index in sorted({index for column in columns for index in column.index})
    ]
    return Table(["Input", *(_name(record, sweep) for sweep in sweeps)], rows)


def _name(record: Record, sweep: list[Summary]) -> str:
    name = cases.title(record, sweep[0], radius=False)
    return f"{name} {cases.DOUBTED}" if any(map(record.doubts, sweep)) else name


def _sweeps(summaries: list[Summary]) -> list[list[Summary]]:
    """Return the radii of each attack and k_A."""
    return [
        [summary for summary in group if summary.k_a == k_a]
        for group in cases.by_attack(summaries).values()
        for k_a in sorted({summary.k_a for summary in group})
    ]


def _charts(record: Record) -> list[Chart]:
    radii = cases.radii(record)
    recon = f"{record.likeness}_recon"
    meanings = {
        recon: f"{METRICS[recon].worse} means fooled",
        code_metrics(record).moved: "how far the code moved",
        "detected": "share that raises the alarm",
    }
    groups: dict[tuple[bool, int], list[list[Summary]]] = {}
    for sweep in _sweeps(cases.budgeted(record)):
        on_anomalies = record.attack(sweep[0].attack).on_anomalies
        groups.setdefault((on_anomalies, sweep[0].k_a), []).append(sweep)
    panels: dict[str, list[Chart]] = {}
    for (concealing, _), sweeps in sorted(groups.items()):
        for metric in ["detected"] if concealing else meanings:
            label = "Anomalies detected" if concealing else METRICS[metric].label
            if lines := [line for sweep in sweeps if (line := _line(record, sweep, metric))]:
                chart = Chart(
                    cases.joined(label, cases.setting(record, sweeps[0][0], radius=False)),
                    f"{NORMS[record.settings.norm]} radius",
                    meanings[metric],
                    lines,
                    log_x=radii[-1] > 8 * radii[0],
                    log_y=METRICS[metric].kind == "divergence",
                )
                panels.setdefault(label, []).append(chart)
    return [chart for alike in panels.values() for chart in on_shared_axes(alike)]


def _line(record: Record, sweep: list[Summary], metric: str) -> Line | None:
    points = [(s.radius, f.mean, f.low, f.high) for s in sweep if (f := s.figures.get(metric))]
    if not points:
        return None
    x, y, low, high = np.array(points, dtype=float).T
    return Line(
        cases.attack_name(record, sweep[0]), pen_of(record, sweep[0].attack), x, y, (low, high)
    )
