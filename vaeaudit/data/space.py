"""What an attacker may do to an input: its range, its units and its frozen features."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

from vaeaudit.adapter import Adapter
from vaeaudit.data.columns import require_column
from vaeaudit.data.inputs import Space
from vaeaudit.data.source import listed
from vaeaudit.errors import AdapterError, InputError
from vaeaudit.settings import DataSettings

#: How far outside its range a pixel may lie, as a share of it: a step of float16 near 1.
PIXEL_ROUNDING = 1e-3
#: The same for other data, as a share of the limit: a few steps of float32.
_FEATURE_ROUNDING = 1e-6


def takes_images(adapter: Adapter) -> bool:
    return len(adapter.input_shape) == 3


def valid_range(adapter: Adapter) -> tuple[Tensor, Tensor]:
    """Return the lowest and highest valid value, on the CPU, broadcastable to `input_shape`."""
    bounds = adapter.bounds
    if bounds is None:
        bounds = (0.0, 1.0) if takes_images(adapter) else (-math.inf, math.inf)
    if isinstance(bounds, Sequence | Tensor) and len(bounds) == 2:
        low, high = (_declared(adapter, "bounds", limit) for limit in bounds)
        if (low <= high).all():
            return low, high
    raise AdapterError(
        f"Adapter {type(adapter).__name__}: bounds must be (low, high), with low at most high."
    )


def declared_features(adapter: Adapter) -> list[str] | None:
    """Return the adapter's `feature_names`, if it has any."""
    names = getattr(adapter, "feature_names", None)
    if names is None or takes_images(adapter):
        return None
    if not len(names) == len(set(names)) == adapter.input_shape[0]:
        raise AdapterError(
            f"Adapter {type(adapter).__name__}: feature_names must hold "
            f"{adapter.input_shape[0]} different names, one for each feature."
        )
    return [str(name) for name in names]


def image_space(adapter: Adapter) -> Space:
    return Space(*valid_range(adapter), torch.tensor(1.0), torch.tensor(False), None)


def feature_range(
    adapter: Adapter, settings: DataSettings, features: list[str]
) -> tuple[Tensor, Tensor]:
    """Return the adapter's range, narrowed by the user's bounds."""
    limits = torch.tensor([[-math.inf, math.inf]]).repeat(len(features), 1)
    # A feature's own range takes the place of the one for all.
    for name, (least, most) in sorted(settings.bounds.items(), key=lambda item: item[0] != "*"):
        where = slice(None) if name == "*" else require_column(name, features, "--bounds")
        limits[where, 0] = -math.inf if least is None else least
        limits[where, 1] = math.inf if most is None else most
    low, high = valid_range(adapter)
    low = low.maximum(_along_features(adapter, limits[:, 0]))
    high = high.minimum(_along_features(adapter, limits[:, 1]))
    if len(empty := (low > high).nonzero()):
        raise InputError(
            f"--bounds leaves no valid value for {features[empty[0, 0]]!r}. Write low:high, "
            "within the adapter's own bounds."
        )
    return low, high


def feature_space(
    adapter: Adapter, settings: DataSettings, features: list[str], data: Iterable[Tensor]
) -> tuple[Space, list[str]]:
    """Return the space of inputs that are not images, and notes on it.

    `data` yields all the data in parts of shape (count, features, ...).
    """
    low, high = feature_range(adapter, settings, features)
    frozen = torch.zeros(len(features), dtype=torch.bool)
    frozen[[require_column(name, features, "--frozen") for name in settings.frozen]] = True
    deviation = _deviation(data)
    constant = deviation == 0
    notes = []
    if names := [features[index] for index in (constant & ~frozen).nonzero()[:, 0]]:
        notes.append(f"Froze the features that are constant in the data: {listed(names)}.")
    frozen = _along_features(adapter, frozen | constant)
    if adapter.scale is None:
        scale = _along_features(adapter, deviation)
        notes.append("Budgets are in standard deviations of the data.")
    else:
        scale = _declared(adapter, "scale", adapter.scale)
        notes.append("Budgets are in the units of the adapter's scaler.")
    usable = scale.isfinite() & (scale > 0)
    if len(faulty := (~usable & ~frozen).nonzero()):
        raise AdapterError(
            f"Adapter {type(adapter).__name__}: the scale of {features[faulty[0, 0]]!r} is not a "
            "positive number. Mend the scale, or add the feature to --frozen."
        )
    return Space(low, high, scale.where(usable, 1.0), frozen, features), notes


def within(
    values: Tensor, low: Tensor, high: Tensor, names: Sequence[str], features: list[str] | None
) -> Tensor:
    """Return `values` with rounding errors clamped away. Refuse anything further out of range.

    `names` has an entry for each input; `features` is None for images.
    """
    least, most = values.aminmax()
    if low.max() <= least and most <= high.min() and least.isfinite() and most.isfinite():
        return values
    if features is None:
        slack = PIXEL_ROUNDING * (high - low).nan_to_num(posinf=1.0)
    else:
        size = low.abs().nan_to_num(posinf=0.0) + high.abs().nan_to_num(posinf=0.0)
        slack = _FEATURE_ROUNDING * size
    valid = values.isfinite() & (values >= low - slack) & (values <= high + slack)
    if valid.all():
        return values.clamp(low, high)
    at = tuple(map(int, torch.unravel_index(valid.byte().argmin(), valid.shape)))
    place = names[at[0]] + (f", column {features[at[1]]!r}" if features else "")
    if not values[at].isfinite():
        raise InputError(f"{place} has a missing or infinite value. Fill it in, or drop the input.")
    found = values[:, at[1]] if features else values
    found = found[found.isfinite()]
    limits = ", ".join(f"{limit.expand_as(values)[at]:g}" for limit in (low, high))
    remedy = (
        "Mend the data, or widen --bounds or the adapter's bounds."
        if features
        else "Save the images as uint8, or scale them to that range, with no other normalisation."
    )
    raise InputError(
        f"{place} is outside the valid range [{limits}]: found values from {found.min():g} to "
        f"{found.max():g}. {remedy}"
    )


def _deviation(data: Iterable[Tensor]) -> Tensor:
    """Return each feature's standard deviation, exactly 0 for a constant."""
    count, origin = 0, None
    total = squares = torch.zeros((), dtype=torch.float64)
    for part in data:
        columns = part.transpose(0, 1).flatten(1).double()
        # Sums about the first value lose no digits to a large mean.
        origin = columns[:, :1].clone() if origin is None else origin
        columns = columns - origin
        count += columns.shape[1]
        total, squares = total + columns.sum(1), squares + columns.square().sum(1)
    return (squares / count - (total / count).square()).clamp_min(0).sqrt().float()


def _along_features(adapter: Adapter, values: Tensor) -> Tensor:
    return values.reshape(-1, *[1] * (len(adapter.input_shape) - 1))


def _declared(adapter: Adapter, member: str, declared: Any) -> Tensor:
    """Return a number, a value for each feature, or a full tensor, ready to broadcast."""
    shape = tuple(adapter.input_shape)
    try:
        values = torch.as_tensor(declared).detach().to("cpu", torch.float32)
        if values.shape == shape[:1]:
            values = _along_features(adapter, values)
        values.expand(shape)
    except (RuntimeError, TypeError, ValueError) as error:
        raise AdapterError(
            f"Adapter {type(adapter).__name__}: {member} does not fit inputs of shape {shape}. "
            f"Use a number, or a tensor of {shape[0]} values."
        ) from error
    return values
