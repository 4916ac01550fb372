"""Move the code as far as it goes, from ± the solutions of the paper's eq. 4."""

from functools import partial
from typing import TYPE_CHECKING

from vaeaudit.catalog import tuning
from vaeaudit.catalog.attack import Attack

if TYPE_CHECKING:
    from torch import Tensor

    from vaeaudit.search.ascent import Found
    from vaeaudit.search.task import Task


def gain(task: Task, x: Tensor, rows: Tensor) -> Tensor:
    return task.gap(task.code(x, rows), task.clean_code(rows))


def schedule(task: Task) -> tuning.StepSchedule:
    if task.sharp:
        return tuning.AWAY_SHARP
    return tuning.AWAY_DEEP if task.deep else tuning.AWAY


def find(task: Task, rows: Tensor) -> Found:
    start = task.steepest_starts(rows)
    opening = min(tuning.SHARP_OPENING_STEPS, task.max_steps // 2) if task.sharp else 0
    if not opening:
        return task.climb(rows, start, rivals=task.starts)

    # On a sharp posterior, Ω's gradient only narrows the variance of whichever latents lead,
    # until the model's floor stops it. What then counts is how far their means have moved,
    # so the opening looks for latents that move far.
    tempered = partial(_tempered_shift, task)
    found = task.climb(rows, start, opening, tuning.OPENING_SHARP, tempered, rivals=task.starts)
    best = found.strongest(task.starts)
    found.gain = task.gain_at(rows, found.delta)
    found.improve(best, task.climb(rows[best], found.delta[best], task.first_steps - opening))
    return found


def _tempered_shift(task: Task, x: Tensor, rows: Tensor) -> Tensor:
    return task.code(x, rows).tempered_shift(task.clean_code(rows), tuning.TEMPER)


ATTACKS = [
    Attack(
        name="unsupervised",
        aim="move the code as far as it will go",
        order=1,
        default=True,
        rival_starts=True,
        main_metrics=("omega", "mean_shift"),
        gain=gain,
        schedule=schedule,
        find=find,
    )
]
