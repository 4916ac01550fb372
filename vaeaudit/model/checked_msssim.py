"""MS-SSIM for users, whose images may be in any layout and units."""

import math
from typing import Any

import torch
from torch import Tensor

from vaeaudit.errors import InputError
from vaeaudit.model import similarity

#: A decoder may go this far past black and white. Images in other units go further.
_OVERSHOOT = 0.25
_MOST_CHANNELS = 4


def msssim(a: Any, b: Any, *, bounds: tuple[float, float] | None = None) -> Tensor:
    """Return the MS-SSIM of images (batch, channels, height, width), shape (batch,).

    The images are floats in [0, 1], unless `bounds` gives the values of black and white.
    """
    a, b = torch.as_tensor(a), torch.as_tensor(b)
    if a.ndim != 4 or a.shape != b.shape or not a.numel():
        raise InputError(
            f"The images have shapes {tuple(a.shape)} and {tuple(b.shape)}. Give two batches of "
            "one shape, (batch, channels, height, width)."
        )
    if a.shape[3] <= _MOST_CHANNELS < a.shape[1] or min(a.shape[2:]) < 2:
        raise InputError(
            f"The images have shape {tuple(a.shape)}, which is not (batch, channels, height, "
            "width). If the channels are last, give images.permute(0, 3, 1, 2)."
        )
    black, white = bounds or (0, 1)
    if not -math.inf < black < white < math.inf:
        raise InputError(f"Cannot use {bounds} as bounds. Give black and white, as (-1, 1).")
    least, most = min(a.min().item(), b.min().item()), max(a.max().item(), b.max().item())
    if bounds is None and (least < -_OVERSHOOT or most > 1 + _OVERSHOOT):
        raise InputError(
            f"The images run from {least:g} to {most:g}, and not from 0 to 1. Give the values of "
            "black and white, as bounds=(0, 255) or bounds=(-1, 1)."
        )
    return similarity.msssim(*((x.float() - black) / (white - black) for x in (a, b)))
