"""What every attack of one audit knows."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from vaeaudit.catalog.settings import Settings
from vaeaudit.data.inputs import Space
from vaeaudit.model.adapter import Adapter
from vaeaudit.model.codes import Code
from vaeaudit.runtime.batching import Batches
from vaeaudit.runtime.winograd import Winograd

#: A posterior is sharp under this median standard deviation, as in latent diffusion's VAEs.
SHARP = 0.02


@dataclass(frozen=True)
class KnownAlarm:
    """The detector as an attacker knows it: the same score, but never the judge's noise."""

    #: A cheap, differentiable estimate of the score.
    score: Callable[[Tensor], Tensor]
    #: That estimate for each clean input.
    clean: Tensor
    #: For each clean input, the estimate under which inputs near it are safely undetected.
    safe: Tensor
    #: Spread of normal inputs' scores.
    spread: float
    batches: Batches


@dataclass(frozen=True)
class AuditContext:
    """Everything is on the model's device."""

    adapter: Adapter
    #: With every default filled in.
    settings: Settings
    space: Space
    #: The clean inputs, and which of them have each role.
    inputs: Tensor
    references: Tensor
    targets: Tensor
    anomalies: Tensor
    #: Of the clean inputs, over all groups.
    codes: Code
    #: Latents in each group.
    latents: tuple[int, ...]
    #: Of the clean inputs, by the number of groups taken from the posterior.
    reconstructions: dict[int, Tensor]
    #: For gradients through the encoder, and through the whole model.
    encoder_batches: Batches
    model_batches: Batches
    winograd: Winograd
    alarm: KnownAlarm | None = None

    @property
    def normal(self) -> Tensor:
        """The references and targets."""
        return torch.cat([self.references, self.targets])

    def is_sharp(self, groups: int) -> bool:
        """Say whether the posterior is all but a point, which makes SKL steep and slow to climb."""
        return bool(self.top_codes(groups).std[self.references].nanmedian() < SHARP)

    def top_codes(self, groups: int) -> Code:
        return self.codes[:, : sum(self.latents[:groups])]

    def in_unit_range(self, images: Tensor) -> Tensor:
        """Map each value's black and white to 0 and 1, as MS-SSIM and 8-bit files have them."""
        low, high = self.space.low, self.space.high
        return (images - low) / self.space.scale if (high - low).isfinite().all() else images
