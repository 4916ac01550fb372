"""The one search: projected ascent with a step size, a best point and a stop for each sample."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from vaeaudit.attacks.objective import Objective
from vaeaudit.attacks.threat import Memory, Region
from vaeaudit.passes import flat


@dataclass(frozen=True)
class Pace:
    """How a search moves and when it stops."""

    #: The first step, in radii.
    first_step: float = 1.0
    #: What the step is multiplied by after a move that lost.
    shrink: float = 0.6
    #: Steps after which the longest allowed step is a quarter of the first.
    cooling: float = 16
    #: A sample stops when its last third of steps added less than this share of its gain.
    tolerance: float = 0.002
    #: Of so many consecutive samples only the best counts, so the weaker ones stop early.
    rivals: int = 1
    #: After so many steps, and at each doubling of them, the weaker half of the rivals stops.
    first_heat: int = 4
    momentum: float = 0.5


#: What the step is multiplied by after a move that gained.
GROW = 1.1
_SHORTEST_WINDOW = 4
_SHORTEST_STEP = 1e-6
_TIE = 1e-5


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
    def at(delta: Tensor) -> "Found":
        """Return `delta` as a point that nothing is known of."""
        count = len(delta)
        return Found(
            delta=delta.clone(),
            gain=delta.new_full((count,), -torch.inf),
            steps=delta.new_zeros(count, dtype=torch.int64),
            sloped=delta.new_zeros(count, dtype=torch.bool),
            finite=delta.new_ones(count, dtype=torch.bool),
        )

    def __getitem__(self, rows: Tensor) -> "Found":
        return Found(**{name: values[rows] for name, values in vars(self).items()})

    def improve(self, rows: Tensor, further: "Found") -> None:
        """Replace `rows` by a search that went on from them."""
        self.delta[rows], self.gain[rows] = further.delta, further.gain
        self.steps[rows] += further.steps
        self.sloped[rows] |= further.sloped
        self.finite[rows] &= further.finite


def search(
    objective: Objective,
    region: Region,
    rows: Tensor,
    start: Tensor,
    *,
    steps: Tensor,
    pace: Pace,
    goal: Tensor | None = None,
) -> Found:
    """Climb `objective` from the allowed δ `start`, for at most `steps` steps a sample.

    `rows` are the samples' numbers for the objective. A sample also stops at its `goal`.
    """
    count = len(rows)
    found = Found.at(start)
    history: list[Tensor] = []
    best_gradient = torch.zeros_like(start)
    live = torch.arange(count, device=rows.device)
    delta = start
    memory: Memory = ()
    first_step = pace.first_step * region.radius
    size = start.new_full((count,), first_step)
    previous = found.gain.clone()
    while True:
        step = len(history)
        gain, gradient = objective.slopes(region.inputs(delta), rows[live])
        gradient = flat(gradient * region.space.scale)
        steepest = gradient.abs().amax(dim=1)
        sound = gain.isfinite() & steepest.isfinite()
        better = gain.isfinite() & (gain > found.gain[live])
        found.delta[live[better]] = delta[better]
        found.gain[live[better]] = gain[better]
        found.steps[live] = step
        found.sloped[live] |= steepest > 0
        found.finite[live] &= sound
        history.append(found.gain.clone())

        best = found.gain[live]
        size = size * torch.where(sound & (gain > previous), GROW, pace.shrink)
        size = size.clamp_max(first_step / (1 + step / pace.cooling) ** 2)
        # A budget may be far wider than the hill. A move that lost most of the gain is undone.
        overshot = ~sound | (best - gain > 0.5 * best.abs())
        if overshot.any():
            size = torch.where(overshot, size / 2, size)
            delta = torch.where(overshot[:, None], found.delta[live], delta)
            gradient = torch.where(overshot[:, None], best_gradient[live], gradient)
        best_gradient[live[better & sound]] = gradient[better & sound]

        going = step < steps[live]
        if pace.tolerance and step >= _SHORTEST_WINDOW:
            slack = pace.tolerance * best.abs()
            rising = best - history[-1 - max(_SHORTEST_WINDOW, step // 3)][live] > slack
            # While the step is too long to stay near the best point, no rise proves nothing.
            bouncing = (best - gain > 3 * slack) & (size > _SHORTEST_STEP * first_step)
            going &= rising | bouncing
        if goal is not None:
            going &= best < goal[live]
        if pace.rivals > 1:
            going &= _in_the_race(found.gain, pace.rivals, step // pace.first_heat)[live]
        previous = torch.where(overshot, best, gain)
        if not going.all():
            if not going.any():
                return found
            kept = going.nonzero()[:, 0]
            live, region, delta, gradient = live[kept], region[kept], delta[kept], gradient[kept]
            size, previous, overshot = size[kept], previous[kept], overshot[kept]
            memory = tuple(part[kept] for part in memory)

        moved, kept_memory = region.step(delta, gradient, size[:, None], memory, pace.momentum)
        if memory and overshot.any():
            moved[overshot], fresh = region[overshot].step(
                delta[overshot], gradient[overshot], size[overshot, None], (), pace.momentum
            )
            for part, reset in zip(kept_memory, fresh, strict=True):
                part[overshot] = reset
        delta, memory = moved, kept_memory


def strongest(gains: Tensor, rivals: int) -> Tensor:
    """Return the index in `gains` of the best of each run of `rivals`."""
    firsts = torch.arange(0, len(gains), rivals, device=gains.device)
    return firsts + _standings(gains, rivals)[:, 0]


def _standings(gains: Tensor, rivals: int) -> Tensor:
    """Return each run of `rivals` as numbers within it, the strongest first.

    Opposite starts tie on a symmetric model. The earlier one wins, and not the batch's rounding.
    """
    gains = gains.view(-1, rivals)
    handicap = 1 - _TIE * torch.arange(rivals, device=gains.device) * gains.sign()
    ranked = (gains * handicap).nan_to_num(-torch.inf)
    return ranked.argsort(dim=1, descending=True, stable=True)


def _in_the_race(gains: Tensor, rivals: int, laps: int) -> Tensor:
    heats = laps.bit_length()
    places = _standings(gains, rivals).argsort(dim=1)
    return places.flatten() < math.ceil(rivals / 2**heats)
