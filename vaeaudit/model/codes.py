"""What an encoder makes of a batch, and how far two such codes are apart."""

from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor

from vaeaudit.catalog.tuning import SHARP
from vaeaudit.runtime.batching import joined

#: Two inputs' codes say nothing if they are this near: in nats, and as a share of a point's length.
_SAME_GAUSSIAN, _SAME_POINT = 0.01, 1e-4


@dataclass(frozen=True)
class Code:
    """A batch of points, shape (batch, latents). Of a quantised model, before the quantiser."""

    mean: Tensor

    @staticmethod
    def joined(parts: list[Code]) -> Code:
        return replace(parts[0], **joined([vars(part) for part in parts]))

    def __getitem__(self, index: Any) -> Self:
        return replace(self, **{name: values[index] for name, values in vars(self).items()})

    def double(self) -> Self:
        return replace(self, **{name: values.double() for name, values in vars(self).items()})

    def where(self, rows: Tensor, other: Self) -> Self:
        """Return this code in the marked `rows`, and `other` in the rest."""
        mixed = {name: t.where(rows[:, None], vars(other)[name]) for name, t in vars(self).items()}
        return replace(self, **mixed)

    def squared_shift(self, other: Code) -> Tensor:
        return (self.mean - other.mean).square().sum(dim=1)

    def divergence(self, other: Any) -> Tensor | None:
        """Return each latent's share of Ω, shape (batch, latents). A point has none."""
        return None

    def distance(self, other: Any) -> Tensor:
        """Return the distance that suits this kind of code, shape (batch,)."""
        terms = self.divergence(other)
        return self.squared_shift(other) if terms is None else terms.sum(dim=1)

    def tempered_shift(self, other: Code, power: float) -> Tensor:
        """Return the squared shift of the mean, each latent's in units of σ to that power."""
        return self.squared_shift(other)

    def is_like(self, other: Self) -> bool:
        """Say whether the rows of the two are, on the whole, the same."""
        length = self.mean.square().sum(dim=1).nanmean()
        return bool(self.distance(other).nanmean() <= _SAME_POINT**2 * length)

    @property
    def is_sharp(self) -> bool:
        """Whether a posterior is all but a point, which makes SKL steep and slow to climb."""
        return False

    @property
    def is_sound(self) -> Tensor:
        """For each input, whether its code is finite, and any σ above 0."""
        return self.mean.isfinite().all(dim=1)


@dataclass(frozen=True)
class GaussianCode(Code):
    """A batch of diagonal Gaussians."""

    std: Tensor

    def divergence(self, other: GaussianCode) -> Tensor:
        # Of ½ KL(p‖q) + ½ KL(q‖p), the logarithms cancel. As a sum of squares, what is left is
        # exactly 0 for equal codes and never negative.
        shift, spread = self.mean - other.mean, self.std / other.std - other.std / self.std
        return 0.25 * (spread.square() + (shift / self.std).square() + (shift / other.std).square())

    def tempered_shift(self, other: Code, power: float) -> Tensor:
        return ((self.mean - other.mean) / self.std**power).square().sum(dim=1)

    def is_like(self, other: Self) -> bool:
        return bool(self.distance(other).nanmean() < _SAME_GAUSSIAN)

    @property
    def is_sharp(self) -> bool:
        return bool(self.std.nanmedian() < SHARP)

    @property
    def is_sound(self) -> Tensor:
        return torch.cat([self.mean, self.std.log()], dim=1).isfinite().all(dim=1)
