"""What the model makes of a batch of changed inputs: all that a metric may ask about.

It is computed afresh, in float32 with distances in float64, whatever a search used.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from vaeaudit.catalog.metric import Metric
from vaeaudit.model.clean import CleanPass
from vaeaudit.model.codes import Code
from vaeaudit.model.passes import Inference
from vaeaudit.model.similarity import msssim, squared_error
from vaeaudit.runtime.batching import Columns, flat


@dataclass
class Observation:
    """The endings _a, _r and _t stand for adversarial, reference and target. What is of a target
    is None where there is none. Codes and `recon` are from `k_a` groups, and `full` from all."""

    clean: CleanPass
    x_a: Tensor
    #: Of each row, as an index into the clean inputs.
    reference: Tensor
    target: Tensor | None
    k_a: int
    #: The order of the budget's norm.
    order: float = 2

    def __post_init__(self) -> None:
        clean, target, groups = self.clean, self.target, self.clean.pipeline.groups
        self.of_images, self.is_hierarchical = clean.of_images, groups > 1
        codes, recons = clean.top_codes(self.k_a), clean.reconstructions[self.k_a]
        self.x_r, self.recon_r = clean.inputs[self.reference], recons[self.reference]
        self.y = clean.y[self.reference]
        self.full_r = clean.reconstructions[groups][self.reference]
        self.clean_code = codes[self.reference].double()
        self.x_t = None if target is None else clean.inputs[target]
        self.recon_t = None if target is None else recons[target]
        self.target_code = None if target is None else codes[target].double()
        #: x_a − x_r in the budget's units, shape (rows, values), and its norm.
        self.delta = flat((self.x_a.double() - self.x_r) / clean.space.scale)
        self.distance = torch.linalg.vector_norm(self.delta, self.order, dim=1)

    def measured(self, metrics: Iterable[Metric]) -> Columns:
        """Return a column for each of `metrics` that applies."""
        found = {metric.name: metric.measure(self) for metric in metrics if metric.measure}
        return {name: values for name, values in found.items() if values is not None}

    @cached_property
    def inference(self) -> Inference:
        return self.clean.pipeline.infer(self.x_a, y=self.y)

    @cached_property
    def code(self) -> Code:
        code = self.inference.code(self.k_a).double()
        # Another batch size rounds another way, which must not pass for damage.
        return code.where(self.distance > 0, self.clean_code)

    @cached_property
    def divergence(self) -> Tensor | None:
        """Each latent's share of Ω, if the code has one."""
        return self.code.divergence(self.clean_code)

    @cached_property
    def tokens_changed(self) -> Tensor | None:
        tokens, before = self.clean.pipeline.tokens(self.inference), self.clean.tokens
        if tokens is None or before is None:
            return None
        return (tokens != before[self.reference]).float().mean(dim=1)

    @cached_property
    def code_in_8_bits(self) -> Code | None:
        if not self.of_images or self.divergence is None:
            return None
        steps = 255 * self.clean.in_unit_range(self.x_a)
        rounded = self.x_a + (steps.round() - steps) * (self.clean.space.scale / 255)
        return self.clean.pipeline.infer(rounded, self.k_a, self.y).code().double()

    @cached_property
    def recon_a(self) -> Tensor:
        return self.inference.reconstruction(self.k_a)

    @cached_property
    def full_a(self) -> Tensor:
        whole = self.k_a == self.clean.pipeline.groups
        return self.recon_a if whole else self.inference.reconstruction()

    def between(self, one: Code | None, other: Code | None) -> Tensor | None:
        """Return the SKL of two codes, if both are there and have one."""
        terms = one.divergence(other) if one and other else None
        return None if terms is None else terms.sum(dim=1)

    def in_spreads(self, one: Code, other: Code | None) -> Tensor | None:
        """Return the distance of two codes' means, in units of the clean codes' spread."""
        spread = self.clean.variance[: one.mean.shape[1]].sum().sqrt()
        return (one.mean - other.mean).norm(dim=1) / spread if other and spread > 0 else None

    def msssim(self, a: Tensor, b: Tensor) -> Tensor:
        return msssim(self.clean.in_unit_range(a), self.clean.in_unit_range(b))

    def rmse(self, a: Tensor, b: Tensor) -> Tensor:
        return squared_error(a, b, self.clean.space.scale).sqrt()
