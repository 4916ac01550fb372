"""The smallest change that breaks each reference, and that hides each anomaly."""

from typing import TYPE_CHECKING

from vaeaudit.attacks import conceal, output
from vaeaudit.catalog import tuning
from vaeaudit.catalog.attack import Attack

if TYPE_CHECKING:
    from torch import Tensor

    from vaeaudit.search.task import Task


def _broken_gain(task: "Task", rows: "Tensor") -> float:
    limit = task.context.settings.broken_at
    assert limit is not None
    return 1 - limit if task.clean.of_images else limit**2


def _share_broken(task: "Task", x: "Tensor", rows: "Tensor") -> "Tensor":
    return output.gain(task, x, rows) / _broken_gain(task, rows)


def _hidden_gain(task: "Task", rows: "Tensor") -> "Tensor":
    detector, reference = task.detector, task.reference[rows]
    return (detector.clean[reference] - detector.safe[reference]).clamp_min(1e-3 * detector.spread)


def _share_hidden(task: "Task", x: "Tensor", rows: "Tensor") -> "Tensor":
    detector, reference = task.detector.real, task.reference[rows]
    assert detector.info.threshold is not None
    excess = detector.clean[reference] - detector.info.threshold
    fall = detector.clean[reference] - detector.score(x, task.clean.y[reference])
    return (fall / excess).where(excess > 0, 2.0)


ATTACKS = [
    Attack(
        name="breaking",
        aim="break the reconstruction with the smallest change",
        order=5,
        all_groups=True,
        minimises=True,
        through="decoder",
        main_metrics=("distance",),
        gain=output.gain,
        smooth_gain=output.squared_change,
        schedule=lambda task: tuning.OUTPUT_SHARP if task.sharp else tuning.SMALLEST,
        find=output.find,
        goal=_broken_gain,
        progress=_share_broken,
    ),
    Attack(
        name="hiding",
        aim="make a real anomaly pass as normal with the smallest change",
        order=6,
        on_anomalies=True,
        all_groups=True,
        minimises=True,
        through="detector",
        control="conceal_noise",
        main_metrics=("distance",),
        gain=conceal.gain,
        goal=_hidden_gain,
        progress=_share_hidden,
    ),
]
