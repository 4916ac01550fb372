"""Where the attacks move the code."""

import numpy as np

from vaeaudit.report.document import (
    Bars,
    Block,
    Chart,
    Charts,
    Heading,
    Line,
    Paragraph,
    Section,
    on_shared_axes,
)
from vaeaudit.report.pens import INPUTS, pen_of
from vaeaudit.report.sections import cases
from vaeaudit.result import Result
from vaeaudit.result.record import Summary

_COORDINATES = ("latent_x", "latent_y")
#: More moves than this hide one another.
_MOST_MOVES = 100


def latent_space(result: Result) -> Section:
    """Return Figure 1 of the paper for each attack, and Ω by group."""
    record = result.record
    shown = cases.worst_settings(result)
    blocks: list[Block] = []
    if shown and _COORDINATES[0] in result.samples:
        meaning = (
            "Codes projected to two dimensions. A line leads from each clean code to where the "
            "attack put it. Movement in the other dimensions is not seen."
        )
        moves = on_shared_axes([_moves(result, summary) for summary in shown])
        blocks += [Charts(moves), Paragraph(meaning, aside=True)]
    deepest = [sweep[-1] for sweep in cases.by_attack(cases.at_largest_radius(record)).values()]
    full = max((omega for s in deepest for _, omega in _omega_by_group(s)), default=0.0)
    by_group = [
        Bars(cases.title(record, summary), pen_of(record, summary.attack), rows, full)
        for summary in deepest
        if len(rows := _omega_by_group(summary)) > 1
    ]
    if by_group:
        blocks += [Heading("Ω per group", "counted from the top"), Charts(by_group)]
    return Section("Latent space", blocks)


def _omega_by_group(summary: Summary) -> list[tuple[str, float]]:
    groups = enumerate(summary.omega_groups, start=1)
    return [(f"group {group}", omega) for group, omega in groups if omega is not None]


def _moves(result: Result, summary: Summary) -> Chart:
    inputs = result.record.inputs
    clean = np.array([[info.values.get(c, np.nan) for c in _COORDINATES] for info in inputs])
    rows = result.rows(summary)
    if len(rows) > _MOST_MOVES:
        rows = rows.sample(_MOST_MOVES, random_state=0)
    x, y = rows[list(_COORDINATES)].to_numpy(dtype=float).T
    from_x, from_y = clean[rows["reference"].to_numpy()].T
    pen = pen_of(result.record, summary.attack)
    lines = [Line("attacked", pen, x, y, scattered=True, origins=(from_x, from_y))]
    for role in ("reference", "target"):
        if len(codes := clean[rows[role].dropna().unique().astype(int)]):
            lines.append(Line(role, INPUTS[role], codes[:, 0], codes[:, 1], scattered=True))
    return Chart(cases.title(result.record, summary), "first direction", "second direction", lines)
