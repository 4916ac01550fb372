"""The layers that take tensors from a checkpoint. None allocates anything until it is loaded."""

import copy
from collections.abc import Callable, Mapping
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

Shapes = dict[str, tuple[int, ...]]

#: Added to the norm of a kernel and to the variance of a batch normalisation.
EPSILON = 1e-5
#: Entries that checkpoints may hold and inference has no use for.
UNUSED = ("weight_normalized", "num_batches_tracked")


class Stored(nn.Module):
    """A layer whose tensors lie in the checkpoint under `key`."""

    def __init__(self, key: str, shapes: Shapes) -> None:
        super().__init__()
        self.key = key
        self.shapes = shapes

    def full_name(self, name: str) -> str:
        return f"{self.key}.{name}" if self.key else name

    def load(self, stored: Mapping[str, Tensor]) -> None:
        """Take this layer's tensors, given by their names in `shapes`. It may keep them."""
        for name, tensor in stored.items():
            self.register_buffer(name, tensor)


class Conv(Stored):
    """A convolution: weight-normalised, or `plain` and then stored without a bias."""

    weight: Tensor
    bias: Tensor

    def __init__(
        self,
        key: str,
        inputs: int,
        outputs: int,
        size: int = 1,
        *,
        stride: int = 1,
        dilation: int = 1,
        groups: int = 1,
        plain: bool = False,
        bias: bool = True,
        mask: Callable[[torch.Size], Tensor] | None = None,
    ) -> None:
        kernel = (outputs, inputs // groups, size, size)
        shapes: Shapes = {"weight": kernel}
        if plain:
            shapes["weight_normalized"] = kernel
        else:
            shapes["log_weight_norm"] = (outputs, 1, 1, 1)
            if bias:
                shapes["bias"] = (outputs,)
        super().__init__(key, shapes)
        self.geometry = (stride, dilation * (size - 1) // 2, dilation, groups)
        self.pointwise = size == stride == groups == 1
        self.mask = mask

    def load(self, stored: Mapping[str, Tensor]) -> None:
        weight = stored["weight"]
        if self.mask:
            weight = weight * self.mask(weight.shape)
        if "log_weight_norm" in stored:
            # In float64, so that the model's hash does not depend on a machine's order of summing.
            norm = torch.linalg.vector_norm(weight.double(), dim=(1, 2, 3), keepdim=True)
            weight = weight * (stored["log_weight_norm"].double().exp() / (norm + EPSILON)).float()
        super().load({"weight": weight, "bias": stored.get("bias", weight.new_zeros(len(weight)))})

    def forward(self, t: Tensor) -> Tensor:
        if self.pointwise and t.is_cpu:
            # Dilation does nothing to a single tap, but keeps torch on oneDNN: with one thread
            # and a small batch it would otherwise choose a kernel that can be half as fast.
            return functional.conv2d(t, self.weight, self.bias, dilation=2)
        return functional.conv2d(t, self.weight, self.bias, *self.geometry)


class Head(Conv):
    """A convolution that gives a distribution's parameters, in full precision under autocast."""

    def forward(self, t: Tensor) -> Tensor:
        with torch.autocast(t.device.type, enabled=False):
            return super().forward(t.to(self.weight.dtype))


class Norm(Stored):
    """Batch normalisation with the stored statistics: a gain and a shift for each channel."""

    gain: Tensor
    shift: Tensor

    def __init__(self, key: str, width: int) -> None:
        names = ("weight", "bias", "running_mean", "running_var")
        super().__init__(key, {**dict.fromkeys(names, (width,)), "num_batches_tracked": ()})

    def load(self, stored: Mapping[str, Tensor]) -> None:
        gain = stored["weight"] / (stored["running_var"].double() + EPSILON).sqrt()
        shift = stored["bias"] - gain * stored["running_mean"]
        super().load({"gain": gain.float()[:, None, None], "shift": shift.float()[:, None, None]})

    def forward(self, t: Tensor) -> Tensor:
        return torch.addcmul(self.shift.to(t.dtype), t, self.gain.to(t.dtype))


class Dense(Stored):
    weight: Tensor
    bias: Tensor

    def __init__(self, key: str, inputs: int, outputs: int) -> None:
        super().__init__(key, {"weight": (outputs, inputs), "bias": (outputs,)})

    def forward(self, t: Tensor) -> Tensor:
        return functional.linear(t, self.weight, self.bias)


class Start(Stored):
    """The learned state in which the top-down pass starts."""

    state: Tensor

    def __init__(self, width: int, side: int) -> None:
        super().__init__("", {"prior_ftr0": (width, side, side)})

    def load(self, stored: Mapping[str, Tensor]) -> None:
        super().load({"state": stored["prior_ftr0"][None]})

    def forward(self, batch: int) -> Tensor:
        return self.state.expand(batch, -1, -1, -1)


class Trainable(nn.Module):
    """A layer whose parameters are the checkpoint's own tensors, and are worked in at each call."""

    def __init__(self, layer: Stored, stored: Mapping[str, Tensor]) -> None:
        super().__init__()
        # Not as a submodule: what it holds is derived, and belongs in no state dict.
        self._layer = [layer]
        self._names = list(stored)
        for name, tensor in stored.items():
            if name.startswith("running_"):
                self.register_buffer(name, tensor)
            else:
                self.register_parameter(name, nn.Parameter(tensor))

    def forward(self, t: Tensor) -> Tensor:
        layer = copy.copy(self._layer[0])
        layer._buffers = {}
        layer.load({name: getattr(self, name) for name in self._names})
        return layer.forward(t)


class Phases(nn.Module):
    """Halve the side: each pixel of a 2×2 block gives a quarter of the output channels."""

    #: (row, column) in the block, for each convolution.
    OFFSETS = ((0, 0), (1, 1), (0, 1), (1, 0))

    def __init__(self, key: str, inputs: int, outputs: int) -> None:
        super().__init__()
        quarter = outputs // 4
        widths = (quarter, quarter, quarter, outputs - 3 * quarter)
        self.convs = nn.ModuleList(
            Conv(f"{key}.conv_{number}", inputs, width) for number, width in enumerate(widths, 1)
        )

    def forward(self, t: Tensor) -> Tensor:
        phases = zip(self.convs, self.OFFSETS, strict=True)
        return torch.cat([conv(t[..., row::2, column::2]) for conv, (row, column) in phases], 1)


def doubling(mode: Literal["nearest", "bilinear"]) -> nn.Upsample:
    return nn.Upsample(scale_factor=2, mode=mode, align_corners=mode == "bilinear" or None)


def stored_layers(network: nn.Module) -> list[Stored]:
    return [layer for layer in network.modules() if isinstance(layer, Stored)]


def stored_shapes(network: nn.Module) -> Shapes:
    """Return the name and shape of every entry in a checkpoint of `network`."""
    return {
        layer.full_name(name): shape
        for layer in stored_layers(network)
        for name, shape in layer.shapes.items()
    }
