"""How alike two inputs are: MS-SSIM for images of any size, RMSE for other data."""

import torch
from pytorch_msssim import ssim
from torch import Tensor
from torch.nn.functional import avg_pool2d

SCALE_WEIGHTS = (0.0448, 0.2856, 0.3001, 0.2363, 0.1333)
WIDEST_WINDOW = 11
#: SSIM's constants K1 and K2. With K1 this large the luminance term is 1, and `ssim` gives the
#: contrast and structure alone, which is all that the finer scales count.
_WHOLE, _NO_LUMINANCE = (0.01, 0.03), (1e5, 0.03)


def msssim(a: Tensor, b: Tensor) -> Tensor:
    """Return the MS-SSIM of images (batch, channels, height, width) in [0, 1], shape (batch,).

    Above 160 pixels this is `pytorch_msssim.ms_ssim`. Below, each scale takes the widest odd
    window that fits, and scales under 2 pixels are dropped.
    """
    windows, weights = scales(*a.shape[2:])
    pair, terms = torch.cat([a, b]).float().flatten(0, 1)[:, None], []
    for scale, window in enumerate(windows):
        pair = halved(pair) if scale else pair
        constants = _WHOLE if scale == len(windows) - 1 else _NO_LUMINANCE
        terms.append(ssim(*pair.chunk(2), 1.0, False, window, K=constants, nonnegative_ssim=True))
    product = (torch.stack(terms, dim=1) ** weights.to(a.device)).prod(dim=1)
    # Rounding can lift nearly equal images over 1.
    return product.view(a.shape[:2]).mean(dim=1).clamp_max(1)


def scales(height: int, width: int) -> tuple[list[int], Tensor]:
    """Return the window and the weight of each scale that images of this size have."""
    side, windows = min(height, width), []
    for _ in SCALE_WEIGHTS:
        windows.append(min(WIDEST_WINDOW, side - 1 + side % 2))
        if side <= 2:
            break
        side = (side + 1) // 2
    weights = torch.tensor(SCALE_WEIGHTS[: len(windows)])
    return windows, weights * sum(SCALE_WEIGHTS) / weights.sum()


def halved(images: Tensor) -> Tensor:
    return avg_pool2d(images, 2, padding=[length % 2 for length in images.shape[-2:]])


def squared_error(a: Tensor, b: Tensor, scale: Tensor | float) -> Tensor:
    """Return the mean squared difference in units of `scale`, shape (batch,)."""
    return ((a - b) / scale).square().flatten(1).mean(dim=1)
