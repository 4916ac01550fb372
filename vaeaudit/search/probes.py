"""Small experiments on an attack's objective, from which the audit learns whether to trust it."""

from dataclasses import replace

import torch
from torch import Tensor

from vaeaudit.catalog import tuning
from vaeaudit.runtime.batching import flat
from vaeaudit.search.ascent import ascend
from vaeaudit.search.task import Task
from vaeaudit.search.threat import unit

_SLOPE_DIRECTIONS = 4


def bfloat16_is_harmless(task: Task, rows: Tensor) -> Tensor:
    """Say for each row whether bfloat16 gives nearly the gain and the gradient of float32."""
    region, exact = task.region(rows), task.objective()
    # One step from noise, the gain is of the size that the search deals with.
    slope = exact.slopes(region.inputs(task.noise(rows, "precision")), rows)[1]
    x = region.inputs(region.furthest(flat(slope * region.space.scale).nan_to_num(0, 0, 0)))
    gain, gradient = exact.slopes(x, rows)
    try:
        rough_gain, rough_gradient = task.objective(bfloat16=True).slopes(x, rows)
    except torch.OutOfMemoryError:
        raise
    except RuntimeError, TypeError:
        # Some layers have no bfloat16 kernel.
        return torch.zeros_like(rows, dtype=torch.bool)
    agreement = (unit(flat(gradient)) * unit(flat(rough_gradient))).sum(dim=1)
    return (agreement > tuning.BFLOAT16_COSINE) & (
        (rough_gain - gain).abs() <= tuning.BFLOAT16_ERROR * gain.abs()
    )


def without_gradients(task: Task, rows: Tensor, queries: int) -> tuple[Tensor, Tensor]:
    """Return the best δ and its gain from noise, the way to another input, and random steps."""
    region, objective = task.region(rows), task.objective()
    best = torch.zeros_like(region.low)
    best_gain = best.new_zeros(len(rows))

    def consider(delta: Tensor) -> None:
        gain = objective.values(region.inputs(delta), rows)
        better = gain > best_gain
        best[better], best_gain[better] = delta[better], gain[better]

    consider(task.noise(rows, "guess"))
    consider(region.project(region.offset(task.other(rows))))
    for query in range(queries):
        consider(region.project(best + tuning.RANDOM_STEP * task.noise(rows, query)))
    return best, best_gain


def slope_error(task: Task, rows: Tensor, delta: Tensor) -> Tensor:
    """Return the gradient's error against finite differences near `delta`; 1 is useless."""
    region, objective = task.region(rows), task.objective()
    errors = []
    # A model that rounds finely and passes the gradient straight through fails the short step.
    for step in (tuning.FINITE_DIFFERENCE, 30 * tuning.FINITE_DIFFERENCE):
        room = ((region.high - region.low) / 2).clamp_max(step)
        centre = delta.clamp(region.low + room, region.high - room)
        gradient = flat(objective.slopes(region.inputs(centre), rows)[1] * region.space.scale)
        claimed, seen = [], []
        for direction in range(_SLOPE_DIRECTIONS):
            move = room * task.random(rows, ("slope", direction)).sign()
            ahead, behind = (
                objective.values(region.inputs(centre + m), rows) for m in (move, -move)
            )
            claimed.append(2 * (gradient * move).sum(dim=1))
            seen.append(ahead - behind)
        told, true = torch.stack(claimed).double(), torch.stack(seen).double()
        size = torch.maximum(told.norm(dim=0), true.norm(dim=0)).clamp_min(1e-300)
        errors.append((told - true).norm(dim=0) / size)
        if (errors[-1] < 0.3).all():
            break
    return torch.stack(errors).amin(dim=0)


def succeeds_without_budget(task: Task, rows: Tensor, start: Tensor) -> Tensor:
    """Say for each row whether the search gets half the gain of swapping in another input, when
    the budget allows that swap."""
    region, objective = task.region(rows), task.objective()
    swap = region.offset(task.other(rows)).clamp(region.low, region.high)
    goal = 0.5 * objective.values(region.inputs(swap), rows)
    wide = replace(region, radius=region.radii.clamp_min(region.size(swap).max()))
    steps = torch.full_like(rows, tuning.UNBOUNDED_STEPS)
    schedule = replace(
        task.schedule, first_step=tuning.UNBOUNDED_STEP, annealing=0, tolerance=0, noisy=False
    )
    # Where the swap gains nothing, or is not finite, it proves nothing.
    goal = torch.where(goal > 0, goal, -torch.inf)
    return (
        ascend(objective, wide, rows, start, steps=steps, schedule=schedule, goal=goal).gain >= goal
    )
