"""The adapter: images in [0, 1] to the unscaled posterior and back, in float32."""

import torch
from torch import Tensor
from torch.distributions import Normal
from torch.nn import functional

import vaeaudit
from vaeaudit_diffusers.network import build
from vaeaudit_diffusers.sources import is_source, locate

#: Small enough for a CPU runner.
DEFAULT_SIZE = 64
MAX_SIZE = 2048
#: Stable Diffusion's VAE keeps about 35 kB a pixel for the backward pass. Above this many
#: pixels in a batch (5 GB), each block's activations are computed again instead.
MAX_STORED_PIXELS = 384**2


class DiffusersVAE(vaeaudit.Adapter):
    """diffusers' AutoencoderKL (Stable Diffusion, SDXL, Flux): a Hub id, a folder or a file."""

    def __init__(self, path: str, size: int = DEFAULT_SIZE) -> None:
        super().__init__()
        if not 1 <= size <= MAX_SIZE:
            raise vaeaudit.InputError(f"Cannot use {size} as --size: give at most {MAX_SIZE}.")
        source = locate(path)
        self.net = build(source)
        self.net.enable_gradient_checkpointing()
        self.stride = 2 ** (len(self.net.config.block_out_channels) - 1)
        if size < self.stride:
            raise vaeaudit.InputError(
                f"--size {size} is less than this model's stride. Give at least {self.stride}."
            )
        self.size = size
        side = size - size % self.stride
        self.input_shape = (self.net.config.in_channels, side, side)
        notes = [
            "Latents are the unscaled posterior, in float32. Its variances are tiny, so Ω is huge "
            "and heavy-tailed: read its median and the mean's shift beside it."
        ]
        if side != size:
            notes.append(
                f"{size} pixels is no multiple of the model's stride of {self.stride}: images "
                f"are resized to {size} and centre-cropped once to {side}×{side}."
            )
        if not source.config:
            notes.append("The file has no config: SiLU and 32 normalisation groups are assumed.")
        self.notes = notes

    @classmethod
    def recognises(cls, model: str) -> bool:
        return is_source(model)

    def prepare(self, x: Tensor) -> Tensor:
        side = self.input_shape[-1]
        if side == self.size or x.shape == self.input_shape:
            return x
        # The centre square first: resizing a long, thin image whole could take any memory.
        x = _centre(x, min(x.shape[-2:]))
        if x.shape[-1] != self.size:
            x = functional.interpolate(x[None], self.size, mode="bicubic", antialias=True)[0]
        return _centre(x, side).clamp(0, 1)

    def encode(self, x: Tensor) -> Normal:
        self.net.encoder.gradient_checkpointing = _pixels(x) > MAX_STORED_PIXELS
        # SDXL's activations overflow float16, and bfloat16's rounding alone dwarfs the variances.
        with torch.autocast(x.device.type, enabled=False):
            posterior = self.net.encode(2 * x.float() - 1).latent_dist
        return Normal(posterior.mean, posterior.std)

    def decode(self, z: Tensor) -> Normal:
        self.net.decoder.gradient_checkpointing = _pixels(z) * self.stride**2 > MAX_STORED_PIXELS
        with torch.autocast(z.device.type, enabled=False):
            image = self.net.decode(z.float()).sample
        # Clamped as diffusers' pipelines do, so that scores are those of the image people see.
        mean = ((image + 1) / 2).clamp(0, 1)
        # Its perceptual and adversarial losses are no likelihood, so the squared error stands in.
        return Normal(mean, 0.5**0.5, validate_args=False)

    def sample(self, count: int, generator: torch.Generator) -> None:
        """Return None: with so weak a KL term, draws from the prior decode to noise."""


def _pixels(batch: Tensor) -> int:
    return batch[:, 0].numel()


def _centre(image: Tensor, side: int) -> Tensor:
    top, left = ((length - side) // 2 for length in image.shape[-2:])
    return image[:, top : top + side, left : left + side]
