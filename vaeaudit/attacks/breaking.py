"""The smallest change that breaks each reference, and that hides each anomaly."""

from typing import TYPE_CHECKING

from vaeaudit.attacks import output
from vaeaudit.catalog import tuning
from vaeaudit.catalog.attack import Attack

if TYPE_CHECKING:
    from torch import Tensor

    from vaeaudit.search.task import Task


def _broken_gain(task: Task, rows: Tensor) -> float:
    limit = task.context.settings.broken_at
    assert limit is not None
    return 1 - limit if task.clean.of_images else limit**2


def _share_broken(task: Task, x: Tensor, rows: Tensor) -> Tensor:
    return output.gain(task, x, rows) / _broken_gain(task, rows)


def _height(task: Task, score: Tensor) -> Tensor:
    """Return about the root of a score, which is 0 at the threshold.

    Scores grow with the square of the distance from normal data. Most of the way down would
    otherwise seem all but finished, and the search would misjudge the rest.
    """
    threshold, depth = task.detector.real.info.threshold, tuning.NORMAL_DEPTH
    assert threshold is not None
    above_floor = (score - threshold) / task.detector.spread + depth
    return above_floor / (1 + above_floor.square()) ** 0.25 - depth / (1 + depth**2) ** 0.25


def _fall(task: Task, x: Tensor, rows: Tensor) -> Tensor:
    before = task.detector.clean[task.reference[rows]]
    return _height(task, before) - _height(task, task.anomaly_score(x, rows))


def _excess(task: Task, rows: Tensor) -> Tensor:
    return _height(task, task.detector.real.clean[task.reference[rows]])


def _hidden_gain(task: Task, rows: Tensor) -> Tensor:
    return _excess(task, rows).clamp_min(1e-3)


def _share_hidden(task: Task, x: Tensor, rows: Tensor) -> Tensor:
    score = task.detector.real.score(x, task.clean.y[task.reference[rows]])
    excess = _excess(task, rows)
    return (1 - _height(task, score) / excess).where(excess > 0, 2.0)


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
        gain=_fall,
        schedule=lambda task: tuning.SMALLEST,
        goal=_hidden_gain,
        progress=_share_hidden,
    ),
]
