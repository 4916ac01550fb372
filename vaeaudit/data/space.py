"""What an attacker may do to an input: its range, its units and its frozen features."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

from vaeaudit.catalog.settings import DataSettings
from vaeaudit.catalog.shapes import is_image
from vaeaudit.data.columns import positions, require_column
from vaeaudit.data.inputs import Space
from vaeaudit.data.pixels import probed_range, tried_prepare
from vaeaudit.data.source import listed
from vaeaudit.data.spec import InputSpec
from vaeaudit.data.units import Moments, constants_unit, gain_of_scale, require_resolved
from vaeaudit.errors import AdapterError, InputError

#: How far outside its range a pixel may lie, as a share of it: a step of float16 near 1.
PIXEL_ROUNDING = 1e-3
#: The same for other data, as a share of the limit: a few steps of float32.
_FEATURE_ROUNDING = 1e-6
#: Black and white this near the bounds, as a share of the range, are at the bounds.
_AT_BOUNDS = 0.01


def takes_images(spec: InputSpec) -> bool:
    return is_image(spec.input_shape)


def has_own_prepare(spec: InputSpec) -> bool:
    return spec.prepare is not None


def shape_in_data(spec: InputSpec) -> tuple[int, ...]:
    """Return `input_shape`, less the spare axis of a series that is laid out for Conv2d."""
    shape = tuple(spec.input_shape)
    return (shape[0], math.prod(shape[1:])) if len(shape) == 3 and not is_image(shape) else shape


def valid_range(spec: InputSpec) -> tuple[Tensor, Tensor]:
    """Return the lowest and highest valid value, on the CPU, broadcastable to `input_shape`."""
    return prepared_range(spec) or _declared_range(spec)


def prepared_range(spec: InputSpec) -> tuple[Tensor, Tensor] | None:
    """Return the range from black to white, if the adapter's `prepare` shows one in its bounds."""
    if not (takes_images(spec) and has_own_prepare(spec) and (seen := probed_range(spec))):
        return None
    (black, white), (low, high) = seen, _declared_range(spec)
    gaps = torch.stack([black - low, high - white]) / (white - black)
    if (gaps.abs() <= _AT_BOUNDS).all():
        return low, high
    if spec.bounds is None:
        return seen
    return (black.maximum(low), white.minimum(high)) if (gaps >= -_AT_BOUNDS).all() else None


def _declared_range(spec: InputSpec) -> tuple[Tensor, Tensor]:
    bounds = spec.bounds
    if bounds is None:
        bounds = (0.0, 1.0) if takes_images(spec) else (-math.inf, math.inf)
    if isinstance(bounds, Sequence | Tensor) and len(bounds) == 2:
        low, high = (_declared(spec, "bounds", limit) for limit in bounds)
        if (low <= high).all():
            return low, high
    raise AdapterError(f"Adapter {spec.name}: bounds must be (low, high), with low at most high.")


def declared_features(spec: InputSpec) -> list[str] | None:
    """Return the adapter's `feature_names`, if it has any."""
    names = getattr(spec, "feature_names", None)
    if names is None or takes_images(spec):
        return None
    if not len(names) == len(set(names)) == spec.input_shape[0]:
        raise AdapterError(
            f"Adapter {spec.name}: feature_names must hold "
            f"{spec.input_shape[0]} different names, one for each feature."
        )
    return [str(name) for name in names]


def image_space(spec: InputSpec, *, in_model_units: bool = False) -> Space:
    """Return the space of images, whose unit is the way from black to white."""
    low, high = valid_range(spec)
    width = high - low
    if not width.isfinite().all() and (in_model_units or has_own_prepare(spec)):
        cause = "the images are not in [0, 1]" if in_model_units else "prepare() does not show them"
        raise AdapterError(
            f"Adapter {spec.name}: a budget is a share of the way from black to "
            f"white, but its bounds are infinite and {cause}. Set bounds to the values of black "
            "and white."
        )
    # A model without limits gets its images in [0, 1].
    scale = width.where(width.isfinite().all() & (width > 0), 1.0)
    return Space(low, high, scale, torch.tensor(False), None)


def feature_range(
    spec: InputSpec, settings: DataSettings, features: list[str]
) -> tuple[Tensor, Tensor]:
    """Return the adapter's range, narrowed by the user's bounds."""
    limits = torch.tensor([[-math.inf, math.inf]]).repeat(len(features), 1)
    # A feature's own range takes the place of the one for all.
    for name, (least, most) in sorted(settings.bounds.items(), key=lambda item: item[0] != "*"):
        where = slice(None) if name == "*" else require_column(name, features, "--bounds")
        limits[where, 0] = -math.inf if least is None else least
        limits[where, 1] = math.inf if most is None else most
    low, high = valid_range(spec)
    low = low.maximum(_once_prepared(spec, _along_features(spec, limits[:, 0])))
    high = high.minimum(_once_prepared(spec, _along_features(spec, limits[:, 1])))
    if len(empty := (low > high).nonzero()):
        raise InputError(
            f"--bounds leaves no valid value for {features[empty[0, 0]]!r}. Write low:high, "
            "within the adapter's own bounds."
        )
    return low, high


