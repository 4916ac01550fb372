"""An NVAE that runs the way training code does, as the yardstick for the adapter's speed."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from vaeaudit.adapters.nvae import NVAE
from vaeaudit.adapters.nvae.layers import EPSILON, Conv, Dense, Norm, Stored
from vaeaudit.adapters.nvae.network import Network
from vaeaudit.adapters.weights import read_weights


class Trainable(nn.Module):
    """A layer that keeps its stored tensors as parameters and normalises them on each call."""

    def __init__(self, layer: Stored, weights: dict[str, Tensor]) -> None:
        super().__init__()
        for name in layer.shapes:
            tensor = weights[layer.full_name(name)].clone()
            learned = name in ("weight", "bias", "log_weight_norm", "prior_ftr0")
            setattr(self, name, nn.Parameter(tensor) if learned else tensor)
        self.kind = type(layer)
        if isinstance(layer, Conv):
            self.geometry = layer.geometry
            self.mask = layer.mask(self.weight.shape).float() if layer.mask else None

    def forward(self, t: Tensor | int) -> Tensor:
        if isinstance(t, int):
            return self.prior_ftr0.expand(t, -1, -1, -1)
        # The adapter hands over channels-last tensors, which training code does not use.
        t = t.contiguous()
        if self.kind is Dense:
            return functional.linear(t, self.weight, self.bias)
        if self.kind is Norm:
            statistics = (self.running_mean, self.running_var)
            return functional.batch_norm(t, *statistics, self.weight, self.bias, eps=EPSILON)
        kernel = self.weight if self.mask is None else self.weight * self.mask
        if hasattr(self, "log_weight_norm"):
            norm = torch.linalg.vector_norm(kernel, dim=(1, 2, 3), keepdim=True)
            kernel = self.log_weight_norm.exp() * kernel / (norm + EPSILON)
        return functional.conv2d(t, kernel, getattr(self, "bias", None), *self.geometry)


def unfolded(path: str) -> NVAE:
    """Return the model in `path` with nothing folded or reordered, and weight gradients on."""
    adapter, weights = NVAE(path), read_weights(path)
    adapter.net = Network(adapter.config)
    for name, layer in list(adapter.net.named_modules()):
        if isinstance(layer, Stored):
            adapter.net.set_submodule(name, Trainable(layer, weights))
    return adapter
