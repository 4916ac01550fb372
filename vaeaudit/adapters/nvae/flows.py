"""The autoregressive flows that follow a posterior draw. They preserve volume."""

from collections.abc import Callable, Iterable
from functools import partial

import torch
from torch import Tensor, nn

from vaeaudit.adapters.nvae.layers import Conv

#: Hidden channels for each latent channel.
EXPANSION = 6

#: Says, from the output and input channel, whether a kernel keeps its centre tap.
CentreRule = Callable[[Tensor, Tensor], Tensor | bool]


class Shift(nn.Module):
    """Shift each latent by a function of those before it in reading order, or after it."""

    def __init__(self, key: str, latents: int, *, mirrored: bool) -> None:
        super().__init__()
        hidden = EXPANSION * latents
        strict = partial(_mask, mirrored, lambda out, into: into < out // EXPANSION)
        always = partial(_mask, mirrored, lambda out, into: True)
        inclusive = partial(_mask, mirrored, lambda out, into: into // EXPANSION <= out)
        self.shift = nn.Sequential(
            Conv(f"{key}.conv.convz.0", latents, hidden, 3, bias=False, mask=strict),
            nn.ELU(),
            Conv(f"{key}.conv.convz.2", hidden, hidden, 5, groups=hidden, bias=False, mask=always),
            # Models were trained with this activation applied twice.
            nn.ELU(),
            nn.ELU(),
            Conv(f"{key}.mu.conv_0", hidden, latents, mask=inclusive),
        )

    def forward(self, z: Tensor) -> Tensor:
        return z - self.shift(z)


def flow_steps(numbers: Iterable[int], latents: int) -> nn.Sequential:
    """Return the flow steps with these `numbers` in the checkpoint, two shifts each."""
    return nn.Sequential(
        *(
            Shift(f"nf_cells.{number}.{name}", latents, mirrored=mirrored)
            for number in numbers
            for name, mirrored in (("cell1", False), ("cell2", True))
        )
    )


def _mask(mirrored: bool, keeps_centre: CentreRule, shape: torch.Size) -> Tensor:
    outputs, inputs, size, _ = shape
    tap = torch.arange(size * size) - size * size // 2
    mask = (tap > 0 if mirrored else tap < 0).repeat(outputs, inputs, 1)
    mask[:, :, size * size // 2] = keeps_centre(
        torch.arange(outputs)[:, None], torch.arange(inputs)
    )
    return mask.view(shape)
