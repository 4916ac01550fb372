"""Distances between diagonal Gaussian codes."""

from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Code:
    """A batch of diagonal Gaussians; both tensors are (batch, latents)."""

    mean: Tensor
    std: Tensor

    def __getitem__(self, index: Tensor | slice | tuple[slice, slice]) -> "Code":
        return Code(self.mean[index], self.std[index])

    def double(self) -> "Code":
        return Code(self.mean.double(), self.std.double())

    @staticmethod
    def join(parts: "list[Code]") -> "Code":
        """Join batches."""
        return Code(torch.cat([p.mean for p in parts]), torch.cat([p.std for p in parts]))


def skl_terms(p: Code, q: Code) -> Tensor:
    """Return ½ KL(p‖q) + ½ KL(q‖p) for each latent, shape (batch, latents)."""
    # The logarithms of the two directions cancel. As a sum of squares, what is left is exactly
    # 0 for equal codes and never negative.
    shift = p.mean - q.mean
    spread = p.std / q.std - q.std / p.std
    return 0.25 * (spread.square() + (shift / p.std).square() + (shift / q.std).square())


def skl(p: Code, q: Code) -> Tensor:
    """Return the symmetric KL divergence summed over latents, shape (batch,)."""
    return skl_terms(p, q).sum(dim=1)
