"""The adapter: images in [0, 1] to the unscaled code and back."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor
from torch.distributions import Normal
from torch.nn import functional

import vaeaudit
from vaeaudit_diffusers import calls
from vaeaudit_diffusers.network import build
from vaeaudit_diffusers.pixels import pixels_of
from vaeaudit_diffusers.sources import is_source, locate
from vaeaudit_diffusers.trial import find_form, require_side

#: Small enough for a CPU runner.
DEFAULT_SIZE = 64
MAX_SIZE = 2048
#: Stable Diffusion's VAE keeps about 35 kB a pixel for the backward pass. Above this many
#: pixels in a batch (5 GB), each block's activations are computed again instead.
MAX_STORED_PIXELS = 384**2


class DiffusersVAE(vaeaudit.Adapter):
    """Any of diffusers' autoencoders that takes an image: a Hub id, a folder or a file."""

    #: The variances are so small that a search for Ω spends its budget on narrowing one of them.
    distance = "mean"

    def __init__(
        self,
        path: str,
        size: int | None = None,
        revision: str | None = None,
        subfolder: str | None = None,
    ) -> None:
        super().__init__()
        if size is not None and not 1 <= size <= MAX_SIZE:
            raise vaeaudit.InputError(f"Cannot use {size} as --size: give at most {MAX_SIZE}.")
        source = locate(path, revision, subfolder)
        self.net = build(source)
        self.files = source.files
        self.form = form = find_form(self.net, source.name)
        self.pixels = pixels_of(self.net, form)
        self.size = self._checked(size)
        side = self.size - self.size % form.stride
        require_side(self.net, form, side)
        # Images are read without transparency, so a model of RGBA gets them opaque.
        self.adds_alpha = form.channels == 4 and form.frames > 0
        self.input_shape = (form.channels - self.adds_alpha, side, side)
        if calls.is_quantised(self.net):
            self.quantise = self._quantise
        self.notes = list(self._notes(has_config=bool(source.config)))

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

    def encode(self, x: Tensor) -> Normal | Tensor:
        self._limit_memory(len(x))
        if self.adds_alpha:
            x = torch.cat([x, torch.ones_like(x[:, :1])], dim=1)
        parts = self._in_parts(self.pixels.to_model(x.float()))
        codes = [calls.encode(self.net, part, self.form.frames) for part in parts]
        centre = torch.cat([calls.centre_of(code) for code in codes])
        if not self.form.gaussian:
            return centre
        return Normal(centre, torch.cat([code.scale for code in codes if isinstance(code, Normal)]))

    def decode(self, z: Tensor) -> Normal:
        self._limit_memory(len(z))
        parts = [self._decode(part) for part in self._in_parts(z.float())]
        image = self.pixels.from_model(torch.cat(parts).float())
        # Its perceptual and adversarial losses are no likelihood, so the squared error stands in.
        return Normal(image[:, : self.input_shape[0]], 0.5**0.5, validate_args=False)

    def sample(self, count: int, generator: torch.Generator) -> None:
        """Return None: with a weak KL term or none, draws from the prior decode to noise."""

    def _quantise(self, h: Tensor) -> tuple[Tensor, Tensor]:
        with torch.autocast(h.device.type, enabled=False):
            return calls.quantise(self.net, h.float())

    def _decode(self, z: Tensor) -> Tensor:
        with torch.random.fork_rng(enabled=self.form.noisy):
            if self.form.noisy:
                torch.manual_seed(0)
            return calls.decode(self.net, z, self.form.frames)

    def _in_parts(self, batch: Tensor) -> Sequence[Tensor]:
        # Alone, an image gets the same noise wherever it stands in its batch.
        return [batch] if self.form.batches and not self.form.noisy else batch.split(1)

    def _limit_memory(self, batch: int) -> None:
        large = batch * self.input_shape[-1] ** 2 > MAX_STORED_PIXELS
        calls.recompute(self.net, large and self.form.recomputes)

    def _checked(self, size: int | None) -> int:
        stride = self.form.stride
        if self.form.fixed:
            if size not in (None, stride):
                raise vaeaudit.InputError(f"This model only gives {stride} pixels. Drop --size.")
            return stride
        if size is not None and size < stride:
            raise vaeaudit.InputError(
                f"--size {size} is less than this model's stride. Give at least {stride}."
            )
        return size or max(DEFAULT_SIZE, 2 * stride)

    def _notes(self, *, has_config: bool) -> Iterator[str]:
        form, side = self.form, self.input_shape[-1]
        yield (
            f"The model is diffusers' {type(self.net).__name__}, and gets pixels "
            f"{self.pixels.description}{', with an opaque alpha channel' * self.adds_alpha}."
        )
        if form.gaussian:
            yield (
                "Latents are the unscaled posterior. Its variances are tiny, so Ω is huge even for "
                "noise: read the mean's shift."
            )
        if form.frames == 1:
            yield "Each image is a clip of one frame."
        elif form.frames:
            yield f"Each image is a still clip of {form.frames} frames, and the first is scored."
        if form.noisy:
            yield "The decoder draws noise. Every image gets the same fixed draw."
        if side != self.size:
            yield (
                f"{self.size} pixels is no multiple of the model's stride of {form.stride}: images "
                f"are resized to {self.size} and centre-cropped once to {side}×{side}."
            )
        if not has_config:
            yield "The file has no config: SiLU and 32 normalisation groups are assumed."


def _centre(image: Tensor, side: int) -> Tensor:
    top, left = ((length - side) // 2 for length in image.shape[-2:])
    return image[:, top : top + side, left : left + side]
