"""Find the values that an adapter's `prepare` gives to black and to white."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

#: How far outside its range a pixel may lie, as a share of it: a step of float16 near 1.
PIXEL_ROUNDING = 1e-3
#: How far past black and white a resampling filter may ring, as a share of the way between.
RINGING = 0.5
#: Black and white this near the bounds, as a share of the range, are at the bounds.
_AT_BOUNDS = 0.01
#: For a `prepare` that crops, and so fails on an image of the model's own size.
_LARGE = (512, 512)


def tried_prepare(prepare: Callable[[Tensor], Tensor], x: Tensor) -> Tensor | None:
    """Return what `prepare` makes of the made-up input `x`, or None if it does not take it."""
    try:
        with torch.no_grad():
            return prepare(x).detach().to("cpu", torch.float32)
    except Exception:
        # If real inputs fail too, that error is shown.
        return None


def prepared_range(
    prepare: Callable[[Tensor], Tensor], shape: Sequence[int], low: Tensor, high: Tensor, keep: bool
) -> tuple[Tensor, Tensor] | None:
    """Return the range of prepared images, if they span one. It may have to `keep` to bounds."""
    channels, *size = shape
    for sides in (size, _LARGE):
        speckle = torch.rand(channels, *sides, generator=torch.Generator().manual_seed(0)).round()
        tried = (tried_prepare(prepare, x) for x in (0 * speckle, 0 * speckle + 1, speckle))
        found = [x for x in tried if x is not None and x.ndim == 3 and x.numel()]
        if len(found) == 3 and {x.shape for x in found} == {(channels, *found[0].shape[1:])}:
            break
    else:
        return None
    black, white, mixed = found[0].minimum(found[1]), found[0].maximum(found[1]), found[2]
    # Padding looks the same in every image, and another image may have it elsewhere.
    if black.shape != shape or (black == white).any():
        black, white = black.amin((1, 2), keepdim=True), white.amax((1, 2), keepdim=True)
    width = white - black
    spanned = (mixed - (black + white) / 2).abs() <= (0.5 + RINGING) * width
    if not (spanned & (width > 0) & width.isfinite()).all():
        return None
    gaps = torch.stack([black - low, high - white]) / width
    if (gaps.abs() <= _AT_BOUNDS).all():
        return low, high
    if not keep:
        return black, white
    return (black.maximum(low), white.minimum(high)) if (gaps >= -_AT_BOUNDS).all() else None
