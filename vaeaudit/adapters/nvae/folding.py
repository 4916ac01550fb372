"""Load a network and rewrite it as fewer, cheaper layers that compute the same function."""

from collections.abc import Iterable, Mapping

import torch
from torch import Tensor, nn

from vaeaudit.adapters.nvae.layers import (
    UNUSED,
    Conv,
    Norm,
    Phases,
    Stored,
    Trainable,
    stored_layers,
    stored_shapes,
)
from vaeaudit.adapters.weights import require_weights
from vaeaudit.errors import InputError


class OverwritingSwish(nn.Module):
    """Swish of a tensor that nothing else reads. Only a gradient needs its old values."""

    def forward(self, t: Tensor) -> Tensor:
        return nn.functional.silu(t, inplace=not t.requires_grad)


def load_folded(network: nn.Module, weights: Mapping[str, Tensor], source: str) -> None:
    """Give `network` its `weights` from `source`, refusing any that do not fit, and fold it."""
    require_weights(
        {name: weight for name, weight in weights.items() if not name.endswith(UNUSED)},
        {
            name: shape
            for name, shape in stored_shapes(network).items()
            if not name.endswith(UNUSED)
        },
        source,
    )
    for layer in stored_layers(network):
        layer.load(_tensors_of(layer, weights))
        # A sum is finite only if every term is, and takes no second copy of the weights.
        if not all(tensor.sum().isfinite() for tensor in layer.buffers()):
            raise InputError(
                f"The layer {layer.key} in {source} has a negative variance or a gain too large "
                "to compute with. Use a checkpoint from before training diverged."
            )
    for chain in [module for module in network.modules() if isinstance(module, nn.Sequential)]:
        layers = _fused(_doubled_late(chain))
        del chain[:]
        chain.extend(layers)


def load_trainable(part: nn.Module, weights: Mapping[str, Tensor]) -> nn.Module:
    """Return an unloaded `part` of a network with its `weights` as parameters, and not folded."""
    for name, layer in list(part.named_modules()):
        if isinstance(layer, Stored):
            part.set_submodule(name, Trainable(layer, _tensors_of(layer, weights)))
    return part


def _tensors_of(layer: Stored, weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    # Copies, since stored tensors are views into a mapped file that holds the optimizer too.
    return {
        name: weights[layer.full_name(name)].detach().to(torch.float32, copy=True)
        for name in layer.shapes
        if name not in UNUSED
    }


def _doubled_late(chain: Iterable[nn.Module]) -> list[nn.Module]:
    """Move each upsampling behind the layers that it commutes with: they get ¼ of the pixels."""
    layers: list[nn.Module] = []
    for layer in chain:
        last = layers[-1] if layers else None
        affine = isinstance(layer, Norm) or (isinstance(layer, Conv) and layer.pointwise)
        commutes = isinstance(last, nn.Upsample) and (
            affine or (last.mode == "nearest" and isinstance(layer, nn.SiLU))
        )
        layers.insert(len(layers) - commutes, layer)
    return layers


def _fused(chain: Iterable[nn.Module]) -> list[nn.Module]:
    layers: list[nn.Module] = []
    for layer in chain:
        last = layers[-1] if layers else None
        if isinstance(last, Conv) and isinstance(layer, Norm):
            last.weight *= layer.gain[..., None]
            last.bias = last.bias * layer.gain.flatten() + layer.shift.flatten()
        elif isinstance(last, Norm) and isinstance(layer, Conv) and layer.pointwise:
            # A wider kernel would also see zero padding, which the shift does not reach.
            layer.bias += (layer.weight.flatten(1).double() @ last.shift.flatten().double()).float()
            layer.weight *= last.gain
            layers[-1] = layer
        elif isinstance(last, Conv | Norm) and isinstance(layer, nn.SiLU):
            layers.append(OverwritingSwish())
        else:
            layers.append(_as_one_conv(layer) if isinstance(layer, Phases) else layer)
    return layers


def _as_one_conv(phases: Phases) -> Conv:
    convs = [conv for conv in phases.convs if isinstance(conv, Conv)]
    weight = torch.cat(
        [
            nn.functional.pad(conv.weight, (column, 1 - column, row, 1 - row))
            for conv, (row, column) in zip(convs, phases.OFFSETS, strict=True)
        ]
    )
    joined = Conv(convs[0].key, weight.shape[1], len(weight), 2, stride=2)
    joined.load({"weight": weight, "bias": torch.cat([conv.bias for conv in convs])})
    return joined
