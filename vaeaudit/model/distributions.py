"""Work with whatever distribution an adapter gives as its prior."""

import torch
from torch import Tensor
from torch.distributions import Distribution, Independent, Normal


def draw_from(prior: Distribution, noise: Tensor) -> Tensor:
    """Return draws with the shape of the standard normal `noise`, and fixed by it."""
    if gaussian := as_gaussian(prior):
        return gaussian.loc + gaussian.scale * noise
    with torch.random.fork_rng(devices=[noise.device] if noise.is_cuda else []):
        torch.manual_seed(int(noise.flatten()[0].abs() * 2**24))
        per_draw = prior.batch_shape.numel() * prior.event_shape.numel()
        return prior.sample((noise.numel() // per_draw,)).reshape(noise.shape).to(noise.device)


def as_gaussian(distribution: Distribution) -> Normal | None:
    """Return `distribution` as a diagonal Gaussian, or None if it is not one."""
    while isinstance(distribution, Independent):
        distribution = distribution.base_dist
    return distribution if isinstance(distribution, Normal) else None
