"""The attack on the reconstruction: the one that sees a change to the decoder alone."""

from functools import partial
from typing import TYPE_CHECKING

from vaeaudit.catalog import tuning
from vaeaudit.catalog.attack import Attack

if TYPE_CHECKING:
    from torch import Tensor

    from vaeaudit.search.ascent import Found
    from vaeaudit.search.task import Task


def gain(task: Task, x: Tensor, rows: Tensor) -> Tensor:
    return task.unlikeness(task.reconstruction(x, rows), task.clean_reconstruction(rows))


def squared_change(task: Task, x: Tensor, rows: Tensor) -> Tensor:
    return task.squared_error(task.reconstruction(x, rows), task.clean_reconstruction(rows))


def schedule(task: Task) -> tuning.StepSchedule:
    if task.sharp or task.deep:
        return tuning.OUTPUT_SHARP
    return tuning.OUTPUT_LINF if task.case.norm == "linf" else tuning.OUTPUT


def find(task: Task, rows: Tensor) -> Found:
    # MS-SSIM is flat where two images are alike, so the squared change leads the way out.
    # Which way it goes is a matter of luck, so the opposite way runs against it.
    opening = min(tuning.OUTPUT_OPENING_STEPS, task.max_steps // 2)
    count, squared = task.schedule.openings, partial(squared_change, task)
    each = rows.repeat_interleave(count)
    start = task.region(each).furthest(task.random(rows, "start", count))
    opened = task.climb(each, start, opening, tuning.StepSchedule(), squared)

    both, ways = each.repeat_interleave(2), opened.delta.repeat_interleave(2, dim=0)
    ways[1::2] *= -1
    steps = (task.first_steps - opened.steps).repeat_interleave(2)
    raced = task.climb(both, task.region(both).furthest(ways), steps, rivals=2 * count)
    best = raced.strongest(2 * count)
    found = opened[best // 2]
    found.improve(slice(None), raced[best])
    return found


ATTACKS = [
    Attack(
        name="output",
        aim="change the reconstruction as much as possible",
        order=2,
        default=True,
        all_groups=True,
        through="decoder",
        main_metrics=("msssim_recon", "rmse_recon"),
        gain=gain,
        smooth_gain=squared_change,
        schedule=schedule,
        find=find,
    )
]
