"""MS-SSIM as the search climbs it: the reported one to rounding, and four times as fast."""

from functools import lru_cache

import torch
from torch import Tensor

from vaeaudit.model.similarity import halved, scales

WINDOW_SIGMA = 1.5
#: SSIM's constants C1 and C2, for values in [0, 1].
_LUMINANCE_FLOOR, _CONTRAST_FLOOR = 0.01**2, 0.03**2


def fast_msssim(a: Tensor, b: Tensor) -> Tensor:
    blurs, weights = _scales(a.shape[2], a.shape[3], a.device)
    with torch.autocast(a.device.type, enabled=False):
        # The moments of a + b and a − b give all that SSIM needs of a and b, in fewer passes.
        a, b = a.float(), b.float()
        pair = torch.cat([a + b, a - b]).flatten(0, 1)
        blurred: list[Tensor] = []
        for down, across in blurs:
            if blurred:
                pair = halved(pair)
            images = torch.cat([pair, pair * pair])
            blurred.append(down.expand(len(images), -1, -1).bmm(images @ across).flatten(1))
        # Every scale at once from here: on small images, the time goes by the operation.
        mean, square = torch.cat(blurred, dim=1).chunk(2)
        mean_squared = mean * mean
        places = [moments.shape[1] for moments in blurred]
        *finer, last = _agreement(square - mean_squared, _CONTRAST_FLOOR).split(places, dim=1)
        last = last * _agreement(mean_squared[:, -places[-1] :], _LUMINANCE_FLOOR)
        terms = torch.stack([similarity.mean(dim=1) for similarity in (*finer, last)], dim=1)
        # A fractional power has no finite slope at 0, where a clipped term would sit.
        product = (terms.clamp_min(1e-12).log() @ weights).exp() * (terms > 0).all(dim=1)
    return product.view(a.shape[:2]).mean(dim=1)


def _agreement(moments: Tensor, floor: float) -> Tensor:
    """Return (2ab + floor) / (a² + b² + floor), given (a + b)² above (a − b)²."""
    of_sum, of_difference = moments.chunk(2)
    floored = of_sum + 2 * floor
    return (floored - of_difference) / (floored + of_difference)


@lru_cache(maxsize=4)
def _scales(
    height: int, width: int, device: torch.device
) -> tuple[list[tuple[Tensor, Tensor]], Tensor]:
    """Return for each scale the matrices that blur from the left and the right, and its weight."""
    windows, weights = scales(height, width)
    blurs = []
    for window in windows:
        blurs.append((_blur(height, window).to(device), _blur(width, window).T.to(device)))
        height, width = (height + 1) // 2, (width + 1) // 2
    return blurs, weights.to(device)


def _blur(length: int, window: int) -> Tensor:
    """Return the matrix whose rows are the Gaussian window at each place where it fits.

    A product with it beats a convolution of one channel on small images. On large ones, either is
    little beside the model.
    """
    centres = torch.arange(window // 2, length - window // 2)
    offsets = torch.arange(length) - centres[:, None]
    taps = (-0.5 * (offsets / WINDOW_SIGMA) ** 2).exp() * (offsets.abs() <= window // 2)
    return taps / taps.sum(dim=1, keepdim=True)
