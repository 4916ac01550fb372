"""Noise for the latents that estimates a mean from fewer draws than independent noise does."""

import math

import torch
from torch import Tensor


def orthogonal_noise(samples: int, order: Tensor, generator: torch.Generator) -> Tensor:
    """Return mirrored pairs of draws, shape (samples, latents).

    Along `order`, each block of samples / 2 latents has orthogonal columns of unit mean square.
    So the mean over the draws is exact for odd terms, for squares, and for products within a block.
    """
    pairs = samples // 2
    blocks = torch.randn(-(len(order) // -pairs), pairs, pairs, generator=generator)
    q, r = torch.linalg.qr(blocks)
    # With these signs the rotation is uniform, and the same from every LAPACK.
    rotations = q * r.diagonal(dim1=1, dim2=2).sign()[:, None]
    noise = math.sqrt(pairs) * rotations.transpose(0, 1).flatten(1)[:, order.argsort()]
    return torch.stack([noise, -noise], dim=1).flatten(0, 1)


def narrowest_first(std: Tensor) -> Tensor:
    """Order the latents by the posteriors' `std`, shape (inputs, latents).

    The decoder hardly reads the wide ones, so it pays to have the narrow ones in the same blocks.
    """
    # In coarse steps, or rounding would order the many latents of nearly one width.
    return (4 * std.log2().mean(dim=0)).round().argsort(stable=True)
