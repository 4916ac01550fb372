"""The one search: projected ascent with a step size, a best point and a stop for each sample."""

from dataclasses import dataclass

import torch
from torch import Tensor

from vaeaudit.attacks.objective import Objective
from vaeaudit.attacks.threat import Region
from vaeaudit.passes import flat


@dataclass(frozen=True)
class Pace:
    """How a search moves and when it stops."""

    #: The first step, in radii.
    first_step: float = 1.0
    momentum: float = 0.5
    #: What the step is multiplied by after it gained, and after it lost.
    grow: float = 0.95
    shrink: float = 0.6
    #: A sample stops when its last quarter of steps added less than this share of its gain.
    tolerance: float = 0.003
    #: Of so many consecutive samples only the best counts, and hopeless ones stop early.
    rivals: int = 1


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
        """Take in a further search of `rows`, which started no worse than they are."""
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
    live = torch.arange(count, device=rows.device)
    delta, velocity = start, torch.zeros_like(start)
    step_size = start.new_full((count,), pace.first_step * region.radius / pace.grow)
    previous = found.gain.clone()
    while True:
        gain, gradient = objective.slopes(region.inputs(delta), rows[live])
        gradient = flat(gradient * region.space.scale)
        steepest = gradient.abs().amax(dim=1)
        sound = gain.isfinite() & steepest.isfinite()
        better = gain.isfinite() & (gain > found.gain[live])
        found.delta[live[better]] = delta[better]
        found.gain[live[better]] = gain[better]
        found.steps[live] = len(history)
        found.sloped[live] |= steepest > 0
        found.finite[live] &= sound
        history.append(found.gain.clone())

        step_size = step_size * torch.where(sound & (gain > previous), pace.grow, pace.shrink)
        previous = gain
        if not sound.all():
            delta = torch.where(sound[:, None], delta, found.delta[live])
            gradient = torch.where(sound[:, None], gradient, 0)
        going = (found.steps < steps) & ~_settled(history, pace.tolerance)
        if goal is not None:
            going &= found.gain < goal
        going = going[live]
        if not going.all():
            if not going.any():
                return found
            kept = going.nonzero()[:, 0]
            live, region, delta, gradient = live[kept], region[kept], delta[kept], gradient[kept]
            velocity, step_size, previous = velocity[kept], step_size[kept], previous[kept]

        velocity = region.heading(gradient, delta).add_(velocity, alpha=pace.momentum)
        delta = region.project(torch.addcmul(delta, region.stride(velocity), step_size[:, None]))


def _settled(history: list[Tensor], tolerance: float) -> Tensor:
    window = max(4, len(history) // 4)
    if len(history) <= window or not tolerance:
        return torch.zeros_like(history[-1], dtype=torch.bool)
    return ~(history[-1] - history[-1 - window] > tolerance * history[-1].abs())
