"""The weights that hardening may change."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.distributions import Normal

from vaeaudit.data.inputs import Inputs
from vaeaudit.model.adapter import Adapter
from vaeaudit.model.pipeline import Pipeline


def encoder_weights(adapter: Adapter, pipeline: Pipeline, some: Inputs) -> dict[str, nn.Parameter]:
    """Return the parameters that the code depends on, and neither decoder nor prior.

    `adapter` must be set up, so that these are stand-ins for the user's.
    """
    weights = {name: p for name, p in adapter.named_parameters() if p.is_floating_point()}
    x, y = some.values[:2].to(pipeline.device), some.y[:2].to(pipeline.device)

    def code() -> Tensor:
        inferred = pipeline.infer(x.clone().requires_grad_(), y=y).code()
        return torch.cat(list(vars(inferred).values()))

    def decoded() -> Tensor:
        # From the top group alone, so that every lower one comes from its prior.
        inference = pipeline.infer(x, 1, y)
        top = inference.posteriors[0]
        given = Normal(top.loc.detach().requires_grad_(), top.scale.detach())
        return replace(inference, posteriors=[given]).reconstruction()

    own = _reached(weights, code) - _reached(weights, decoded)
    return {name: weight for name, weight in weights.items() if name in own}


@torch.enable_grad()
def _reached(weights: dict[str, nn.Parameter], compute: Callable[[], Tensor]) -> set[str]:
    for weight in weights.values():
        weight.requires_grad_()
    if (values := compute()).requires_grad:
        values.sum().backward()
    reached = {name for name, weight in weights.items() if weight.grad is not None}
    for weight in weights.values():
        weight.requires_grad_(False).grad = None
    return reached


@contextmanager
def holding(weights: Sequence[Tensor], values: Sequence[Tensor]) -> Iterator[None]:
    """Let the model run on other `values`, with no copy made."""
    before = [weight.data for weight in weights]
    try:
        for weight, value in zip(weights, values, strict=True):
            weight.data = value
        yield
    finally:
        for weight, value in zip(weights, before, strict=True):
            weight.data = value
