"""Tables with a figure in each column, and under each row its intervals."""

from collections.abc import Sequence

from vaeaudit.report.document import Row
from vaeaudit.report.formatting import MISSING, Format, format_of, interval
from vaeaudit.result.record import Estimate, Summary

#: A metric's name with this ending stands for its median.
MEDIAN = ".median"


def estimate_of(summary: Summary | None, metric: str) -> Estimate | None:
    if summary is None:
        return None
    if metric.endswith(MEDIAN) and (figure := summary.figures.get(metric.removesuffix(MEDIAN))):
        return Estimate(mean=figure.median, low=None, high=None)
    return summary.estimates.get(metric)


def value_text(summary: Summary | None, metric: str) -> str:
    estimate = estimate_of(summary, metric)
    return format_of(metric)(estimate.mean) if estimate else MISSING


def figure_rows(label: str, summary: Summary, metrics: Sequence[str]) -> list[Row]:
    return estimate_rows(label, [(estimate_of(summary, m), format_of(m)) for m in metrics])


def estimate_rows(label: str, columns: Sequence[tuple[Estimate | None, Format]]) -> list[Row]:
    """Return the row of means and, if there are any, the row of their intervals."""
    rows = [Row([label, *(write(each.mean if each else None) for each, write in columns)])]
    intervals = [interval(each, write) for each, write in columns]
    if any(intervals):
        rows.append(Row(["95% interval", *intervals], aside=True))
    return rows
