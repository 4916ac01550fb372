"""Bring decoded inputs to the model's channels, size and units."""

import torch
from torch import Tensor
from torch.nn.functional import interpolate

from vaeaudit.data.source import NotedBatch
from vaeaudit.data.space import within
from vaeaudit.data.spec import InputSpec, UnitBounds
from vaeaudit.data.units.pixels import PIXEL_ROUNDING, RINGING
from vaeaudit.errors import InputError

# ITU-R BT.601, as in Pillow. Red has the rest.
_LUMA_GREEN, _LUMA_BLUE = 0.587, 0.114


class Preparation:
    """The steps between a decoded input and the model."""

    def __init__(self, spec: InputSpec, *, in_model_units: bool) -> None:
        self._spec = spec
        self._shape = spec.input_shape
        self._in_model_units = in_model_units
        self._low, self._high = spec.valid_range
        finite = bool((self._high - self._low).isfinite().all())
        self._stretch = spec.is_image and spec.needs_stretch and finite and not in_model_units

    def __call__(self, x: Tensor, names: list[str]) -> NotedBatch:
        """Return the batch `x`, whose inputs are called `names`, in the model's shape."""
        notes: list[str] = []
        if self._spec.is_image:
            if not self._in_model_units:
                x = within(x, torch.tensor(0.0), torch.tensor(1.0), names, None)
            x = _with_channels(x, self._shape[0], names[0], notes)
            if self._in_model_units and isinstance(bounds := self._spec.bounds, UnitBounds):
                x = bounds.from_model_units(x)
                notes.append("Brought from the model's units to [0, 1]")
        elif x.shape[1:] == self._spec.shape_in_data:
            x = x.reshape(len(x), *self._shape)
        if self._spec.prepare is not None:
            pairs = zip(x, names, strict=True)
            x = torch.cat([self._fit(self._own(*pair, notes), pair[1], notes) for pair in pairs])
        else:
            x = self._fit(x, names[0], notes)
        if self._spec.prepared_range:
            x = self._without_ringing(x, notes)
        if self._stretch:
            x = self._low + x * (self._high - self._low)
            limits = f"[{self._low.min():g}, {self._high.max():g}]"
            notes.append(f"Scaled from [0, 1] to the adapter's bounds {limits}")
        return x, notes

    def _without_ringing(self, x: Tensor, notes: list[str]) -> Tensor:
        """Clamp what a resampling filter overshot. Anything further out is left to be refused."""
        clamped = x.clamp(self._low, self._high)
        excess = ((x - clamped).abs() / (self._high - self._low)).max()
        if PIXEL_ROUNDING < excess <= RINGING:
            notes.append("Clamped where prepare() went past black or white")
        return clamped if excess <= RINGING else x

    def _own(self, x: Tensor, name: str, notes: list[str]) -> Tensor:
        """Return one input after the adapter's `prepare`, as a batch."""
        assert self._spec.prepare is not None
        try:
            with torch.no_grad():
                prepared = self._spec.prepare(x)
        except InputError as error:
            raise InputError(f"{name}: {error}") from error
        except Exception as error:
            raise self._spec.fault(
                f"prepare() failed on {name}, of shape {tuple(x.shape)}, with "
                f"{type(error).__name__}: {error}. Mend the data or the adapter."
            ) from error
        if not isinstance(prepared, Tensor):
            raise self._spec.fault(
                f"prepare() returned a {type(prepared).__name__}. Return a tensor."
            )
        prepared = prepared.detach().to("cpu", torch.float32)
        if prepared.shape != x.shape:
            notes.append("Cropped or resized by the adapter")
        elif not torch.equal(prepared, x):
            notes.append("Converted by the adapter")
        return prepared[None]

    def _fit(self, x: Tensor, name: str, notes: list[str]) -> Tensor:
        found = tuple(x.shape[1:])
        if found == self._shape:
            return x
        if self._spec.is_image and len(found) == 3 and found[0] == self._shape[0] and all(found):
            return _resized(x, *self._shape[1:], notes=notes)
        raise InputError(
            f"{name} has shape {found} once prepared, but the model takes {self._shape}. Check "
            "the data, and the adapter's input_shape and prepare()."
        )


def _with_channels(x: Tensor, wanted: int, name: str, notes: list[str]) -> Tensor:
    found = x.shape[1]
    if found == wanted:
        return x
    if found > 4 or wanted not in (1, 3):
        raise InputError(
            f"{name} has {found} channels, but the model takes {wanted}. Give an array of shape "
            f"(count, {wanted}, height, width)."
        )
    if found in (2, 4):
        x, alpha = x[:, :-1], x[:, -1:]
        x = (x * alpha).add_(1 - alpha)
        notes.append("Removed the alpha channel, on a white background")
    if x.shape[1] < wanted:
        notes.append("Converted from grey to colour")
        return x.expand(-1, wanted, -1, -1)
    if x.shape[1] > wanted:
        notes.append("Converted from colour to grey")
        red, green, blue = x.split(1, dim=1)
        # Written as differences, so that a grey picture stored in colour keeps its exact values.
        return red + _LUMA_GREEN * (green - red) + _LUMA_BLUE * (blue - red)
    return x


def _resized(x: Tensor, height: int, width: int, *, notes: list[str]) -> Tensor:
    """Keep the largest central part that has the right proportions, and scale it to size."""
    rows, columns = x.shape[2:]
    factor = min(rows / height, columns / width)
    kept = max(1, round(height * factor)), max(1, round(width * factor))
    top, left = (rows - kept[0]) // 2, (columns - kept[1]) // 2
    x = x[:, :, top : top + kept[0], left : left + kept[1]]
    verb = "Resized" if kept == (rows, columns) else "Resized and centre-cropped"
    notes.append(f"{verb} to {width}×{height}")
    return interpolate(x.contiguous(), (height, width), mode="bilinear", antialias=True)