def _once_prepared(spec: InputSpec, limit: Tensor) -> Tensor:
    """Return a limit on the user's data as one on the values that the model gets."""
    bounded = limit.isfinite()
    if not (has_own_prepare(spec) and bounded.any()):
        return limit
    shape = tuple(spec.input_shape)
    one, other = (tried_prepare(spec, limit.where(bounded, x).expand(shape)) for x in (1.0, 2.0))
    # A `prepare` that makes other features has no limits but on those.
    if one is None or other is None or one.shape != shape:
        return limit
    if ((one != other) & bounded).any():
        raise InputError(
            "--bounds is in the data's units, but the adapter's prepare() turns a limit into no "
            "single value. Drop it, and set the adapter's bounds, which hold after prepare()."
        )
    return one.where(bounded, limit)


def feature_space(
    spec: InputSpec,
    settings: DataSettings,
    features: list[str],
    data: Moments,
    stored: Moments | None = None,
    anomalies: Iterable[Tensor] = (),
) -> tuple[Space, list[str]]:
    """Return the space of inputs that are not images, and notes on it.

    `data` describes the normal inputs as the model gets them, and `stored` as the user has them.
    """
    frozen = torch.zeros(len(features), dtype=torch.bool)
    frozen[[require_column(name, features, "--frozen") for name in settings.frozen]] = True
    own, stored = has_own_prepare(spec), stored or data
    constant = data.deviation == 0
    if spec.scale is None:
        scale = _along_features(spec, data.deviation)
        notes = ["Budgets are in standard deviations of the data."]
    else:
        scale = _declared(spec, "scale", spec.scale)
        notes = ["Budgets are in the units of the adapter's scaler."]
        if own and (gain := gain_of_scale(_least(spec, scale), stored, data)) is not None:
            scale = scale * _along_features(spec, gain)
    usable = scale.isfinite() & (scale > 0)
    unitless = (_least(spec, usable) == 0) & ~frozen
    if len(faulty := (unitless & ~constant).nonzero()):
        raise AdapterError(
            f"Adapter {spec.name}: the scale of {features[faulty[0, 0]]!r} is not a "
            "positive number. Mend the scale, or add the feature to --frozen."
        )
    spare = constants_unit(data, anomalies if unitless.any() else ()).where(unitless, 1.0)
    scale = scale.where(usable, _along_features(spec, spare))
    if names := [f"{features[at]} = {spare[at]:.3g}" for at in unitless.nonzero()[:, 0]]:
        notes.append(f"Features that are constant in the data have these units: {listed(names)}.")

    if own or spec.scale is None:
        same = len(stored.mean) == len(features)
        require_resolved(
            stored, stored.deviation, features if same else positions(len(stored.mean))
        )
    require_resolved(data, _least(spec, scale).masked_fill(frozen & constant, 0), features)
    low, high = feature_range(spec, settings, features)
    return Space(low, high, scale, _along_features(spec, frozen), features), notes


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
        else "Save the images as uint8 or scale them to that range, or mend the adapter's bounds."
    )
    raise InputError(
        f"{place} is outside the valid range [{limits}]: found values from {found.min():g} to "
        f"{found.max():g}. {remedy}"
    )


def _least(spec: InputSpec, values: Tensor) -> Tensor:
    """Return each feature's smallest entry of `values`, which broadcast to the input's shape."""
    return values.expand(tuple(spec.input_shape)).reshape(spec.input_shape[0], -1).amin(1)


def _along_features(spec: InputSpec, values: Tensor) -> Tensor:
    return values.reshape(-1, *[1] * (len(spec.input_shape) - 1))


def _declared(spec: InputSpec, member: str, declared: Any) -> Tensor:
    """Return a number, a value for each feature, or a full tensor, ready to broadcast."""
    shape = tuple(spec.input_shape)
    try:
        values = torch.as_tensor(declared).detach().to("cpu", torch.float32)
        if values.shape == shape[:1]:
            values = _along_features(spec, values)
        values.expand(shape)
    except (RuntimeError, TypeError, ValueError) as error:
        raise AdapterError(
            f"Adapter {spec.name}: {member} does not fit inputs of shape {shape}. "
            f"Use a number, or a tensor of {shape[0]} values."
        ) from error
    return values
