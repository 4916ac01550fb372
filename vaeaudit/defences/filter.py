"""A defence that acts on the input."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from vaeaudit.defences.draws import Draws


@dataclass(frozen=True)
class Filter:
    apply: Callable[[Tensor, Draws], Tensor]
    #: Its own gradient is right, is missing, or is there but may mislead.
    slope: Literal["exact", "none", "unknown"]
    random: bool = False

    def __call__(self, x: Tensor, draws: Draws, *, straight: bool) -> Tensor:
        """Return the real output. With `straight`, an unknown slope is replaced by 1 too."""
        own = self.slope == "exact" or (self.slope == "unknown" and not straight)
        # Its cuts are known, so nothing needs to watch them.
        with torch._C.DisableTorchFunction(), torch.autocast(x.device.type, enabled=False):
            filtered = self.apply(x if own else x.detach(), draws)
        return filtered if own or not x.requires_grad else filtered + (x - x.detach())
