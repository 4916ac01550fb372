"""The smallest change that succeeds. An input that holds up to the cap is never dropped."""

import numpy as np

from vaeaudit.common.radius import radius_text
from vaeaudit.gate.wording import NORMS
from vaeaudit.report.document import (
    Block,
    Chart,
    Charts,
    Facts,
    Heading,
    Line,
    Paragraph,
    Section,
)
from vaeaudit.report.formatting import MISSING, budget, number
from vaeaudit.report.pens import pen_of
from vaeaudit.report.sections import cases
from vaeaudit.result import Result
from vaeaudit.result.breaking import broken, broken_within, smallest_changes
from vaeaudit.result.record import Record, Summary

_SHARES = (0.1, 0.25, 0.5, 0.75, 1.0)


def smallest_change(result: Result, *, brief: bool) -> Section:
    """With `brief`, leave out the curve, of which the facts give a few points."""
    record = result.record
    blocks: list[Block] = []
    for summary in (shown := cases.minimisers(record)):
        name = cases.marked(cases.attack_name(record, summary), record, summary)
        blocks += [Heading(name, record.attack(summary.attack).aim), Facts(facts(result, summary))]
    if shown and not brief and record.replay_of is None:
        meaning = (
            "Each change is the smallest that was found, and a smaller one may exist. An input "
            "that held counts as above the cap in every figure."
        )
        blocks += [Charts([curve(result, s) for s in shown]), Paragraph(meaning, aside=True)]
    return Section("Smallest change", blocks + cases.footnote(record, shown))


def facts(result: Result, summary: Summary) -> list[tuple[str, str]]:
    changes, record = smallest_changes(result, summary), result.record
    if record.replay_of is not None:
        return [(_outcome(record, summary).capitalize(), _transferred(result, summary))]
    held, figure = int(np.isinf(changes).sum()), summary.figures.get("distance")
    ordered = np.sort(changes[np.isfinite(changes)])
    counts = sorted({int(np.ceil(share * len(ordered))) for share in _SHARES} - {0})
    points = {ordered[count - 1]: (ordered <= ordered[count - 1]).sum() for count in counts}
    reached = [f"{count} within {number(change)}" for change, count in points.items()]
    reached += [f"{held} {_above_cap(summary)}"] * bool(held)
    mean = f"{'at least ' * bool(held)}{number(figure.mean)}" if figure else MISSING
    rows = [
        ("Median", f"{NORMS[summary.norm]} {median_text(summary)}; mean {mean}"),
        (_outcome(record, summary).capitalize(), f"of {len(changes)}: {', '.join(reached)}"),
    ]
    if missed := len(changes) - len(broken(result, summary)):
        rows.append(("Missed", f"{missed} never raised the alarm, and count with a change of 0"))
    return rows


def median_text(summary: Summary, *, interval: bool = True) -> str:
    """Write the median with its interval. Where an input that held decides it, it is a bound."""
    figure, share = summary.figures.get("distance"), cases.mean_of(summary, "broken") or 0.0
    if figure is None:
        return MISSING

    def write(value: float) -> str:
        return _above_cap(summary) if value >= summary.radius and share < 1 else number(value)

    # With exactly half broken, the median lies midway between a change and the cap.
    median = f"above {number(figure.median)}" if share == 0.5 else write(figure.median)
    if not interval or figure.median_low is None or figure.median_high is None:
        return median
    low, high = write(figure.median_low), write(figure.median_high)
    return median if low == high == median else f"{median}, 95% interval {low} to {high}"


def headline(result: Result, summary: Summary) -> str:
    """Say how large a change it takes. The cap is no budget, so this never says "fooled"."""
    record = result.record
    hit, outcome = broken(result, summary), _outcome(record, summary)
    what = "anomaly" if record.attack(summary.attack).on_anomalies else "reference"
    if not hit.any():
        return f"No {what} was {outcome} up to the cap, {budget(summary)}"
    share = cases.mean_of(summary, "broken") or 0.0
    if share <= 0.5:
        return f"{hit.sum()} of {len(hit)} {outcome} up to the cap, {budget(summary)}"
    if not (median := summary.figures["distance"].median):
        return "Most anomalies pass the alarm with no change at all"
    return f"A change of {NORMS[summary.norm]} {number(median)} leaves the median {what} {outcome}"


def sentence(result: Result, summary: Summary) -> str:
    if result.record.replay_of is not None:
        return f"{cases.attack_name(result.record, summary)}: {_transferred(result, summary)}."
    changes = smallest_changes(result, summary)
    text = (
        f"{cases.attack_name(result.record, summary)}: the median smallest change is "
        f"{median_text(summary)}"
    )
    for radius in cases.radii(result.record)[-1:]:
        hit = broken_within(result, summary, radius)
        text += f"; {hit.sum()} of {len(hit)} within radius {radius_text(radius)}"
    if held := np.isinf(changes).sum():
        text += f"; {held} of {len(changes)} held up to the cap"
    if missed := len(changes) - len(broken(result, summary)):
        text += f"; {missed} of {len(changes)} never raised the alarm"
    return f"{text}."


def curve(result: Result, summary: Summary) -> Chart:
    """Return the share that has given way, as steps. It runs to the cap if any input held."""
    record, changes = result.record, smallest_changes(result, summary)
    x = np.unique(np.append(np.minimum(changes, summary.radius), 0))
    y = np.searchsorted(np.sort(changes), x, side="right") / max(len(changes), 1)
    name, outcome = cases.attack_name(record, summary), _outcome(record, summary)
    line = Line(name, pen_of(record, summary.attack), x.repeat(2)[1:], y.repeat(2)[:-1])
    title, across = f"Share {outcome} against radius", f"{NORMS[summary.norm]} radius"
    return Chart(title, across, f"share of all {len(changes)}", [line], y_span=(0, 1))


def _transferred(result: Result, summary: Summary) -> str:
    """A replay tries one change of each input, which says nothing of those up to the cap."""
    hit = broken(result, summary)
    return f"{hit.sum()} of {len(hit)} by the smallest changes for the other model"


def _outcome(record: Record, summary: Summary) -> str:
    return "hidden" if record.attack(summary.attack).on_anomalies else "broken"


def _above_cap(summary: Summary) -> str:
    return f"above the cap ({radius_text(summary.radius)})"
