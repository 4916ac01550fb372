"""What a search climbs, evaluated in batches and in the chosen precision."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from vaeaudit.batching import Batches, Columns
from vaeaudit.hardware import half_precision
from vaeaudit.winograd import Winograd

#: (inputs, their row numbers in the attack) -> the attacker's gain on each; 0 without an attack.
Gain = Callable[[Tensor, Tensor], Tensor]


@dataclass(frozen=True)
class Objective:
    gain: Gain
    batches: Batches
    #: Speeds up gradients. Values without them are for comparing, and get torch's own kernels.
    winograd: Winograd
    #: Run the model in bfloat16.
    half: bool = False

    def values(self, x: Tensor, rows: Tensor) -> Tensor:
        with torch.no_grad(), half_precision(x.device, self.half):
            return self.batches.map(lambda part: self.gain(x[part], rows[part]), len(x))

    def slopes(self, x: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Return the gains and their gradients, which are 0 if none reaches the input."""

        def of_batch(part: slice) -> Columns:
            inputs = x[part].detach().requires_grad_()
            with torch.enable_grad():
                with half_precision(x.device, self.half):
                    gain = self.gain(inputs, rows[part])
                return {"gain": gain.detach(), "gradient": gradient_of(gain.sum(), inputs)}

        with self.winograd.in_use():
            both = self.batches.columns(of_batch, len(x))
        return both["gain"], both["gradient"]


def gradient_of(total: Tensor, x: Tensor) -> Tensor:
    """Return d total / dx, or zeros if the model cuts the graph."""
    if not total.requires_grad:
        return torch.zeros_like(x)
    return torch.autograd.grad(total, x, materialize_grads=True)[0]
