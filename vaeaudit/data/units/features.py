"""The unit of a budget for each feature of a table or a series."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from vaeaudit.errors import InputError

#: The largest share of a unit that one step of float32 may take: an RMS error of under 1%.
COARSEST = 0.03


@dataclass(frozen=True)
class Moments:
    """Each feature's mean and standard deviation, which is exactly 0 for a constant."""

    mean: Tensor
    deviation: Tensor

    @classmethod
    def of(cls, data: Iterable[Tensor]) -> Self:
        """Measure parts of shape (count, features, ...)."""
        count, origin = 0, None
        total = squares = torch.zeros((), dtype=torch.float64)
        for part in data:
            columns = part.transpose(0, 1).flatten(1).double()
            # Sums about the first value lose no digits to a large mean.
            origin = columns[:, :1].clone() if origin is None else origin
            columns = columns - origin
            count += columns.shape[1]
            total, squares = total + columns.sum(1), squares + columns.square().sum(1)
        assert origin is not None
        mean = origin[:, 0] + total / count
        deviation = (squares / count - (total / count).square()).clamp_min(0).sqrt()
        # 0.1 + 0.2 and 0.3 are one value. A change in a whole number is never rounding.
        rounding = deviation < (1e-14 * mean.abs()).clamp_max(1e-6)
        return cls(mean.float(), deviation.masked_fill(rounding, 0).float())

    @property
    def step(self) -> Tensor:
        """The gap between neighbouring float32 values at the mean."""
        return torch.from_numpy(np.spacing(self.mean.abs().numpy()))


def constants_unit(normal: Moments, anomalies: Iterable[Tensor]) -> Tensor:
    """Return a unit for features without a spread: how far anomalies move them, or else 1."""
    total, count = torch.zeros_like(normal.mean), torch.zeros_like(normal.mean)
    for part in anomalies:
        change = (part.transpose(0, 1).flatten(1) - normal.mean[:, None]).abs()
        moved = change > normal.step[:, None]
        total, count = total + (change * moved).sum(1), count + moved.sum(1)
    return torch.where(count > 0, total / count, 1.0).maximum(2 * normal.step / COARSEST)


def gain_of_scale(scale: Tensor, stored: Moments, prepared: Moments) -> Tensor | None:
    """Return what `prepare` multiplies each feature by, if `scale` is in the stored units.

    A scaler's spread lies near that of the values it was fitted to, which tells the two apart.
    The gain is NaN for a constant feature.
    """
    if stored.deviation.shape != prepared.deviation.shape:
        return None
    before, after = ((scale / m.deviation).log().abs() for m in (stored, prepared))
    varies = (before + after).isfinite()
    if before[varies].sum() < after[varies].sum():
        return (prepared.deviation / stored.deviation).where(varies, torch.nan)
    return None


def require_resolved(values: Moments, unit: Tensor, features: list[str]) -> None:
    """Refuse a feature that float32 cannot follow in small parts of `unit`. 0 exempts it."""
    for at in ((values.step > COARSEST * unit) & (unit > 0)).nonzero()[:1, 0]:
        remedy = "" if values.deviation[at] else " If it cannot change, add it to --frozen."
        raise InputError(
            f"Column {features[at]!r} lies near {values.mean[at]:.6g}, where float32 moves in "
            f"steps of {values.step[at]:.3g}: too coarse for its scale of {unit[at]:.3g}, so the "
            "model would not see the values in the data. Subtract an offset from the column, and "
            f"the same from the mean in the model's scaler.{remedy}"
        )
