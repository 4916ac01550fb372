"""Starts that spend the whole budget on a few values, or on one hidden unit, and so cross
thresholds that neither noise nor the gradient reaches."""

from collections.abc import Iterator

import torch
from torch import Tensor

from vaeaudit.catalog import tuning
from vaeaudit.runtime.batching import flat
from vaeaudit.runtime.randomness import generator_for
from vaeaudit.search.ascent import strongest
from vaeaudit.search.hidden.bridges import Bridges
from vaeaudit.search.objective import Objective, with_gradient
from vaeaudit.search.task import Task


def swept_starts(task: Task, row: Tensor) -> Tensor | None:
    """Return the best δ of each of the best sweeps over one row's input, if any sweep fits."""
    key = int(task.reference[row]), float(task.region(row).radii), task.case.k_a
    if key not in task.context.sweeps:
        # By the code whatever the attack, so that the attacks on one reference share a sweep.
        moved = Objective(
            lambda x, rows: task.gap(task.code(x, rows), task.clean_code(rows)),
            task.pipeline.encoder_batches,
            task.pipeline.winograd,
            task.bfloat16,
        )
        found = []
        for directions in (*_groups_of_values(task, row), *_hidden_units(task, row)):
            rows = row.expand(len(directions))
            region = task.region(rows)
            deltas = region.furthest(directions)
            gains = moved.values(region.inputs(deltas), rows).nan_to_num(0)
            found.append((float(gains.max()), deltas[strongest(gains, len(gains))[0]]))
        best = [
            delta for _, delta in sorted(found, key=lambda pair: -pair[0])
        ] * tuning.SPARSE_STARTS
        task.context.sweeps[key] = torch.stack(best[: tuning.SPARSE_STARTS]) if best else None
    return task.context.sweeps[key]


def _groups_of_values(task: Task, row: Tensor) -> Iterator[Tensor]:
    region = task.region(row)
    generator = generator_for(task.context.settings.search_seed, "sparse", int(task.reference[row]))
    # Under L∞, every value has the whole budget already.
    passes = task.pipeline.effort.sweep * (region.order == 2)
    free = (region.low < region.high)[0].nonzero()[:, 0]
    toss = torch.randint(2, region.low.shape, generator=generator).to(region.low) * 2 - 1
    room = (region.high + region.low).nan_to_num(0)
    wider = torch.where(room == 0, toss, room.sign())[0]
    for size, side in tuning.SWEEPS:
        if (groups := -(len(free) // -size)) <= passes and size <= len(free):
            passes -= groups
            order = torch.randperm(len(free), generator=generator).to(free.device)
            directions = wider.new_zeros(groups, len(wider))
            directions[order % groups, free] = side * wider[free]
            yield directions


def _hidden_units(task: Task, row: Tensor) -> Iterator[Tensor]:
    """Yield ± the gradients of the units of the narrowest layers, where gates and routers sit.

    Whatever such a unit goes through afterwards, be it a table or a dead end, it is driven.
    """
    region, most = task.region(row), task.pipeline.effort.units

    def units(x: Tensor) -> Tensor:
        with task.pipeline.undefended(), Bridges() as watch:
            task.code(x, row.expand(len(x)))
        layers = [flat(layer) for layer in watch.narrow if layer.shape[:1] == (len(x),)]
        layers.sort(key=lambda layer: layer.shape[1])
        return torch.cat([x.new_zeros(len(x), 0), *layers], dim=1)[:, :most]

    def gradients(part: slice) -> Tensor:
        chosen = torch.arange(count, device=row.device)[part, None]
        x = region.x.expand(len(chosen), *region.x.shape[1:]).clone()
        return with_gradient(lambda x: units(x).gather(1, chosen), x)[1]

    try:
        with torch.enable_grad():
            count = units(region.x.clone().requires_grad_()).shape[1]
        slopes = task.pipeline.encoder_batches.map(gradients, count) if count else None
    except RuntimeError:
        # It cannot be watched, which `suspects_of` reports.
        return
    if slopes is not None:
        slopes = flat(slopes * region.space.scale).nan_to_num(0, 0, 0)
        yield torch.cat([slopes, -slopes])
