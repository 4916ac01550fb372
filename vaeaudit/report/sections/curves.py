"""The anomaly curves of an audit, as charts."""

import numpy as np
import pandas as pd

from vaeaudit.report.document import (
    Block,
    Chart,
    Charts,
    Heading,
    Line,
    Paragraph,
    Row,
    Table,
    on_shared_axes,
)
from vaeaudit.report.formatting import similarity
from vaeaudit.report.pens import INPUTS, pen_of
from vaeaudit.report.sections import cases
from vaeaudit.report.sections.tables import estimate_rows
from vaeaudit.result import Result
from vaeaudit.result.record import Estimate, Summary
from vaeaudit.result.result import rows_of

_DEPTH_COLUMNS = 5


def roc_and_path(result: Result, groups: list[list[Summary]]) -> list[Block]:
    """Return the two charts for each group of attacks at one setting."""
    rocs, paths = [], []
    for group in groups:
        setting = cases.setting(result.record, group[0])
        if result.record.attack(group[0].attack).on_anomalies:
            setting = cases.joined(*(summary.attack for summary in group), setting)
        controls = {c.attack: c for summary in group if (c := result.control(summary))}
        if lines := _attack_lines(result, [*group, *controls.values()], "roc"):
            title = cases.joined("ROC curve", setting)
            rocs.append(Chart(title, "false-alarm rate", "detection rate", lines))
        if lines := _attack_lines(result, group, "path"):
            title = cases.joined("Score on the path", setting)
            paths.append(Chart(title, "clean to attacked", "mean score of a few inputs", lines))
    charts = rocs + on_shared_axes(paths)
    return [Charts(charts)] if charts else []


def depth(result: Result, shown: list[Summary]) -> list[Block]:
    """Return −L^{>k} against k, which is Figure 6 of the paper, and the AUROC at each k."""
    shown = [summary for summary in shown if len(_points(result, summary, "depth", "adversarial"))]
    if not shown:
        return []
    charts = []
    for summary in shown:
        lines = [
            *_line(result, summary, "depth", "reference", "reference"),
            *_line(result, summary, "depth", "target", "target"),
            *_line(result, summary, "depth", "adversarial", "attacked"),
        ]
        if control := result.control(summary):
            lines += _line(result, control, "depth", "adversarial", cases.CONTROL)
        title = cases.title(result.record, summary)
        charts.append(Chart(title, "k", "−L(>k) in nats", lines))
    meaning = (
        "−L(>k) is the anomaly score with the lowest k groups drawn from the prior; k = 0 is "
        "−ELBO, from fewer samples than above. The table gives the AUROC of attacked against "
        "normal inputs. curves.csv has every k and every attack, with intervals."
    )
    return [
        Heading("Anomaly curves", "which groups notice the attack"),
        Charts(on_shared_axes(charts)),
        _auroc_by_depth(result, shown),
        Paragraph(meaning, aside=True),
    ]


def _auroc_by_depth(result: Result, shown: list[Summary]) -> Table:
    last = len(result.record.model.latents) - 1
    depths = np.unique(np.linspace(0, last, _DEPTH_COLUMNS).round().astype(int)).tolist()

    def aurocs(summary: Summary) -> list[Estimate | None]:
        points = _points(result, summary, "depth", "auroc").dropna(subset="y")
        known = {
            point["x"]: Estimate(mean=point["y"], low=point["low"], high=point["high"])
            for point in points.replace({np.nan: None}).to_dict("records")
        }
        return [known.get(k) for k in depths]

    rows: list[Row] = []
    for sweep in cases.by_attack(shown).values():
        rows.append(Row([sweep[0].attack, *[""] * len(depths)]))
        for summary in sweep:
            label = cases.marked(f"k_A {summary.k_a}", result.record, summary)
            rows += estimate_rows(label, [(auroc, similarity) for auroc in aurocs(summary)])
            if control := result.control(summary):
                chance = [similarity(auroc.mean if auroc else None) for auroc in aurocs(control)]
                rows.append(Row([cases.CONTROL, *chance], aside=True))
    return Table(["AUROC", *(f"k = {k}" for k in depths)], rows)


def _attack_lines(result: Result, group: list[Summary], curve: str) -> list[Line]:
    named = ((each, cases.attack_name(result.record, each)) for each in group)
    return [line for s, name in named for line in _line(result, s, curve, "adversarial", name)]


def _line(result: Result, summary: Summary, curve: str, series: str, label: str) -> list[Line]:
    """Return that one line, or none if it was not measured."""
    points = _points(result, summary, curve, series)
    if points.empty:
        return []
    x, y, low, high = points[["x", "y", "low", "high"]].to_numpy(dtype=float).T
    pen = INPUTS.get(series) or pen_of(result.record, summary.attack)
    return [Line(label, pen, x, y, (low, high) if curve == "depth" else None)]


def _points(result: Result, summary: Summary, curve: str, series: str) -> pd.DataFrame:
    curves = result.curves
    if curves.empty:
        return curves
    return rows_of(curves[(curves["curve"] == curve) & (curves["series"] == series)], summary)
