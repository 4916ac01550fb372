"""Charts in which each result is a line, so that all share their axes."""

from collections.abc import Sequence

import numpy as np

from vaeaudit.gate.wording import NORMS, setting
from vaeaudit.report.compare.contrast import deciding_metric
from vaeaudit.report.compare.figures import Comparison, Entry
from vaeaudit.report.document import Block, Chart, Charts, Line, Paragraph, Section
from vaeaudit.report.formatting import ALL_METRICS
from vaeaudit.report.pens import Pen
from vaeaudit.report.sections.cases import DOUBTED
from vaeaudit.result.applicable import code_metrics
from vaeaudit.result.record import Case

_PENS = [Pen(c[0], c, c) for c in ("blue", "red", "green", "magenta", "cyan", "yellow")]
_MOST_POINTS = 200

_Drawn = Sequence[tuple[Entry, Pen]]


def curves(comparison: Comparison, leader: Entry) -> list[Section]:
    others = [entry for entry in comparison.entries if entry is not leader]
    drawn = list(zip([leader, *others], _PENS, strict=False))
    record, known = leader.record, comparison.attacks
    sweeps: dict[tuple[str, str, int], list[Case]] = {}
    for case in comparison.cases:
        if not known[case.attack].is_control:
            sweeps.setdefault((case.attack, case.norm, case.k_a), []).append(case)
    by_radius, by_input = [], []
    for (attack, _, k_a), sweep in sweeps.items():
        owner = next(e.record for e in (leader, *others) if attack in e.record.attacks)
        name = deciding_metric(owner, attack)
        title = f"{attack}, k_A {k_a}" if comparison.hierarchical else attack
        if known[attack].minimises:
            by_input.append(_success(drawn, sweep, title))
            continue
        if name in ALL_METRICS and ALL_METRICS[name].kind != "rate":
            where = f"{attack}, {setting(sweep[-1], groups=comparison.hierarchical)}"
            by_input.append(_spread(drawn, sweep[-1], name, where))
        if len(sweep) > 1:
            names = [n for n in (name, code_metrics(record).moved) if n in ALL_METRICS]
            by_radius += [_against_radius(drawn, sweep, each, title) for each in names]
    cut = f" Only {len(drawn)} results are drawn." if len(comparison.entries) > len(drawn) else ""
    return [
        _section("Damage against radius", by_radius, f"Means with 95% intervals.{cut}"),
        _section("Input by input", by_input, f"The lower line shows less damage.{cut}"),
    ]


def _section(title: str, charts: list[Chart], meaning: str) -> Section:
    charts = [chart for chart in charts if chart.lines]
    blocks: list[Block] = [Charts(charts), Paragraph(meaning, aside=True)]
    return Section(title, blocks if charts else [])


def _label(entry: Entry, cases: list[Case]) -> str:
    return f"{entry.name} {DOUBTED}" if any(map(entry.doubted, cases)) else entry.name


def _against_radius(drawn: _Drawn, sweep: list[Case], name: str, title: str) -> Chart:
    lines = []
    for entry, pen in drawn:
        found = [(c.radius, e) for c in sweep if (e := entry.figures(c).get(name))]
        if found:
            x, y, low, high = np.array([(r, e.mean, e.low, e.high) for r, e in found], float).T
            lines.append(Line(_label(entry, sweep), pen, x, y, (low, high)))
    metric, wide = ALL_METRICS[name], sweep[-1].radius >= 10 * sweep[0].radius
    x_label, log_y = f"{NORMS[sweep[0].norm]} radius", metric.kind == "divergence"
    return Chart(title, x_label, metric.label, lines, log_x=wide, log_y=log_y)


def _spread(drawn: _Drawn, case: Case, name: str, title: str) -> Chart:
    metric, lines = ALL_METRICS[name], []
    for entry, pen in drawn:
        if name in entry.figures(case):
            values = np.sort(entry.result.rows(case)[name].dropna().to_numpy(dtype=float))
            worst_first = values[::-1] if metric.worse == "high" else values
            lines.append(Line(_label(entry, [case]), pen, *_steps(worst_first, len(values))))
    return Chart(title, metric.label, "share of inputs with at least this damage", lines)


def _success(drawn: _Drawn, caps: list[Case], title: str) -> Chart:
    lines = []
    for entry, pen in drawn:
        for case in (case for case in caps if "distance" in entry.figures(case)):
            rows = entry.result.rows(case)
            # An input that held has the cap as its distance, and is no success.
            found = np.sort(rows["distance"][rows["broken"] == 1].to_numpy(dtype=float))
            x, y = _steps(found, len(rows))
            last = found[-1] if len(found) == len(rows) else case.radius
            ends = np.r_[0, x, last], np.r_[0, y, len(found) / len(rows)]
            lines.append(Line(_label(entry, [case]), pen, *ends))
    x_label = f"{NORMS[caps[0].norm]} size of the change"
    return Chart(title, x_label, "share of inputs on which it succeeds", lines)


def _steps(values: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the corners of a staircase that rises by 1 / `count` at each of `values`."""
    kept = np.linspace(0, len(values) - 1, min(len(values), _MOST_POINTS)).round().astype(int)
    return values[kept].repeat(2), np.r_[0, kept + 1].repeat(2)[1:-1] / count
