"""Find the values that an adapter's `prepare` gives to black and to white."""

import torch
from torch import Tensor

from vaeaudit.data.spec import InputSpec

#: How far past black and white a resampling filter may ring, as a share of the way between.
RINGING = 0.5
#: For a `prepare` that crops, and so fails on an image of the model's own size.
_LARGE = (512, 512)


def tried_prepare(spec: InputSpec, x: Tensor) -> Tensor | None:
    """Return what `prepare` makes of the made-up input `x`, or None if it does not take it."""
    try:
        with torch.no_grad():
            prepared = spec.prepare(x)
        return prepared.detach().to("cpu", torch.float32)
    except Exception:
        # If real inputs fail too, that error is shown.
        return None


def probed_range(spec: InputSpec) -> tuple[Tensor, Tensor] | None:
    """Return the range of prepared images, or None if black and white do not span it."""
    channels, *size = spec.input_shape
    for sides in (size, _LARGE):
        speckle = torch.rand(channels, *sides, generator=torch.Generator().manual_seed(0)).round()
        tried = (tried_prepare(spec, x) for x in (0 * speckle, 0 * speckle + 1, speckle))
        found = [x for x in tried if x is not None and x.ndim == 3 and x.numel()]
        if len(found) == 3 and {x.shape for x in found} == {(channels, *found[0].shape[1:])}:
            break
    else:
        return None
    black, white, mixed = found
    low, high = black.minimum(white), black.maximum(white)
    # Padding looks the same in every image, and another image may have it elsewhere.
    if low.shape != tuple(spec.input_shape) or (low == high).any():
        low, high = low.amin((1, 2), keepdim=True), high.amax((1, 2), keepdim=True)
    width = high - low
    spanned = (mixed - (low + high) / 2).abs() <= (0.5 + RINGING) * width
    return (low, high) if (spanned & (width > 0) & width.isfinite()).all() else None
