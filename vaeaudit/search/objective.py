"""What a search climbs, evaluated in batches and in the chosen precision."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass

import torch
from torch import Tensor

from vaeaudit.runtime.batching import Batches, Columns
from vaeaudit.runtime.hardware import in_bfloat16
from vaeaudit.runtime.winograd import Winograd
from vaeaudit.search.hidden.bridges import Bridges

#: (inputs, their row numbers in the attack) -> the attacker's gain on each; 0 without an attack.
Gain = Callable[[Tensor, Tensor], Tensor]


@dataclass(frozen=True)
class Objective:
    gain: Gain
    batches: Batches
    #: Speeds up gradients. Values without them are for comparing, and get torch's own kernels.
    winograd: Winograd
    bfloat16: bool = False
    #: Lend the gradient a slope where the model has none.
    bridges: Bridges | None = None

    def values(self, x: Tensor, rows: Tensor) -> Tensor:
        with torch.no_grad(), in_bfloat16(x.device, self.bfloat16):
            return self.batches.map(lambda part: self.gain(x[part], rows[part]), len(x))

    def slopes(self, x: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Return the gains and their gradients, which are 0 if none reaches the input."""

        def of_batch(part: slice) -> Columns:
            def gain(inputs: Tensor) -> Tensor:
                with in_bfloat16(x.device, self.bfloat16), self.bridges or nullcontext():
                    return self.gain(inputs, rows[part])

            values, gradient = with_gradient(gain, x[part])
            return {"gain": values, "gradient": gradient}

        with self.winograd.in_use():
            both = self.batches.columns(of_batch, len(x))
        return both["gain"], both["gradient"]


@torch.enable_grad()
def with_gradient(function: Callable[[Tensor], Tensor], x: Tensor) -> tuple[Tensor, Tensor]:
    """Return `function(x)` and the gradient of its sum, which is 0 if the model cuts the graph."""
    x = x.detach().requires_grad_()
    values = function(x)
    if not values.requires_grad:
        return values, torch.zeros_like(x)
    try:
        return values.detach(), torch.autograd.grad(values.sum(), x, materialize_grads=True)[0]
    except RuntimeError as error:
        if "use_reentrant" not in str(error):
            raise
    # Only a whole backward pass goes through a reentrant checkpoint. It is not the first choice,
    # since it also fills in the gradients of any weights that the adapter does not own.
    function(x).sum().backward()
    return values.detach(), torch.zeros_like(x) if x.grad is None else x.grad
