"""Find out what an autoencoder takes and gives by running it, since configs do not agree."""

from dataclasses import dataclass
from itertools import product
from typing import Any

import torch
from torch import Tensor
from torch.distributions import Normal

import vaeaudit
from vaeaudit_diffusers import calls
from vaeaudit_diffusers.calls import centre_of

_SIDES = (32, 128)
# No time axis, one frame, and the shortest clips of the classes that cannot do with one.
_FRAMES = (0, 1, 4, 16, 22)
# What a network raises on an input of the wrong shape.
_MISFITS = (RuntimeError, ValueError, TypeError, LookupError, AssertionError, ArithmeticError)


@dataclass(frozen=True)
class Form:
    channels: int
    #: Length of the still clip that stands for an image, or 0 without a time axis.
    frames: int
    #: Image sides are multiples of this.
    stride: int
    #: Whether the stride is the only side: the model resizes every input.
    fixed: bool
    #: Whether the code has a spread of its own.
    gaussian: bool
    #: Whether the decoder draws noise.
    noisy: bool
    #: Whether a batch gives what its images give alone.
    batches: bool
    #: Whether it gives the same when it does not store its activations.
    recomputes: bool


@torch.no_grad()
def find_form(net: Any, name: str) -> Form:
    stated = net.config.get("in_channels")
    counts = dict.fromkeys([3, stated if stated in range(1, 1025) else 3, 1, 4])
    faults = []
    for side, channels, frames in product(_SIDES, counts, _FRAMES):
        try:
            with torch.random.fork_rng(devices=[]):
                return _tried(net, side, channels, frames)
        except _MISFITS as error:
            faults.append(str(error).partition("\n")[0][:200])
    raise vaeaudit.InputError(
        f"Cannot audit diffusers' {type(net).__name__} in {name}: it takes no image, alone or as "
        f"a still clip ({faults[0]}). Write an adapter: `vaeaudit adapter new NAME`."
    )


@torch.no_grad()
def require_side(net: Any, form: Form, side: int) -> None:
    """Refuse a side whose code is too small for the network's padding."""
    if side >= max(_SIDES[0], 4 * form.stride):
        return
    try:
        with torch.random.fork_rng(devices=[]):
            code = calls.encode(net, _noise(form.channels, side), form.frames)
            calls.decode(net, centre_of(code), form.frames)
    except _MISFITS as error:
        raise vaeaudit.InputError(
            f"This model cannot take images of {side} pixels. Give a larger --size, such as "
            f"{max(_SIDES[0], 4 * form.stride)}."
        ) from error


def _tried(net: Any, side: int, channels: int, frames: int) -> Form:
    code = calls.encode(net, _noise(channels, side), frames)
    z, before = centre_of(code), torch.get_rng_state()
    image = calls.decode(net, z, frames)
    noisy = not torch.equal(before, torch.get_rng_state())
    # A code of one position stays so for any image below the stride.
    fixed = not frames and z.shape[-1] > 1
    fixed = fixed and z.shape == centre_of(calls.encode(net, _noise(channels, 2 * side), 0)).shape
    stride = image.shape[-1] if fixed else image.shape[-1] // z.shape[-1]
    expected = stride if fixed else side
    if image.shape != (1, channels, expected, expected):
        raise ValueError(f"{side} pixels came back with the shape {tuple(image.shape)}")
    # KVAE's video class fills in σ = 1 for a spread that it has thrown away.
    gaussian = isinstance(code, Normal) and not bool((code.scale == 1).all())

    def same(x: Tensor) -> bool:
        try:
            again = centre_of(calls.encode(net, x, frames))
            pairs = [(again[-1:], z)]
            if not noisy:
                pairs.append((calls.decode(net, torch.cat([again[:-1], z]), frames)[-1:], image))
        except _MISFITS:
            return False
        return all(bool((a - b).norm() <= 1e-3 * b.norm()) for a, b in pairs)

    x = _noise(channels, side)
    # HunyuanVideo 1.5's attention mask fits no batch.
    batches = same(torch.cat([1 - x, x]))
    # Video classes keep frames between calls, so a block that runs again would differ.
    if recomputes := net._supports_gradient_checkpointing and not frames:
        net.enable_gradient_checkpointing()
        # AutoencoderTiny, for one, then forgets to rescale its input.
        with torch.enable_grad():
            recomputes = same(x)
        calls.recompute(net, False)
    return Form(channels, frames, stride, fixed, gaussian, noisy, batches, recomputes)


def _noise(channels: int, side: int) -> Tensor:
    return torch.rand(1, channels, side, side, generator=torch.Generator().manual_seed(0))
