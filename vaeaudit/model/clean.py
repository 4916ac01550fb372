"""The model on inputs that nobody attacked, against which every attack is measured."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import torch
from torch import Tensor

from vaeaudit.catalog.shapes import is_image
from vaeaudit.data.inputs import Inputs, Space
from vaeaudit.model.codes import Code
from vaeaudit.model.pipeline import Pipeline
from vaeaudit.runtime.batching import Columns


@dataclass(frozen=True)
class CleanPass:
    """Everything is on the model's device."""

    pipeline: Pipeline
    space: Space
    inputs: Tensor
    #: Their conditions, which are empty unless the model takes any.
    y: Tensor
    #: Which of them have each role.
    references: Tensor
    targets: Tensor
    anomalies: Tensor
    #: Over all groups.
    codes: Code
    #: By the number of groups taken from the posterior.
    reconstructions: dict[int, Tensor]
    #: Of a quantised model.
    tokens: Tensor | None

    @classmethod
    def of(
        cls, pipeline: Pipeline, space: Space, roles: list[Inputs], depths: Iterable[int] = ()
    ) -> Self:
        """Encode and reconstruct `roles`: the references, then any targets and anomalies."""
        joined, depths = Inputs.joined(roles), sorted({*depths, pipeline.groups})
        inputs, y = joined.values.to(pipeline.device), joined.y.to(pipeline.device)
        codes = []

        def passed(part: slice) -> Columns:
            inference = pipeline.infer(inputs[part], y=y[part])
            columns = {str(k): inference.reconstruction(k) for k in depths}
            codes.append(inference.code())
            tokens = pipeline.tokens(inference)
            return columns if tokens is None else columns | {"tokens": tokens}

        decoded = pipeline.model_batches.columns(passed, len(inputs))
        counts = [*(len(role.values) for role in roles), 0, 0][:3]
        references, targets, anomalies = torch.arange(len(inputs)).to(inputs.device).split(counts)
        return cls(
            pipeline,
            space.to(pipeline.device),
            inputs,
            y,
            references,
            targets,
            anomalies,
            codes=Code.joined(codes),
            reconstructions={k: decoded[str(k)] for k in depths},
            tokens=decoded.get("tokens"),
        )

    @property
    def normal(self) -> Tensor:
        """The references and targets."""
        return torch.cat([self.references, self.targets])

    @property
    def of_images(self) -> bool:
        return is_image(self.inputs.shape[1:])

    def top_codes(self, groups: int) -> Code:
        return self.codes[:, : sum(self.pipeline.latents[:groups])]

    @cached_property
    def variance(self) -> Tensor:
        """Of each latent's mean over the normal inputs; 0 for a single one."""
        means = self.codes.mean[self.normal].double()
        return means.var(dim=0, correction=min(1, len(means) - 1))

    def in_unit_range(self, images: Tensor) -> Tensor:
        """Map each value's black and white to 0 and 1, as MS-SSIM and 8-bit files have them."""
        low, high = self.space.low, self.space.high
        return (images - low) / self.space.scale if (high - low).isfinite().all() else images
