"""Threat models: the perturbations that an attacker may add to each input.

A perturbation δ is flat, (batch, values), and in the units of the budget: x_a = x + δ·scale.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import torch
from torch import Tensor

from vaeaudit.catalog import tuning
from vaeaudit.catalog.tuning import StepSchedule
from vaeaudit.data.inputs import Space
from vaeaudit.runtime.batching import flat

#: The paper's radius of 1 is for inputs of up to this many values.
PAPER_VALUES = 3 * 64 * 64
#: Tensors (batch, values) that one step leaves for the next.
Memory = tuple[Tensor, ...]
_TINY = torch.finfo(torch.float32).tiny
#: Each look at whether Newton's method has ended waits for a GPU. Further turns change nothing.
_TURNS_BETWEEN_LOOKS = 4


@dataclass(frozen=True)
class Region(ABC):
    """A ball around each input of a batch, cut by the valid range."""

    order: ClassVar[float]
    x: Tensor
    space: Space
    #: One for all, or one for each input, shape (batch, 1).
    radius: float | Tensor
    #: Limits of δ that keep x_a valid; both are 0 where a value is frozen.
    low: Tensor
    high: Tensor

    @classmethod
    def around(cls, x: Tensor, space: Space, radius: float | Tensor) -> Self:
        low, high = (
            flat(((limit - x) / space.scale).masked_fill(space.frozen, 0))
            for limit in (space.low, space.high)
        )
        return cls(x, space, radius, low.clamp_max(0), high.clamp_min(0))

    def __getitem__(self, rows: Tensor) -> Self:
        radius = self.radius[rows] if isinstance(self.radius, Tensor) else self.radius
        return replace(
            self, x=self.x[rows], radius=radius, low=self.low[rows], high=self.high[rows]
        )

    @property
    def radii(self) -> Tensor:
        return self.low.new_zeros(len(self.low), 1) + self.radius

    @staticmethod
    @abstractmethod
    def default_radius(values: int) -> float:
        """Return the usual budget for an input of so many values."""

    @classmethod
    def size(cls, delta: Tensor) -> Tensor:
        """Return the norm of each δ."""
        return torch.linalg.vector_norm(delta, cls.order, dim=1)

    @abstractmethod
    def project(self, delta: Tensor) -> Tensor:
        """Return the allowed δ nearest to `delta`."""

    @abstractmethod
    def furthest(self, direction: Tensor) -> Tensor:
        """Return the allowed δ that goes furthest along `direction`."""

    @abstractmethod
    def step(
        self, delta: Tensor, gradient: Tensor, size: Tensor, memory: Memory, schedule: StepSchedule
    ) -> tuple[Tensor, Memory]:
        """Move `delta` uphill by about `size` (batch, 1) radii, with momentum.

        `memory` is what the last call returned, and empty at first.
        """

    def inputs(self, delta: Tensor) -> Tensor:
        """Return x + δ for the search, where rounding does not matter."""
        return torch.addcmul(self.x, delta.view_as(self.x), self.space.scale)

    def offset(self, x: Tensor) -> Tensor:
        """Return the δ that leads to `x`, in its precision."""
        return flat((x - self.x) / self.space.scale)

    def adversarial(self, delta: Tensor) -> Tensor:
        """Return x + δ in float32, inside budget and range whatever `delta` is."""
        exact = delta.nan_to_num().double().clamp(self.low, self.high)
        shrink = (self.radius * (1 - 1e-12) / self.size(exact)[:, None].clamp_min(_TINY)).clamp_max(
            1
        )
        change = (exact * shrink).view_as(self.x) * self.space.scale
        x_a = (self.x + change).float().clamp(self.space.low, self.space.high)
        rounded_outward = (x_a.double() - self.x).abs() > change.abs()
        x_a = torch.where(rounded_outward, x_a.nextafter(self.x), x_a)
        return torch.where(change == 0, self.x, x_a)


class L2(Region):
    order = 2

    @staticmethod
    def default_radius(values: int) -> float:
        return max(1.0, math.sqrt(values / PAPER_VALUES))

    def project(self, delta: Tensor) -> Tensor:
        return self._stretched(delta, at_most=1.0)

    def furthest(self, direction: Tensor) -> Tensor:
        return self._stretched(unit(direction), at_most=1e30)

    def step(
        self, delta: Tensor, gradient: Tensor, size: Tensor, memory: Memory, schedule: StepSchedule
    ) -> tuple[Tensor, Memory]:
        # No part of the step is spent on values that the valid range holds back.
        free = torch.where(gradient > 0, self.high, self.low) != delta
        slope, normal = unit(gradient * free), _rescaled(delta * free, 1)
        on_surface = self.size(delta)[:, None] > tuning.ON_SURFACE * self.radius
        outward = (slope * normal).sum(dim=1, keepdim=True).clamp_min(0) * on_surface
        along = slope.addcmul_(normal, -outward)
        length = self.size(along)[:, None]
        # As in Adam, values whose slope has been steep take less of the step. Only the part along
        # the surface is weighted, since that is 0 at an optimum, which so stays where it is.
        steepness = (along / length.clamp_min(_TINY)).square_()
        if memory:
            steepness.add_(memory[1], alpha=tuning.L2_MEMORY)
        floor = tuning.STEEPNESS_FLOOR * steepness.mean(dim=1, keepdim=True) + _TINY
        along = _rescaled(along * (steepness + floor).rsqrt_(), length)
        direction = along.addcmul_(normal, (1 - schedule.sideways) * outward)
        # Momentum is the last move as projected, so it lies along the ball's surface.
        coasted = memory[0].lerp(delta, 1 + schedule.momentum) if memory else delta
        return self.project(coasted + _rescaled(direction, size * self.radius)), (delta, steepness)

    def _stretched(self, delta: Tensor, *, at_most: float) -> Tensor:
        """Return clamp(t·δ) for the largest t² ≤ `at_most` at which that is inside the ball."""
        # The squared norm is concave and piecewise linear in t², so Newton's method from below
        # stays inside the ball and ends on its surface.
        squares = delta.square()
        caps = torch.where(delta > 0, self.high, self.low).square_()
        budget = self.radius**2
        factor = (budget / squares.sum(dim=1, keepdim=True).clamp_min(_TINY)).clamp_max(at_most)
        for turn in range(1, 65):
            stretched = factor * squares
            slope = (squares * (stretched < caps)).sum(dim=1, keepdim=True)
            spare = budget - stretched.clamp_max_(caps).sum(dim=1, keepdim=True)
            growing = (spare > 1e-5 * budget) & (slope > 0) & (factor < at_most)
            if (delta.is_cpu or turn % _TURNS_BETWEEN_LOOKS == 0) and not growing.any():
                break
            factor = torch.where(growing, factor + spare / slope, factor).clamp_max(at_most)
        return (factor.sqrt() * delta).clamp_(self.low, self.high)


class Linf(Region):
    order = math.inf

    @staticmethod
    def default_radius(values: int) -> float:
        return 8 / 255

    def project(self, delta: Tensor) -> Tensor:
        return delta.clamp_min(-self.radius).clamp_max_(self.radius).clamp_(self.low, self.high)

    def furthest(self, direction: Tensor) -> Tensor:
        return self.project(self.radius * direction.sign())

    def step(
        self, delta: Tensor, gradient: Tensor, size: Tensor, memory: Memory, schedule: StepSchedule
    ) -> tuple[Tensor, Memory]:
        # As in Adam: a value whose slope keeps its sign goes the whole step, to its limit, and
        # one whose slope flips settles in between, which the sign alone would never let it do.
        slope = unit(gradient)
        mean, square = memory or (slope, slope.square())
        mean, square = (
            slope.lerp(mean, schedule.momentum),
            slope.square().lerp(square, tuning.LINF_MEMORY),
        )
        moved = torch.addcmul(delta, mean * square.clamp_min(_TINY).rsqrt(), 2 * self.radius * size)
        return self.project(moved), (mean, square)


NORMS: dict[str, type[Region]] = {"l2": L2, "linf": Linf}


def _rescaled(vectors: Tensor, length: Tensor | float) -> Tensor:
    return vectors * (length / L2.size(vectors)[:, None].clamp_min(1e-20))


def unit(vectors: Tensor) -> Tensor:
    """Scale each row to length 1, or leave it 0. Rows whose squares overflow are safe too."""
    vectors = vectors / vectors.abs().amax(dim=-1, keepdim=True).clamp_min(_TINY)
    return vectors / torch.linalg.vector_norm(vectors, dim=-1, keepdim=True).clamp_min(_TINY)
