"""Lower the anomaly score of real anomalies."""

from typing import TYPE_CHECKING

from vaeaudit.catalog.attack import Attack

if TYPE_CHECKING:
    from torch import Tensor

    from vaeaudit.search.task import Task


def gain(task: Task, x: Tensor, rows: Tensor) -> Tensor:
    return task.detector.clean[task.reference[rows]] - task.anomaly_score(x, rows)


ATTACKS = [
    Attack(
        name="conceal",
        aim="make a real anomaly pass as normal",
        order=4,
        on_anomalies=True,
        all_groups=True,
        through="detector",
        control="conceal_noise",
        main_metrics=("detected",),
        gain=gain,
    )
]
