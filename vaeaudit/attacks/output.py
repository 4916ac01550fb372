"""The attack on the reconstruction: the one that sees a change to the decoder alone."""

from functools import partial
from typing import TYPE_CHECKING

from vaeaudit.catalog import tuning
from vaeaudit.catalog.attack import Attack

if TYPE_CHECKING:
    from torch import Tensor

    from vaeaudit.search.ascent import Found
    from vaeaudit.search.task import Task


def gain(task: "Task", x: "Tensor", rows: "Tensor") -> "Tensor":
    return task.unlikeness(task.reconstruction(x, rows), task.clean_reconstruction(rows))


def squared_change(task: "Task", x: "Tensor", rows: "Tensor") -> "Tensor":
    return task.squared_error(task.reconstruction(x, rows), task.clean_reconstruction(rows))


def find(task: "Task", rows: "Tensor") -> "Found":
    # MS-SSIM is flat where two images are alike, so the squared change leads the way out.
    # Which way it goes is a matter of luck, so the opposite way runs against it.
    opening = min(tuning.OUTPUT_OPENING_STEPS, task.max_steps // 2)
    start, squared = task.noise(rows, "start"), partial(squared_change, task)
    found = task.climb(rows, start, opening, tuning.StepSchedule(), squared)

    both, ways = rows.repeat_interleave(2), found.delta.repeat_interleave(2, dim=0)
    ways[1::2] *= -1
    steps = (task.first_steps - found.steps).repeat_interleave(2)
    raced = task.climb(both, task.region(both).furthest(ways), steps, rivals=2)
    found.improve(slice(None), raced[raced.strongest(2)])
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
        schedule=lambda task: tuning.OUTPUT_SHARP if task.sharp else tuning.OUTPUT,
        find=find,
    )
]
