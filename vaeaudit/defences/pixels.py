"""The built-in filters. Each gets its number and the space of the inputs."""

import io
import math
from collections.abc import Callable

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

from vaeaudit.data.inputs import Space
from vaeaudit.defences.draws import Draws
from vaeaudit.defences.filter import Filter
from vaeaudit.errors import InputError


def jpeg(quality: float, space: Space) -> Filter:
    def compressed(images: Tensor) -> Tensor:
        if images.shape[1] not in (1, 3):
            raise InputError("--defence jpeg takes grey or RGB images. Choose another defence.")
        pixels = (255 * images).round().byte().permute(0, 2, 3, 1).squeeze(3).cpu().numpy()
        decoded = []
        for picture in pixels:
            file = io.BytesIO()
            Image.fromarray(picture).save(file, "JPEG", quality=int(quality))
            decoded.append(np.atleast_3d(np.asarray(Image.open(file, formats=["JPEG"]))))
        return torch.from_numpy(np.stack(decoded)).permute(0, 3, 1, 2).contiguous().to(images) / 255

    return Filter(_in_unit_range(compressed, space), "none")


def bits(count: float, space: Space) -> Filter:
    levels = 2 ** int(count) - 1
    return Filter(_in_unit_range(lambda x: (x * levels).round() / levels, space), "none")


def blur(sigma: float, space: Space) -> Filter:
    """A Gaussian that reaches 3σ, with the border repeated."""
    reach = math.ceil(3 * sigma)
    taps = (-0.5 * (torch.arange(-reach, reach + 1) / sigma) ** 2).softmax(dim=0)

    def blurred(images: Tensor, _: Draws) -> Tensor:
        planes = functional.pad(images.flatten(0, 1)[:, None], [reach] * 4, mode="replicate")
        row = taps.to(images).view(1, 1, 1, -1)
        return functional.conv2d(functional.conv2d(planes, row), row.mT).view(images.shape)

    return Filter(blurred, "exact")


def noise(sigma: float, space: Space) -> Filter:
    """Gaussian noise in the budget's units, kept inside the valid range."""

    def noisy(x: Tensor, draws: Draws) -> Tensor:
        return (x + sigma * space.scale * draws.normal(x)).clamp(space.low, space.high)

    return Filter(noisy, "exact", random=True)


def _in_unit_range(
    step: Callable[[Tensor], Tensor], space: Space
) -> Callable[[Tensor, Draws], Tensor]:
    black = space.low.nan_to_num(neginf=0)
    return lambda x, _: black + space.scale * step(((x - black) / space.scale).clamp(0, 1))
