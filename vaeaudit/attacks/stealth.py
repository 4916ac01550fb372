"""`supervised`, with the anomaly score kept under the threshold."""

from typing import TYPE_CHECKING

from vaeaudit.attacks import supervised
from vaeaudit.catalog import tuning
from vaeaudit.catalog.attack import Attack

if TYPE_CHECKING:
    from torch import Tensor

    from vaeaudit.search.task import Task


def gain(task: Task, x: Tensor, rows: Tensor) -> Tensor:
    detector, reference = task.detector, task.reference[rows]

    def penalty(score: Tensor) -> Tensor:
        excess = (score - detector.safe[reference]) / detector.spread / tuning.ALARM_SOFTNESS
        return tuning.ALARM_PRICE * tuning.ALARM_SOFTNESS * excess.logaddexp(excess.new_zeros(()))

    closed = supervised.gain(task, x, rows) / task.gap_to_target[rows].clamp_min(1e-12)
    return closed + penalty(detector.clean[reference]) - penalty(task.anomaly_score(x, rows))


ATTACKS = [
    Attack(
        name="stealth",
        aim="move the code to a target without raising the alarm",
        order=3,
        targeted=True,
        evades_alarm=True,
        through="detector",
        main_metrics=("undetected_omega", "undetected_shift"),
        gain=gain,
    )
]
