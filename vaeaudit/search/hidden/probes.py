"""Probes for slopes that a model hides: thresholds, rounding, saturation and cut graphs."""

from copy import copy
from dataclasses import replace

import torch
from torch import Tensor

from vaeaudit.catalog import tuning
from vaeaudit.runtime.batching import Columns
from vaeaudit.search.hidden.flips import Flips
from vaeaudit.search.hidden.sparse import swept_starts
from vaeaudit.search.hidden.suspects import Suspects
from vaeaudit.search.task import Task


def best_probe(task: Task, suspects: Suspects, rows: Tensor) -> Tensor:
    """Return for each row the best δ from swept starts, pushed steps and a bridged search."""
    bridged, deltas = copy(task), [task.noise(rows, "probe")]
    if suspects.bridges:
        bridged.bridges, bridged.bfloat16, bridged.schedule = (
            suspects.bridges,
            False,
            tuning.BRIDGED,
        )
        firsts = rows - rows % task.starts
        found = bridged.find((firsts[:, None] + torch.arange(task.starts).to(rows)).flatten())
        deltas.append(found.delta[found.strongest(task.starts)])
    starts = [start for row in rows.split(1) if (start := swept_starts(task, row)) is not None]
    if len(starts) == len(rows):
        deltas.append(_climbed(bridged, rows, starts))
    if suspects.shut:
        flips = [_best_flip(task, suspects, row) for row in rows.split(1)]
        deltas += [torch.cat(flips), _climbed(bridged, rows, flips)]
    best = (
        torch.stack([task.gain_at(rows, delta) for delta in deltas])
        .nan_to_num(-torch.inf)
        .argmax(0)
    )
    return torch.stack(deltas)[best, torch.arange(len(rows))]


def _climbed(task: Task, rows: Tensor, starts: list[Tensor]) -> Tensor:
    """Return for each row the best δ of short climbs from its `starts`."""
    step, rivals = tuning.SPARSE_STEP * task.schedule.first_step, len(starts[0])
    short = replace(task.schedule, first_step=step, annealing=0)
    steps, each = min(tuning.SPARSE_STEPS, task.max_steps), rows.repeat_interleave(rivals)
    found = task.climb(each, torch.cat(starts), steps, short, rivals=rivals)
    return found.delta[found.strongest(rivals)]


def _best_flip(task: Task, suspects: Suspects, row: Tensor) -> Tensor:
    deltas = Flips(task, suspects.watch, suspects.shut, row).deltas()
    gains = task.gain_at(row.expand(len(deltas)), deltas)
    return deltas[gains.nan_to_num(-torch.inf).argmax(), None]


def unexplained(
    task: Task, suspects: Suspects, rows: Tensor, found: Tensor, probed: Tensor
) -> Columns:
    """Return the share of the gain on straight paths that the gradient along them leaves out.

    It is 0 for any continuous model whose gradient is right, however the model is written.
    """
    region, objective = task.region(rows), task.objective(task.smooth_gain)
    clean = objective.values(region.x, rows)
    size = (objective.values(region.inputs(found), rows) - clean).abs()
    worst = torch.zeros_like(size)
    for delta in (found, probed, task.noise(rows, "path")):
        true = objective.values(region.inputs(delta), rows) - clean
        move = region.inputs(delta) - region.x
        for points in tuning.PATH_POINTS:
            x = torch.cat([region.x + (point + 0.5) / points * move for point in range(points)])
            slopes = objective.slopes(x, rows.repeat(points))[1].view(points, *move.shape)
            missing = true - (slopes.mean(dim=0) * move).flatten(1).sum(dim=1)
            # A sound likelihood may jump at black and white. Only jumps that serve are suspect.
            missing = missing if task.attack.needs_alarm and not suspects.gaps else missing.abs()
            share = (missing / torch.maximum(size, true.abs())).nan_to_num(0, 0, 0)
            if share.max() <= tuning.UNEXPLAINED:
                break
        worst = worst.maximum(share)
    return {"share": worst}
