"""How alike two inputs are: MS-SSIM for images of any size, RMSE for other data."""

from functools import lru_cache

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d

SCALE_WEIGHTS = (0.0448, 0.2856, 0.3001, 0.2363, 0.1333)
WIDEST_WINDOW = 11
WINDOW_SIGMA = 1.5
#: SSIM's constants C1 and C2, for values in [0, 1].
_LUMINANCE_FLOOR, _CONTRAST_FLOOR = 0.01**2, 0.03**2


def msssim(a: Tensor, b: Tensor) -> Tensor:
    """Return the MS-SSIM of images (batch, channels, height, width) in [0, 1], shape (batch,).

    Above 160 pixels this is `pytorch_msssim.ms_ssim`. Below, each scale takes the widest odd
    window that fits, and scales under 2 pixels are dropped.
    """
    blurs, weights = _scales(a.shape[2], a.shape[3], a.device)
    with torch.autocast(a.device.type, enabled=False):
        # The moments of a + b and a − b give all that SSIM needs of a and b, in fewer passes.
        a, b = a.float(), b.float()
        pair = torch.cat([a + b, a - b]).flatten(0, 1)
        blurred: list[Tensor] = []
        for down, across in blurs:
            if blurred:
                pair = avg_pool2d(pair, 2, padding=[length % 2 for length in pair.shape[1:]])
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
    blurs = []
    for _ in SCALE_WEIGHTS:
        side = min(height, width)
        window = min(WIDEST_WINDOW, side - 1 + side % 2)
        blurs.append((_blur(height, window).to(device), _blur(width, window).T.to(device)))
        if side <= 2:
            break
        height, width = (height + 1) // 2, (width + 1) // 2
    weights = torch.tensor(SCALE_WEIGHTS[: len(blurs)], device=device)
    return blurs, weights * sum(SCALE_WEIGHTS) / weights.sum()


def _blur(length: int, window: int) -> Tensor:
    """Return the matrix whose rows are the Gaussian window at each place where it fits.

    A product with it beats a convolution of one channel on small images. On large ones, either is
    little beside the model.
    """
    centres = torch.arange(window // 2, length - window // 2)
    offsets = torch.arange(length) - centres[:, None]
    taps = (-0.5 * (offsets / WINDOW_SIGMA) ** 2).exp() * (offsets.abs() <= window // 2)
    return taps / taps.sum(dim=1, keepdim=True)


def squared_error(a: Tensor, b: Tensor, scale: Tensor) -> Tensor:
    """Return the mean squared difference in units of `scale`, shape (batch,)."""
    return ((a - b) / scale).square().flatten(1).mean(dim=1)
