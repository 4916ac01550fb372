"""The values that an autoencoder takes for black and white. No config states them."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from vaeaudit_diffusers import calls
from vaeaudit_diffusers.trial import Form


@dataclass(frozen=True)
class Pixels:
    """The model takes (x - mean) / std, for x in [0, 1]."""

    description: str
    mean: tuple[float, ...]
    std: tuple[float, ...]

    def to_model(self, x: Tensor) -> Tensor:
        return (x - _by_channel(self.mean, x)) / _by_channel(self.std, x)

    def from_model(self, pixels: Tensor) -> Tensor:
        # Clamped as diffusers' pipelines do, so that scores are those of the image people see.
        return (pixels * _by_channel(self.std, pixels) + _by_channel(self.mean, pixels)).clamp(0, 1)


SIGNED = Pixels("in [-1, 1]", (0.5,), (0.5,))
UNIT = Pixels("in [0, 1]", (0.0,), (1.0,))
IMAGENET = Pixels("normalised as for ImageNet", (0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
# The classes whose source or pipeline departs from the [-1, 1] of diffusers' image processor.
# AutoencoderTiny does not: it maps that range to TAESD's [0, 1] itself.
_DEPARTURES = {
    "AutoencoderKLMiniMaxH3": IMAGENET,
    "AutoencoderKLMiniMaxH3Image": IMAGENET,
    "AutoencoderKLPImageOSS": IMAGENET,
    "AutoencoderRAE": UNIT,
    "Kandinsky6SRVAE": Pixels("as 8-bit values / 128 - 1", (128 / 255,), (128 / 255,)),
}


def pixels_of(net: Any, form: Form) -> Pixels:
    # aMUSEd's setting, and its pipelines do not normalise.
    if net.config.get("lookup_from_codebook"):
        return UNIT
    # VQModels are trained on either range.
    if hasattr(net, "quantize") and _prefers_unit(net, form):
        return UNIT
    classes = (kind.__name__ for kind in type(net).__mro__)
    return next((_DEPARTURES[name] for name in classes if name in _DEPARTURES), SIGNED)


@torch.no_grad()
def _prefers_unit(net: Any, form: Form) -> bool:
    """Say whether smooth images come back with under half the error from [0, 1] as from [-1, 1]."""
    coarse = torch.rand(2, form.channels, 4, 4, generator=torch.Generator().manual_seed(0))
    x = functional.interpolate(coarse, form.stride * max(64 // form.stride, 4), mode="bilinear")

    def error(pixels: Pixels) -> Tensor:
        h = calls.encode(net, pixels.to_model(x), form.frames)
        assert isinstance(h, Tensor)
        image = calls.decode(net, calls.quantise(net, h)[0], form.frames)
        return functional.mse_loss(pixels.from_model(image), x)

    return bool(2 * error(UNIT) < error(SIGNED))


def _by_channel(values: tuple[float, ...], like: Tensor) -> Tensor:
    return like.new_tensor(values)[:, None, None]
