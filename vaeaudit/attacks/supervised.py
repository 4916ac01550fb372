"""Move the code of each reference to that of each target: the paper's eq. 3."""

from typing import TYPE_CHECKING

from vaeaudit.catalog import tuning
from vaeaudit.catalog.attack import Attack

if TYPE_CHECKING:
    from torch import Tensor

    from vaeaudit.search.task import Task


def gain(task: Task, x: Tensor, rows: Tensor) -> Tensor:
    return task.gap_to_target[rows] - task.gap(task.code(x, rows), task.target_code(rows))


def schedule(task: Task) -> tuning.StepSchedule:
    if task.case.norm == "linf":
        return tuning.TO_TARGET_DEEP if task.deep else tuning.TO_TARGET_LINF
    if task.sharp:
        return tuning.TO_TARGET_SHARP
    return tuning.TO_TARGET_DEEP if task.deep else tuning.TO_TARGET


ATTACKS = [
    Attack(
        name="supervised",
        aim="move the code to that of a chosen target",
        order=0,
        default=True,
        targeted=True,
        main_metrics=("omega", "mean_shift"),
        gain=gain,
        schedule=schedule,
    )
]
