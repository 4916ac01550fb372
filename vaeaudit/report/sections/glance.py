"""The main figures, for one screen."""

from vaeaudit.catalog.registry import METRICS
from vaeaudit.report.document import Block, Facts, Paragraph, Row, Section, Table
from vaeaudit.report.formatting import percent, similarity
from vaeaudit.report.sections import cases, damage
from vaeaudit.report.sections.tables import estimate_of, figure_rows, value_text
from vaeaudit.result import Result
from vaeaudit.result.breaking import broken
from vaeaudit.result.record import Summary

#: With more rows than this, their intervals would not fit the screen.
_MOST_WITH_INTERVALS = 4


def at_a_glance(result: Result) -> Section:
    record = result.record
    shown, _ = cases.by_inputs(record, cases.attacks(record) or cases.budgeted(record))
    if not shown:
        return Section("", [])
    own = [name for summary in shown for name in damage.likenesses(record, [summary])]
    metrics = [*cases.code_figures(record, shown[0]), *dict.fromkeys(own)]
    metrics += [name for name in cases.main_metrics(record, shown, "attack") if name not in metrics]
    legend, alarm = damage.legend(record), []
    before = cases.mean_of(shown[0], "detected_before")
    if before is not None and len(cases.by_setting(shown)) > 1:
        # A list of every setting would be longer than a column.
        metrics.append("detected")
        legend += f" The alarm rings on {percent(before)} of clean inputs."
    else:
        alarm = _alarm(result)
    small_print = Paragraph(f"{legend} The page and --verbose have more.", aside=True)
    table = _table(result, shown, metrics)
    return Section("", [table, small_print, *cases.footnote(record, shown), *alarm])


def _table(result: Result, shown: list[Summary], metrics: list[str]) -> Table:
    """Return, at each setting, a row for each attack and one for noise."""
    record = result.record

    def rows_of(label: str, summary: Summary, *, intervals: bool) -> list[Row]:
        hit = broken(result, summary)
        expected = {*cases.code_figures(record, summary), *damage.likenesses(record, [summary])}
        cells = (
            value_text(summary, m) if m in expected or estimate_of(summary, m) else ""
            for m in metrics
        )
        spread = figure_rows(label, summary, metrics)[1:] if intervals else []
        return [
            Row([label, *cells, f"{hit.sum()} of {len(hit)}"]),
            *(Row([*row.cells, ""], aside=True) for row in spread),
        ]

    rows, groups = [], cases.by_setting(shown)
    intervals = len(shown) <= _MOST_WITH_INTERVALS and len(metrics) <= 4 and len(groups) == 1
    for group in groups:
        if setting := cases.setting(record, group[0]):
            rows.append(Row([setting, *[""] * (len(metrics) + 1)]))
        for summary in group:
            rows += rows_of(
                cases.marked(summary.attack, record, summary), summary, intervals=intervals
            )
        if (control := result.control(group[0])) and control not in group:
            rows += rows_of(cases.CONTROL, control, intervals=False)
    return Table(["", *map(damage.column_title, metrics), METRICS["broken"].label], rows)


def _alarm(result: Result) -> list[Block]:
    record = result.record
    shown, _ = cases.by_inputs(record, cases.worst_settings(result))
    if not (shown := [summary for summary in shown if summary.auroc]):
        return []
    named = [(summary.attack, summary) for summary in shown]
    if control := result.control(shown[0]):
        named.append((cases.CONTROL, control))
    aurocs = (f"{name} {similarity(s.auroc.mean)}" for name, s in named if s.auroc)
    rows = [("AUROC", "; ".join(aurocs))]
    if (before := cases.mean_of(shown[0], "detected_before")) is not None:
        rates = "; ".join(f"{name} {percent(cases.mean_of(s, 'detected'))}" for name, s in named)
        rows.insert(0, ("Alarms", f"{rates}; clean {percent(before)}"))
    return [Facts(rows)]
