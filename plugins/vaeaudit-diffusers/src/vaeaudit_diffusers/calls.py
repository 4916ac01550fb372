"""One way to call encode() and decode(), over the few ways in which the classes differ."""

import inspect
from typing import Any

import torch
from torch import Tensor
from torch.distributions import Normal


def encode(net: Any, pixels: Tensor, frames: int) -> Normal | Tensor:
    """Return the code before any quantiser. `frames` is 0 for a class without a time axis."""
    if frames:
        pixels = pixels[:, :, None].repeat(1, 1, frames, 1, 1)
    if _is_fsq(net):
        # Its encode() has already rounded.
        return net._encode(pixels)
    if _tiles_only(net):
        code = _posterior(_by_frame(net.quant_conv, net.encoder(pixels)))
    else:
        code = net.encode(pixels)[0]
    if isinstance(code, Tensor):
        return code
    # Cosmos wraps a point in a distribution.
    return Normal(code.mean, code.std) if hasattr(code, "std") else code.mode()


def decode(net: Any, z: Tensor, frames: int) -> Tensor:
    """Return the pixels for a code, which is not quantised again."""
    options = {"force_not_quantize": True, "num_frames": 1}
    taken = inspect.signature(net.decode).parameters
    given: dict[str, Any] = {name: value for name, value in options.items() if name in taken}
    if net.config.get("timestep_conditioning"):
        # The default of LTX's pipelines.
        given["temb"] = z.new_zeros(len(z))
    if net.config.get("lookup_from_codebook"):
        # Its decode() takes tokens, which have no slope.
        return net.decoder(net.post_quant_conv(z), z if net.config.norm_type == "spatial" else None)
    if _tiles_only(net):
        return net.decoder(_by_frame(net.post_quant_conv, z))[:, :, 0]
    output = net.decode(z, **given)
    pixels = output if isinstance(output, Tensor) else output[0]
    return pixels[:, :, 0] if frames else pixels


def recompute(net: Any, wanted: bool) -> None:
    """Have blocks run again in the backward pass, in place of storing their activations."""
    for module in net.modules():
        if "gradient_checkpointing" in vars(module):
            module.gradient_checkpointing = wanted


def centre_of(code: Normal | Tensor) -> Tensor:
    return code.loc if isinstance(code, Normal) else code


def is_quantised(net: Any) -> bool:
    return hasattr(net, "quantize") or _is_fsq(net)


def quantise(net: Any, h: Tensor) -> tuple[Tensor, Tensor]:
    if _is_fsq(net):
        z, tokens = net.regularization(h)
    else:
        _, _, (_, _, tokens) = net.quantize(h)
        # The codebook's own rows: the quantiser's h + (z - h) is off by rounding.
        z = net.quantize.get_codebook_entry(tokens, h.movedim(1, -1).shape)
    return z, tokens.reshape(len(h), *h.shape[2:]).long()


def _is_fsq(net: Any) -> bool:
    return net.config.get("regularizer") == "fsq"


def _tiles_only(net: Any) -> bool:
    """Say whether its encode() needs many large frames and a batch of one. We run one tile."""
    return type(net).__name__ == "AutoencoderKLAllegro"


def _by_frame(layer: Any, clips: Tensor) -> Tensor:
    return torch.stack([layer(frame) for frame in clips.unbind(2)], dim=2)


def _posterior(moments: Tensor) -> Any:
    from diffusers.models.autoencoders.vae import DiagonalGaussianDistribution

    return DiagonalGaussianDistribution(moments)
