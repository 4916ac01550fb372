"""The residual cells, written out layer by layer as they were trained."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from vaeaudit.adapters.nvae.layers import Conv, Dense, Norm, Phases, doubling

RESIDUAL_GAIN = 0.1


@dataclass(frozen=True)
class Single:
    """An activation, perhaps after batch normalisation, and one 3×3 convolution."""

    activation: type[nn.Module]
    norm_key: str | None
    dilation: int = 1

    def layers(self, key: str, inputs: int, outputs: int) -> list[nn.Module]:
        stride = 2 if outputs > inputs else 1
        return [
            *([Norm(f"{key}.{self.norm_key}", inputs)] if self.norm_key else []),
            self.activation(),
            *([doubling("nearest")] if outputs < inputs else []),
            Conv(f"{key}.conv_0", inputs, outputs, 3, stride=stride, dilation=self.dilation),
        ]


@dataclass(frozen=True)
class Bottleneck:
    """Widen, filter in `groups` (default: each channel alone), and narrow again."""

    expansion: int
    size: int
    groups: int | None = None

    def layers(self, key: str, inputs: int, outputs: int) -> list[nn.Module]:
        lead = [doubling("nearest")] if outputs < inputs else []
        first, widen, spatial, narrow, last = (f"{key}.conv.{len(lead) + i}" for i in range(5))
        inner = self.expansion * inputs
        stride = 2 if outputs > inputs else 1
        groups = self.groups or inner
        return [
            *lead,
            Norm(f"{first}.bn", inputs),
            Conv(f"{widen}.conv.0", inputs, inner, plain=True),
            Norm(f"{widen}.conv.1", inner),
            nn.SiLU(),
            Conv(
                f"{spatial}.conv.0",
                inner,
                inner,
                self.size,
                stride=stride,
                groups=groups,
                plain=True,
            ),
            Norm(f"{spatial}.conv.1", inner),
            nn.SiLU(),
            Conv(narrow, inner, outputs, plain=True),
            Norm(f"{last}.bn", outputs),
        ]


OPERATIONS: dict[str, Single | Bottleneck] = {
    "res_elu": Single(nn.ELU, None),
    "res_bnelu": Single(nn.ELU, "bn.bn"),
    "res_bnswish": Single(nn.SiLU, "bn_act"),
    "res_bnswish5": Single(nn.SiLU, "bn_act", dilation=2),
    "mconv_e6k5g0": Bottleneck(6, 5),
    "mconv_e3k5g0": Bottleneck(3, 5),
    "mconv_e3k5g8": Bottleneck(3, 5, groups=8),
    "mconv_e6k11g0": Bottleneck(6, 11),
}


class Cell(nn.Module):
    """A residual cell. One that widens halves the side, and one that narrows doubles it."""

    def __init__(
        self, key: str, operations: Sequence[str], inputs: int, outputs: int, *, excite: bool
    ) -> None:
        super().__init__()
        self.residual = nn.Sequential()
        for index, name in enumerate(operations):
            width = outputs if index else inputs
            self.residual.extend(OPERATIONS[name].layers(f"{key}._ops.{index}", width, outputs))
        self.skip = _skip(f"{key}.skip", inputs, outputs)
        self.gate = _gate(f"{key}.se.se", outputs) if excite else None

    def forward(self, t: Tensor) -> Tensor:
        residual = self.residual(t)
        if self.gate is None:
            return torch.add(self.skip(t), residual, alpha=RESIDUAL_GAIN)
        # The gradient of a sum is a view. That of a mean is a new tensor, in the wrong layout.
        mean = residual.sum((2, 3)) / residual.shape[2:].numel()
        gain = RESIDUAL_GAIN * self.gate(mean)
        return torch.addcmul(self.skip(t), residual, gain[:, :, None, None])


def _skip(key: str, inputs: int, outputs: int) -> nn.Sequential:
    if outputs > inputs:
        return nn.Sequential(nn.SiLU(), Phases(key, inputs, outputs))
    if outputs < inputs:
        return nn.Sequential(doubling("bilinear"), Conv(f"{key}.1", inputs, outputs, bias=False))
    return nn.Sequential()


def _gate(key: str, width: int) -> nn.Sequential:
    hidden = max(width // 16, 4)
    return nn.Sequential(
        Dense(f"{key}.0", width, hidden), nn.ReLU(), Dense(f"{key}.2", hidden, width), nn.Sigmoid()
    )
