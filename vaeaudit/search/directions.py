"""The paper's eq. 4: the directions in which a small change moves the code most."""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from vaeaudit.catalog.tuning import FINITE_DIFFERENCE
from vaeaudit.runtime.batching import flat
from vaeaudit.search.objective import Objective
from vaeaudit.search.threat import Region, unit


def leading_directions(
    outputs: Callable[[Tensor, Tensor], Tensor],
    region: Region,
    guesses: Tensor,
    objective: Objective,
    *,
    rounds: int,
) -> Tensor:
    """Return leading right singular vectors of the Jacobian J of `outputs` at each input.

    J is never formed: subspace iteration needs only J·v, a finite difference since not every
    layer has forward-mode derivatives, and Jᵀ·u, a gradient.

    Args:
        outputs: (inputs, their places in `region`) -> (batch, outputs).
        guesses: Random vectors, (inputs, vectors, values). The result has this shape.
        objective: Says how the model is run. Its gain is not used.
    """
    count, vectors, values = guesses.shape
    places = torch.arange(count, device=guesses.device)
    owners = places.repeat_interleave(vectors)
    around = region[owners]
    free = (around.low < around.high).view_as(guesses)
    with torch.no_grad():
        centre = objective.batches.map(lambda part: outputs(region.x[part], places[part]), count)

    # The gradient of ½‖f(x + hv) − f(x)‖² is h·JᵀJ·v, up to curvature.
    def moved(x: Tensor, rows: Tensor) -> Tensor:
        return 0.5 * (outputs(x, rows) - centre[rows]).square().sum(dim=1)

    basis = _orthonormal(guesses * free)
    for _ in range(rounds):
        x = around.inputs(FINITE_DIFFERENCE * values**0.5 * basis.flatten(0, 1))
        gradient = replace(objective, gain=moved).slopes(x, owners)[1] * region.space.scale
        images = flat(gradient).view_as(basis).nan_to_num(0, 0, 0) * free
        images = unit(images.flatten(1)).view_as(basis)
        # Within the subspace, turn to the vectors that JᵀJ stretches most, and put them first.
        projected = (basis @ images.mT).double()
        turn = torch.linalg.eigh(projected + projected.mT).eigenvectors.flip(-1).float()
        basis = _orthonormal(turn.mT @ images)
    # A singular vector has no sign of its own, and rounding must not choose it.
    return basis * torch.where((basis * guesses).sum(dim=2, keepdim=True) < 0, -1, 1)


def _orthonormal(vectors: Tensor) -> Tensor:
    return torch.linalg.qr(vectors.mT).Q.mT.contiguous()
