"""How a search moves and when it stops."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

#: What the step is multiplied by after a move that gained.
_GROW = 1.1
#: The share of the first step at which annealing ends.
_ANNEALED = 0.04


@dataclass(frozen=True)
class StepSchedule:
    #: The first step, in radii.
    first_step: float = 1.0
    #: What the step is multiplied by after a move that lost.
    shrink: float = 0.6
    #: Steps after which the longest allowed step is a quarter of the first.
    cooling: float = 16
    #: For so many steps, the step falls along a cosine, whether it gains or loses. On a rough
    #: objective, one that shrinks at each loss ends in the first small hollow.
    annealing: int = 0
    momentum: float = 0.5
    #: The share of the gradient's outward part that an L2 step leaves out. With more, steps along
    #: the ball's surface are longer, which pays where the objective has many peaks.
    sideways: float = 0.0
    #: A sample stops when its last third of steps added less than this share of its gain.
    tolerance: float = 0.002
    #: It also stops when its gradient promises, over the whole budget, less than this share of
    #: the tolerance. That bounds what is left only on a concave objective, so the default is wary.
    promise: float = 0.25
    #: Of so many consecutive samples only the best counts, so the weaker ones stop early.
    rivals: int = 1
    #: After so many steps, and at each doubling of them, the weaker half of the rivals stops.
    first_heat: int = 4

    def next_size(self, size: Tensor, gained: Tensor, step: int, steps: Tensor) -> Tensor:
        """Return each sample's step after `size`, in radii. It may take `steps` in all."""
        adapted = size * torch.where(gained, _GROW, self.shrink)
        adapted = adapted.clamp_max(self.first_step / (1 + step / self.cooling) ** 2)
        if step >= self.annealing:
            return adapted
        heat = (1 + torch.cos(math.pi * step / steps.clamp(1, self.annealing))) / 2
        return self.first_step * (_ANNEALED + (1 - _ANNEALED) * heat)
