"""Random numbers that depend on what they are for, and not on batch, device or order of work."""

import hashlib
from collections.abc import Iterable

import torch
from torch import Tensor


def generator_for(*purpose: object) -> torch.Generator:
    """Return a CPU generator seeded by `purpose`: a seed, then names and numbers."""
    digest = hashlib.sha256(repr(purpose).encode()).digest()
    return torch.Generator().manual_seed(int.from_bytes(digest[:7]))


def normal_rows(rows: Iterable[int], width: int, *purpose: object) -> Tensor:
    """Return standard normal values (rows, width). A row's values depend on its number alone."""
    return torch.stack([torch.randn(width, generator=generator_for(*purpose, r)) for r in rows])
