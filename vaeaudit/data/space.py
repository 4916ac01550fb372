"""What an attacker may do to an input: its range, its units and its frozen features."""

import math
from collections.abc import Iterable, Sequence

import torch
from torch import Tensor

from vaeaudit.catalog.settings import DataSettings
from vaeaudit.data.inputs import Space
from vaeaudit.data.source import listed
from vaeaudit.data.spec import InputSpec
from vaeaudit.data.tables.columns import positions, require_column
from vaeaudit.data.units.features import Moments, constants_unit, gain_of_scale, require_resolved
from vaeaudit.data.units.pixels import PIXEL_ROUNDING, tried_prepare
from vaeaudit.errors import InputError

#: How far outside its range a feature may lie, as a share of the limit: a few steps of float32.
_FEATURE_ROUNDING = 1e-6


def valid_range(spec: InputSpec) -> tuple[Tensor, Tensor]:
    return spec.valid_range


def image_space(spec: InputSpec, *, in_model_units: bool = False) -> Space:
    """Return the space of images, whose unit is the way from black to white."""
    low, high = spec.valid_range
    width = high - low
    if not width.isfinite().all() and (in_model_units or spec.prepare is not None):
        cause = "the images are not in [0, 1]" if in_model_units else "prepare() does not show them"
        raise spec.fault(
            "a budget is a share of the way from black to white, but its bounds are infinite and "
            f"{cause}. Set bounds to the values of black and white."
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
    low, high = spec.valid_range
    low = low.maximum(_once_prepared(spec, spec.along_features(limits[:, 0])))
    high = high.minimum(_once_prepared(spec, spec.along_features(limits[:, 1])))
    if len(empty := (low > high).nonzero()):
        raise InputError(
            f"--bounds leaves no valid value for {features[empty[0, 0]]!r}. Write low:high, "
            "within the adapter's own bounds."
        )
    return low, high


def _once_prepared(spec: InputSpec, limit: Tensor) -> Tensor:
    """Return a limit on the user's data as one on the values that the model gets."""
    bounded = limit.isfinite()
    if (prepare := spec.prepare) is None or not bounded.any():
        return limit
    shape = spec.input_shape
    one, other = (tried_prepare(prepare, limit.where(bounded, x).expand(shape)) for x in (1.0, 2.0))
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
    own, stored = spec.prepare is not None, stored or data
    constant = data.deviation == 0
    if spec.scale is None:
        scale = spec.along_features(data.deviation)
        notes = ["Budgets are in standard deviations of the data."]
    else:
        scale = spec.broadcastable("scale", spec.scale)
        notes = ["Budgets are in the units of the adapter's scaler."]
        if own and (gain := gain_of_scale(_least(spec, scale), stored, data)) is not None:
            scale = scale * spec.along_features(gain)
    usable = scale.isfinite() & (scale > 0)
    unitless = (_least(spec, usable) == 0) & ~frozen
    if len(faulty := (unitless & ~constant).nonzero()):
        raise spec.fault(
            f"the scale of {features[faulty[0, 0]]!r} is not a "
            "positive number. Mend the scale, or add the feature to --frozen."
        )
    spare = constants_unit(data, anomalies if unitless.any() else ()).where(unitless, 1.0)
    scale = scale.where(usable, spec.along_features(spare))
    if names := [f"{features[at]} = {spare[at]:.3g}" for at in unitless.nonzero()[:, 0]]:
        notes.append(f"Features that are constant in the data have these units: {listed(names)}.")

    if own or spec.scale is None:
        names = features if len(stored.mean) == len(features) else positions(len(stored.mean))
        require_resolved(stored, stored.deviation, names)
    require_resolved(data, _least(spec, scale).masked_fill(frozen & constant, 0), features)
    low, high = feature_range(spec, settings, features)
    return Space(low, high, scale, spec.along_features(frozen), features), notes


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
    return values.expand(spec.input_shape).reshape(spec.input_shape[0], -1).amin(1)
