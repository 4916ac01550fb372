"""Hamiltonian Monte Carlo on the code, towards p(z) · p(x|z), from the encoder's mean: the defence
of Kuzina, Welling and Tomczak, arXiv:2203.09940."""

from collections.abc import Callable

import torch
from torch import Tensor

from vaeaudit.defences.draws import Draws

#: Leapfrog steps of one proposal, and their length in the encoder's standard deviations. Together
#: they go about a quarter of the way round a Gaussian, which forgets the start soonest.
LEAPFROGS, STEP = 5, 0.3

#: (z, x) -> log p(z) + log p(x|z), shape (batch,).
LogJoint = Callable[[Tensor, Tensor], Tensor]


def moved_code(
    log_joint: LogJoint,
    x: Tensor,
    mean: Tensor,
    std: Tensor,
    steps: int,
    draws: Draws,
    *,
    straight: bool,
) -> Tensor:
    """Return the chain's state after `steps` proposals, with a slope to `mean` or to `x`."""
    width, per_row = std.detach().float(), (len(x), *[1] * (mean.ndim - 1))

    @torch.enable_grad()
    def height_and_slope(z: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
        z = z.detach().requires_grad_()
        height = log_joint(z, x)
        slope = torch.autograd.grad(height.sum(), z, create_graph=x.requires_grad)[0]
        return height.detach(), slope * width

    def energy(height: Tensor, momentum: Tensor) -> Tensor:
        return 0.5 * momentum.flatten(1).square().sum(dim=1) - height

    with torch._C.DisableTorchFunction():
        z, fixed = mean.detach().float(), x.detach()
        height, slope = height_and_slope(z, fixed)
        # Where the encoder is too wide, as on an attacked input, shorter steps are accepted.
        step = z.new_full(per_row, STEP)
        for _ in range(steps):
            momentum = draws.normal(z)
            before, proposal, there, pull = energy(height, momentum), z, height, slope
            for _ in range(LEAPFROGS):
                momentum = momentum + 0.5 * step * pull
                proposal = proposal + step * width * momentum
                there, pull = height_and_slope(proposal, fixed)
                momentum = momentum + 0.5 * step * pull
            log_uniform = torch.special.log_ndtr(draws.normal(height[:, None]))[:, 0]
            accepted = log_uniform < before - energy(there, momentum)
            rows = accepted.view(per_row)
            z, slope = proposal.where(rows, z), pull.where(rows, slope)
            height, step = there.where(accepted, height), step.where(rows, step / 2)
        if straight or not x.requires_grad:
            return z + (mean - mean.detach())
        # A chain that has forgotten its start moves with the peak: by one Newton step.
        towards = width * height_and_slope(z, x)[1]
        return z + (towards - towards.detach())
