"""Small experiments on an attack's objective, from which the audit learns whether to trust it."""

from dataclasses import replace

import torch
from torch import Tensor

from vaeaudit.model.pipeline import flat
from vaeaudit.search.ascent import search
from vaeaudit.search.directions import PROBE
from vaeaudit.search.task import Attack
from vaeaudit.search.threat import unit

_UNBOUNDED_STEPS = 40
_SLOPE_DIRECTIONS = 4


def half_is_harmless(attack: Attack, rows: Tensor) -> Tensor:
    """Say for each row whether bfloat16 gives nearly the gain and the gradient of float32."""
    region, exact = attack.region(rows), attack.objective()
    # One step from noise, the gain is of the size that the search deals with.
    slope = exact.slopes(region.inputs(attack.noise(rows, "precision")), rows)[1]
    x = region.inputs(region.furthest(flat(slope * region.space.scale).nan_to_num(0, 0, 0)))
    gain, gradient = exact.slopes(x, rows)
    try:
        rough_gain, rough_gradient = attack.objective(half=True).slopes(x, rows)
    except (RuntimeError, TypeError):
        # Some layers have no bfloat16 kernel.
        return torch.zeros_like(rows, dtype=torch.bool)
    agreement = (unit(flat(gradient)) * unit(flat(rough_gradient))).sum(dim=1)
    return (agreement > 0.95) & ((rough_gain - gain).abs() <= 0.05 * gain.abs())


def without_gradients(attack: Attack, rows: Tensor, queries: int) -> tuple[Tensor, Tensor]:
    """Return the best δ and its gain from noise, the way to another input, and random steps."""
    region, objective = attack.region(rows), attack.objective()
    best = torch.zeros_like(region.low)
    best_gain = best.new_zeros(len(rows))

    def consider(delta: Tensor) -> None:
        gain = objective.values(region.inputs(delta), rows)
        better = gain > best_gain
        best[better], best_gain[better] = delta[better], gain[better]

    consider(attack.noise(rows, "guess"))
    consider(region.project(region.offset(attack.other(rows))))
    for query in range(queries):
        consider(region.project(best + 0.5 * attack.noise(rows, query)))
    return best, best_gain


def slope_error(attack: Attack, rows: Tensor, delta: Tensor) -> Tensor:
    """Return the gradient's error against finite differences near `delta`; 1 is useless."""
    region, objective = attack.region(rows), attack.objective()
    errors = []
    # A model that rounds finely and passes the gradient straight through fails the short step.
    for step in (PROBE, 30 * PROBE):
        room = ((region.high - region.low) / 2).clamp_max(step)
        centre = delta.clamp(region.low + room, region.high - room)
        gradient = flat(objective.slopes(region.inputs(centre), rows)[1] * region.space.scale)
        claimed, seen = [], []
        for direction in range(_SLOPE_DIRECTIONS):
            move = room * attack.random(rows, ("slope", direction)).sign()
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


def succeeds_without_budget(attack: Attack, rows: Tensor, start: Tensor) -> Tensor:
    """Say for each row whether the search gets half the gain of swapping in another input, when
    the budget allows that swap."""
    region, objective = attack.region(rows), attack.objective()
    swap = region.offset(attack.other(rows)).clamp(region.low, region.high)
    goal = 0.5 * objective.values(region.inputs(swap), rows)
    wide = replace(region, radius=max(region.radius, float(region.size(swap).max())))
    steps = torch.full_like(rows, _UNBOUNDED_STEPS)
    pace = replace(attack.pace, first_step=0.5, annealing=0, tolerance=0)
    # Where the swap gains nothing, or is not finite, it proves nothing.
    goal = torch.where(goal > 0, goal, -torch.inf)
    return search(objective, wide, rows, start, steps=steps, pace=pace, goal=goal).gain >= goal
