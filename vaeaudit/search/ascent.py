"""The one search: projected ascent with a step size, a best point and a stop for each sample."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from vaeaudit.catalog import tuning
from vaeaudit.catalog.tuning import StepSchedule
from vaeaudit.runtime.batching import flat
from vaeaudit.search.objective import Objective
from vaeaudit.search.threat import Memory, Region

#: (rows, region, δ, gain, gradient) -> the last four anew, after each gradient.
Resize = Callable[[Tensor, Region, Tensor, Tensor, Tensor], tuple[Region, Tensor, Tensor, Tensor]]


@dataclass
class Found:
    """The best point of each sample."""

    delta: Tensor
    gain: Tensor
    #: Gradients spent.
    steps: Tensor
    #: Some gradient was not 0.
    sloped: Tensor
    #: Every gain and gradient was finite.
    finite: Tensor

    @staticmethod
    def at(delta: Tensor) -> Found:
        """Return `delta` as a point that nothing is known of."""
        count = len(delta)
        return Found(
            delta=delta.clone(),
            gain=delta.new_full((count,), -torch.inf),
            steps=delta.new_zeros(count, dtype=torch.int64),
            sloped=delta.new_zeros(count, dtype=torch.bool),
            finite=delta.new_ones(count, dtype=torch.bool),
        )

    def __getitem__(self, rows: Tensor) -> Found:
        return Found(**{name: values[rows] for name, values in vars(self).items()})

    def after(self, steps: int) -> Found:
        return replace(self, steps=self.steps + steps)

    def strongest(self, rivals: int) -> Tensor:
        return strongest(self.gain, rivals)

    def improve(self, rows: Tensor | slice, further: Found) -> None:
        """Replace `rows` by a search that went on from them."""
        self.delta[rows], self.gain[rows] = further.delta, further.gain
        self.steps[rows] += further.steps
        self.sloped[rows] |= further.sloped
        self.finite[rows] &= further.finite


def ascend(
    objective: Objective,
    region: Region,
    rows: Tensor,
    start: Tensor,
    *,
    steps: Tensor,
    schedule: StepSchedule,
    goal: Tensor | None = None,
    resize: Resize | None = None,
) -> Found:
    """Climb `objective` from the allowed δ `start`, for at most `steps` steps a sample.

    `rows` are the samples' numbers for the objective. A sample also stops at its `goal`.
    """
    found = Found.at(start)
    # `top` and all but `history` are of the live rows alone. Masks would each wait for a GPU.
    top, live = Found.at(start), torch.arange(len(rows), device=rows.device)
    history: list[Tensor] = []
    delta, best_gradient, previous = start, torch.zeros_like(start), top.gain
    memory: Memory = ()
    size = start.new_full((len(rows),), schedule.first_step)
    while True:
        step = len(history)
        gain, gradient = objective.slopes(region.inputs(delta), rows)
        gradient = flat(gradient * region.space.scale)
        if resize:
            region, delta, gain, gradient = resize(rows, region, delta, gain, gradient)
        steepest = gradient.abs().amax(dim=1)
        sound = gain.isfinite() & steepest.isfinite()
        better = gain.isfinite() & ((gain > top.gain) | schedule.noisy)
        top.delta = delta.where(better[:, None], top.delta)
        top.gain = best = gain.to(top.gain.dtype).where(better, top.gain)
        top.sloped |= steepest > 0
        top.finite &= sound
        best_gradient = gradient.where((better & sound)[:, None], best_gradient)
        history.append((history[-1] if step else found.gain).index_copy(0, live, best))

        size = _next_size(schedule, size, sound & (gain > previous), step, steps)
        overshot = ~sound | (best - gain > tuning.OVERSHOT * best.abs())
        size, previous = torch.where(overshot, size / 2, size), best.where(overshot, gain)

        going = step < steps
        slack = schedule.tolerance * best.abs()
        if schedule.tolerance and schedule.promise and step:
            promised = (gradient * (region.furthest(gradient) - delta)).sum(dim=1)
            # A lower point may be level too, and says nothing of the best one.
            going &= (promised >= schedule.promise * slack) | (best - gain > slack) | overshot
        if schedule.tolerance and step >= schedule.annealing + tuning.SHORTEST_WINDOW:
            window = max(tuning.SHORTEST_WINDOW, (step - schedule.annealing) // 3)
            rising = best - history[-1 - window][live] > slack
            bouncing = (best - gain > tuning.BOUNCING * slack) & (size > tuning.SHORTEST_STEP)
            going &= rising | bouncing
        if goal is not None:
            going &= best < goal
        if schedule.rivals > 1:
            going &= _in_the_race(history[-1], schedule.rivals, step // schedule.first_heat)[live]

        goers, undone = torch.stack([going, going & overshot]).sum(dim=1).tolist()
        if goers < len(live):
            kept, done = (~going).argsort(stable=True).tensor_split([goers])
            found.improve(live[done], top[done].after(step))
            if not goers:
                return found
            top, region, memory = top[kept], region[kept], tuple(part[kept] for part in memory)
            live, rows, steps, size, previous, overshot, delta, gradient, best_gradient = (
                values[kept]
                for values in (
                    *(live, rows, steps, size, previous, overshot),
                    *(delta, gradient, best_gradient),
                )
            )
            goal = None if goal is None else goal[kept]
        if undone:
            delta = top.delta.where(overshot[:, None], delta)
            gradient = best_gradient.where(overshot[:, None], gradient)

        moved, kept_memory = region.step(delta, gradient, size[:, None], memory, schedule)
        if memory and undone:
            back = overshot.argsort(stable=True)[-undone:]
            moved[back], fresh = region[back].step(
                delta[back], gradient[back], size[back, None], (), schedule
            )
            for part, reset in zip(kept_memory, fresh, strict=True):
                part[back] = reset
        delta, memory = moved, kept_memory


def _next_size(
    schedule: StepSchedule, size: Tensor, gained: Tensor, step: int, steps: Tensor
) -> Tensor:
    """Return each sample's step after `size`, in radii. It may take `steps` in all."""
    if step < schedule.annealing:
        heat = (1 + torch.cos(math.pi * step / steps.clamp(1, schedule.annealing))) / 2
        return schedule.first_step * (tuning.ANNEALED + (1 - tuning.ANNEALED) * heat)
    adapted = size * torch.where(gained, tuning.GROW, schedule.shrink)
    return adapted.clamp_max(schedule.first_step / (1 + step / schedule.cooling) ** 2)


def strongest(gains: Tensor, rivals: int) -> Tensor:
    """Return the index in `gains` of the best of each run of `rivals`."""
    firsts = torch.arange(0, len(gains), rivals, device=gains.device)
    return firsts + _standings(gains, rivals)[:, 0]


def _standings(gains: Tensor, rivals: int) -> Tensor:
    """Return each run of `rivals` as numbers within it, the strongest first."""
    gains = gains.view(-1, rivals)
    handicap = 1 - tuning.TIE * torch.arange(rivals, device=gains.device) * gains.sign()
    ranked = (gains * handicap).nan_to_num(-torch.inf)
    return ranked.argsort(dim=1, descending=True, stable=True)


def _in_the_race(gains: Tensor, rivals: int, laps: int) -> Tensor:
    heats = laps.bit_length()
    places = _standings(gains, rivals).argsort(dim=1)
    return places.flatten() < math.ceil(rivals / 2**heats)
