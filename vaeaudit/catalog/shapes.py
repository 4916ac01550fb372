"""What an input's shape says of its kind."""

from collections.abc import Sequence


def is_image(shape: Sequence[int]) -> bool:
    """Say whether inputs of `shape` are images. (C, 1, T) is a series laid out for Conv2d."""
    return len(shape) == 3 and min(shape[1:]) >= 2
