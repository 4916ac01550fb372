"""Push each step that noise leaves as it is towards its other outcome, whatever lies behind it."""

from dataclasses import dataclass

import torch
from torch import Tensor

from vaeaudit.catalog.tuning import StepSchedule
from vaeaudit.search.ascent import ascend
from vaeaudit.search.hidden.bridges import NARROW, Bridges
from vaeaudit.search.hidden.sites import Site, Step, Turn
from vaeaudit.search.hidden.stand_ins import least
from vaeaudit.search.objective import Objective
from vaeaudit.search.task import Task

#: A minimum has edges, along which only a step that is sure to shrink makes headway.
_PUSH = StepSchedule(1, annealing=20, momentum=0.5, tolerance=0.01)


@dataclass(frozen=True)
class Shut:
    """A step of which some outcome was the same on a clean and on a noisy input."""

    turn: Turn
    #: How many levers an input has there, and those to push. None: too many, so their mean.
    width: int
    columns: list[int] | None
    is_mask: bool

    @property
    def site(self) -> Site:
        return self.turn[0]


def shut_steps(steps: dict[Turn, Step]) -> list[Shut]:
    """Return those of the `steps` of a batch of one clean and one noisy input, narrowest first."""
    found = []
    for turn, step in steps.items():
        outcome, lever = _by_input(step.outcome, 2), _by_input(step.lever, 2)
        if outcome is None or lever is None:
            found.append(Shut(turn, 0, [], False))
            continue
        same, width = outcome[0] == outcome[1], lever.shape[1]
        own = lever.shape == outcome.shape and width <= NARROW
        if same.any() if own else same.all():
            columns = same.nonzero()[:, 0].tolist() if own else [*range(min(width, NARROW))]
            found.append(Shut(turn, width, columns if width <= NARROW else None, step.is_mask))
    return sorted(found, key=lambda shut: shut.width)


class Flips:
    """The pushes on one row's input."""

    def __init__(self, task: Task, bridges: Bridges, shut: list[Shut], row: Tensor) -> None:
        self._task, self._bridges, self._shut, self._row = task, bridges, shut, row
        self._x = task.region(row).x

    def deltas(self) -> Tensor:
        """Return the δ that each push ends at. The first ones push many levers at once."""
        task, row = self._task, self._row
        clean = self._levers(self._x).detach()[0]
        masks = [
            shut.is_mask and shut.columns is not None
            for shut in self._shut
            for _ in ([0] if shut.columns is None else shut.columns)
        ]
        # A mask has one other outcome. Anything else may have one on either side.
        pushes = [
            (column, sign)
            for column, is_mask in enumerate(masks)
            for sign in ([1 if clean[column] < 0.5 else -1] if is_mask else [1, -1])
        ][: 2 * task.pipeline.effort.units]
        if not pushes:
            return torch.zeros_like(task.region(row).low)
        columns, signs = torch.tensor(pushes, device=row.device).T
        edges = torch.where(torch.tensor(masks, device=row.device), 0.5, clean)[columns]
        kinds: dict[int, list[int]] = {}
        for at, (column, sign) in enumerate(pushes):
            kinds.setdefault(0 if masks[column] else sign, []).append(at)
        joined = [group for group in kinds.values() if len(group) > 1]

        def pushed(x: Tensor, which: Tensor) -> Tensor:
            each = signs * (self._levers(x)[:, columns] - edges)
            aims = torch.cat([*(least(each[:, group])[:, None] for group in joined), each], dim=1)
            return aims.gather(1, which[:, None])[:, 0]

        which = torch.arange(len(joined) + len(pushes), device=row.device)
        region = task.region(row.expand(len(which)))
        objective = Objective(pushed, task.batches, task.pipeline.winograd)
        steps = torch.full_like(which, _PUSH.annealing)
        start = torch.zeros_like(region.low)
        return ascend(objective, region, which, start, steps=steps, schedule=_PUSH).delta

    def unmoved(self) -> list[Site]:
        """Return the steps of which no push changes an outcome that noise left as it was."""
        deltas, clean = self.deltas(), self._steps(self._x)
        left = list(self._shut)
        for delta in deltas.unique(dim=0).split(1):
            now = self._steps(self._task.region(self._row).inputs(delta))
            left = [s for s in left if not _differ(s, clean.get(s.turn), now.get(s.turn))]
            if not left:
                break
        return sorted({shut.site for shut in left})

    def _steps(self, x: Tensor) -> dict[Turn, Step]:
        x = x if x.requires_grad else x.clone().requires_grad_()
        with self._task.pipeline.undefended(), torch.enable_grad(), self._bridges:
            self._task.objective().gain(x, self._row.expand(len(x)))
        return self._bridges.take_steps()

    def _levers(self, x: Tensor) -> Tensor:
        steps, parts = self._steps(x), [x.new_zeros(len(x), 0)]
        for shut in self._shut:
            lever = _by_input(steps[shut.turn].lever, len(x)) if shut.turn in steps else None
            if lever is None or lever.shape[1] != shut.width:
                # The model took another branch, or the step is not one of each input.
                lever = x.new_zeros(len(x), shut.width)
            wide = shut.columns is None
            parts.append(lever.mean(dim=1, keepdim=True) if wide else lever[:, shut.columns])
        return torch.cat(parts, dim=1).to(x.dtype)


def _by_input(values: Tensor | None, inputs: int) -> Tensor | None:
    if values is None or not values.numel() or values.numel() % inputs:
        return None
    return values.reshape(inputs, -1)


def _differ(shut: Shut, one: Step | None, other: Step | None) -> bool:
    if one is None or other is None or one.outcome.shape != other.outcome.shape:
        return one is not other
    changed = (one.outcome != other.outcome).flatten()
    own = shut.columns and len(changed) == shut.width
    return bool((changed[shut.columns] if own else changed).any())
