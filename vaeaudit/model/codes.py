"""What an encoder makes of a batch, and how far two such codes are apart."""

from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor

from vaeaudit.catalog.tuning import SHARP
from vaeaudit.runtime.batching import joined


@dataclass(frozen=True)
class Code:
    """A batch of diagonal Gaussians; both tensors are (batch, latents)."""

    mean: Tensor
    std: Tensor

    @staticmethod
    def joined(parts: "list[Code]") -> "Code":
        return replace(parts[0], **joined([vars(part) for part in parts]))

    def __getitem__(self, index: Any) -> Self:
        return replace(self, **{name: values[index] for name, values in vars(self).items()})

    def double(self) -> Self:
        return replace(self, **{name: values.double() for name, values in vars(self).items()})

    def where(self, rows: Tensor, other: Self) -> Self:
        """Return this code in the marked `rows`, and `other` in the rest."""
        mixed = {name: t.where(rows[:, None], vars(other)[name]) for name, t in vars(self).items()}
        return replace(self, **mixed)

    def terms(self, other: Self) -> Tensor:
        """Return ½ KL(p‖q) + ½ KL(q‖p) for each latent, shape (batch, latents)."""
        # The logarithms of the two directions cancel. As a sum of squares, what is left is exactly
        # 0 for equal codes and never negative.
        shift, spread = self.mean - other.mean, self.std / other.std - other.std / self.std
        return 0.25 * (spread.square() + (shift / self.std).square() + (shift / other.std).square())

    def distance(self, other: Self) -> Tensor:
        """Return the symmetric KL divergence, shape (batch,)."""
        return self.terms(other).sum(dim=1)

    def tempered_shift(self, other: Self, power: float) -> Tensor:
        """Return the squared shift of the mean, each latent's in units of σ to that power."""
        return ((self.mean - other.mean) / self.std**power).square().sum(dim=1)

    @property
    def is_sharp(self) -> bool:
        """Whether the posterior is all but a point, which makes SKL steep and slow to climb."""
        return bool(self.std.nanmedian() < SHARP)

    @property
    def is_sound(self) -> Tensor:
        """For each input, whether its code is finite and its σ above 0."""
        return torch.cat([self.mean, self.std.log()], dim=1).isfinite().all(dim=1)
