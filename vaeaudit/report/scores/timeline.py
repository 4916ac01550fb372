"""The score over time, in percent of the picture's width and height."""

from dataclasses import dataclass

import numpy as np

from vaeaudit.report.formatting import number
from vaeaudit.report.render.axes import Axis, tick_text
from vaeaudit.result.scoring import CAUGHT, MISSED, Scores

#: A longer series is drawn by the least and the most of each of so many steps, so no peak is lost.
_STEPS = 800
#: The picture reaches so many times as far above the threshold as below it, at most.
_HEADROOM = 6


@dataclass(frozen=True)
class Timeline:
    #: SVG path data.
    line: str
    threshold: float
    #: The start and the width of each run of inputs.
    labelled: list[tuple[float, float]]
    alarms: list[tuple[float, float]]
    y_ticks: list[tuple[float, str]]
    #: The first, the middle and the last input.
    x_ticks: list[str]
    note: str


def timeline(scores: Scores) -> Timeline | None:
    """Return the picture, if the inputs are windows of a series or have times."""
    table, threshold = scores.table, scores.record.detector.threshold
    if threshold is None or len(table) < 2 or not (scores.record.windows or "time" in table):
        return None
    values = table["score"].to_numpy(dtype=float)
    depth = threshold - np.fmin.reduce(values)
    ceiling = threshold + _HEADROOM * depth if depth > 0 else np.inf
    note = "Inputs stand in the order of scores.csv."
    if (values > ceiling).any():
        note += f" Scores above {number(ceiling)} are drawn at that height."
    values = np.minimum(values, ceiling)
    axis = Axis.over([values, np.array([threshold])], log=False)

    def down(heights: np.ndarray) -> list[float]:
        return (97 - 94 * axis.share(heights)).round(2).tolist()

    starts = np.unique(np.arange(_STEPS) * len(table) // _STEPS)
    edges = np.append(starts, len(table)) * 100 / len(table)

    def runs(marked: np.ndarray) -> list[tuple[float, float]]:
        steps = np.logical_or.reduceat(marked, starts)
        ends = edges[np.flatnonzero(np.diff(steps, prepend=False, append=False))].reshape(-1, 2)
        return [(round(first, 2), round(last - first, 2)) for first, last in ends.tolist()]

    least, most = (down(pick.reduceat(values, starts)) for pick in (np.fmin, np.fmax))
    points = zip((edges[:-1] + edges[1:]) / 2, least, most, strict=True)
    # Scores that are not finite leave a gap.
    path = "".join("|" if np.isnan(low) else f"L{x:.2f} {low}V{high}" for x, low, high in points)
    outcomes = table.reindex(columns=["outcome"])["outcome"]
    names = table["time" if "time" in table else "source"]
    return Timeline(
        line="".join(f"M{part[1:]}" for part in path.split("|") if part),
        threshold=down(np.array([threshold]))[0],
        labelled=runs(outcomes.isin([CAUGHT, MISSED]).to_numpy()),
        alarms=runs(table["anomalous"].to_numpy(dtype=bool)),
        y_ticks=list(zip(down(axis.ticks()), map(tick_text, axis.ticks()), strict=True)),
        x_ticks=[str(name) for name in names.iloc[[0, len(table) // 2, -1]]],
        note=note,
    )
