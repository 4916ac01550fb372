"""A result's stored values as pictures."""

from collections.abc import Mapping

import numpy as np
from PIL import Image


def black_and_span(tensors: Mapping[str, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Return the value of black and the way to white: the valid range, or else the inputs'."""
    low, span = tensors["low"], tensors["high"] - tensors["low"]
    if not np.isfinite(span).all():
        low = tensors["clean"].min(initial=0)
        span = tensors["clean"].max(initial=1) - low
    return low, np.where(span > 0, span, 1)


def as_image(values: np.ndarray) -> Image.Image:
    """Take (channels, height, width) in [0, 1]. Other than three channels become grey."""
    values = values.transpose(1, 2, 0) if len(values) == 3 else values.mean(axis=0)
    return Image.fromarray((np.nan_to_num(values).clip(0, 1) * 255).round().astype(np.uint8))
