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
    # The moments of a + b and a − b give all that SSIM needs of a and b, in fewer passes.
    pair = torch.stack([a.float() + b.float(), a.float() - b.float()]).flatten(1, 2)
    terms = []
    with torch.autocast(a.device.type, enabled=False):
        for scale in range(len(SCALE_WEIGHTS)):
            side = min(pair.shape[2:])
            window = min(WIDEST_WINDOW, side - 1 + side % 2)
            down, across = (_blur(length, window, a.device) for length in pair.shape[2:])
            mean, square = down @ (torch.stack([pair, pair.square()]) @ across.T)
            mean_squared = mean.square()
            similarity = _agreement(square - mean_squared, _CONTRAST_FLOOR)
            if scale == len(SCALE_WEIGHTS) - 1 or side <= 2:
                luminance = _agreement(mean_squared, _LUMINANCE_FLOOR)
                terms.append((luminance * similarity).mean(dim=(1, 2)))
                break
            terms.append(similarity.mean(dim=(1, 2)))
            pair = avg_pool2d(pair, 2, padding=[length % 2 for length in pair.shape[2:]])
    stacked = torch.stack(terms, dim=1)
    weights = stacked.new_tensor(SCALE_WEIGHTS[: len(terms)])
    weights *= sum(SCALE_WEIGHTS) / weights.sum()
    # A fractional power has no finite slope at 0, where a clipped term would sit.
    product = (stacked.clamp_min(1e-12) ** weights).prod(dim=1) * (stacked > 0).all(dim=1)
    return product.view(a.shape[:2]).mean(dim=1)


def _agreement(moments: Tensor, floor: float) -> Tensor:
    """Return (2ab + floor) / (a² + b² + floor), given (a + b)² and (a − b)²."""
    of_sum, of_difference = moments
    floored = of_sum + 2 * floor
    return (floored - of_difference) / (floored + of_difference)


@lru_cache(maxsize=32)
def _blur(length: int, window: int, device: torch.device) -> Tensor:
    """Return the matrix whose rows are the Gaussian window at each place where it fits.

    Up to 2,048 pixels, a product with it is faster than a convolution of one channel.
    """
    centres = torch.arange(window // 2, length - window // 2)
    offsets = torch.arange(length) - centres[:, None]
    taps = (-0.5 * (offsets / WINDOW_SIGMA) ** 2).exp() * (offsets.abs() <= window // 2)
    return (taps / taps.sum(dim=1, keepdim=True)).to(device)


def squared_error(a: Tensor, b: Tensor, scale: Tensor) -> Tensor:
    """Return the mean squared difference in units of `scale`, shape (batch,)."""
    return ((a - b) / scale).square().flatten(1).mean(dim=1)


def is_image(shape: tuple[int, ...]) -> bool:
    """Say whether inputs of `shape` have an MS-SSIM. A strip one pixel wide has none."""
    return len(shape) == 3 and min(shape[1:]) >= 2
