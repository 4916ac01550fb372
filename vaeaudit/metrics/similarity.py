"""How alike two inputs are: MS-SSIM for images of any size, RMSE for other data."""

import torch
from pytorch_msssim import ssim
from torch import Tensor
from torch.nn.functional import avg_pool2d

SCALE_WEIGHTS = (0.0448, 0.2856, 0.3001, 0.2363, 0.1333)
WIDEST_WINDOW = 11
# With this K1 the luminance term of SSIM is 1, which leaves contrast and structure.
_WITHOUT_LUMINANCE = (1e6, 0.03)
_WITH_LUMINANCE = (0.01, 0.03)


def msssim(a: Tensor, b: Tensor) -> Tensor:
    """Return the MS-SSIM of images (batch, channels, height, width) in [0, 1], shape (batch,).

    Above 160 pixels this is `pytorch_msssim.ms_ssim`. Below, each scale takes the widest odd
    window that fits, and scales under 2 pixels are dropped.
    """
    batch, channels, height, width = a.shape
    # The library averages over channels, and MS-SSIM must multiply the scales before that.
    a, b = (image.float().reshape(-1, 1, height, width) for image in (a, b))
    terms = []
    with torch.autocast(a.device.type, enabled=False):
        for scale in range(len(SCALE_WEIGHTS)):
            side = min(a.shape[2:])
            last = scale == len(SCALE_WEIGHTS) - 1 or side <= 2
            window = min(WIDEST_WINDOW, side - 1 + side % 2)
            constants = _WITH_LUMINANCE if last else _WITHOUT_LUMINANCE
            terms.append(ssim(a, b, 1.0, size_average=False, win_size=window, K=constants))
            if last:
                break
            padding = [length % 2 for length in a.shape[2:]]
            a, b = (avg_pool2d(image, 2, padding=padding) for image in (a, b))
    stacked = torch.stack(terms, dim=1)
    weights = stacked.new_tensor(SCALE_WEIGHTS[: len(terms)])
    weights *= sum(SCALE_WEIGHTS) / weights.sum()
    # A fractional power has no finite slope at 0, where a clipped term would sit.
    product = (stacked.clamp_min(1e-12) ** weights).prod(dim=1) * (stacked > 0).all(dim=1)
    return product.view(batch, channels).mean(dim=1)


def squared_error(a: Tensor, b: Tensor, scale: Tensor) -> Tensor:
    """Return the mean squared difference in units of `scale`, shape (batch,)."""
    return ((a - b) / scale).square().flatten(1).mean(dim=1)


def is_image(shape: tuple[int, ...]) -> bool:
    """Say whether inputs of `shape` have an MS-SSIM. A strip one pixel wide has none."""
    return len(shape) == 3 and min(shape[1:]) >= 2
