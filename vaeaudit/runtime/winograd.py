"""Wide 3×3 convolutions by Winograd's F(4×4, 3×3), which needs a quarter of the multiplications.

torch's CPU kernels already run at the processor's matrix rate, so only fewer products are faster:
torch.compile took 70 s on Stable Diffusion's encoder and gained nothing.
The rounding error is about 2·10⁻⁶, several times the usual one: searches use this, scores never.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from vaeaudit.runtime.hardware import total_memory

#: Sides of a tile of outputs, and of the inputs that it reads.
_TILE, _PATCH = 4, 6
#: Where the polynomials are evaluated, besides at infinity. These round least.
_POINTS = (0.0, 1.0, -1.0, 2.0, -0.5)
#: With fewer channels, the transforms cost as much as they save.
_FEWEST_CHANNELS = 128
#: Tiles that are worked on at once, so that they stay in the cache.
_TILES_AT_ONCE = 256


def _evaluation(coefficients: int) -> Tensor:
    finite = torch.linalg.vander(torch.tensor(_POINTS, dtype=torch.float64), N=coefficients)
    return torch.cat([finite, torch.eye(coefficients)[-1:]])


def _on_both_axes(transform: Tensor) -> Tensor:
    return torch.kron(transform.contiguous(), transform.contiguous()).float()


_FOR_KERNEL = _on_both_axes(_evaluation(3))
_FOR_PATCH = _on_both_axes(_evaluation(_PATCH).inverse().T)
_FOR_TILE = _on_both_axes(_evaluation(_TILE).T)


def _convolve(
    x: Tensor, kernel: Tensor, bias: Tensor | float, for_patch: Tensor, for_tile: Tensor
) -> Tensor:
    batch, inputs, height, width = x.shape
    rows, columns, outputs = -(-height // _TILE), -(-width // _TILE), kernel.shape[2]
    margins = (0, 0, 1, 1 + -width % _TILE, 1, 1 + -height % _TILE)
    padded = functional.pad(x.permute(0, 2, 3, 1), margins)
    patches = padded.unfold(1, _PATCH, _TILE).unfold(2, _PATCH, _TILE).movedim(3, -1)
    shape = (batch, outputs, rows * _TILE, columns * _TILE)
    image = torch.empty(shape, dtype=x.dtype, memory_format=torch.channels_last)
    tiles = image.permute(0, 2, 3, 1).view(batch, rows, _TILE, columns, _TILE, -1).transpose(2, 3)
    band = max(1, _TILES_AT_ONCE // columns)
    images = max(1, band // rows)
    for first in range(0, batch, images):
        for top in range(0, rows, band):
            part = slice(first, first + images), slice(top, top + band)
            values = patches[part].reshape(-1, _PATCH**2, inputs)
            # A batch of small products uses every thread, which one long, thin product does not.
            values = for_patch.expand(len(values), -1, -1).bmm(values)
            values = values.transpose(0, 1).bmm(kernel).transpose(0, 1)
            values = for_tile.expand(len(values), -1, -1).bmm(values)
            torch.add(values.view_as(tiles[part]), bias, out=tiles[part])
    # Never a view, which the next layer could not change in place.
    return image if image.shape[2:] == x.shape[2:] else image[:, :, :height, :width].clone()


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, kernel: Tensor, bias: Tensor | None) -> Tensor:
        ctx.kernel = kernel
        return _convolve(x, kernel, 0 if bias is None else bias, _FOR_PATCH, _FOR_TILE)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        # The gradient needs the mirrored kernel. Mirroring each tile saves a second copy of it.
        mirrored = _FOR_PATCH.flip(1), _FOR_TILE.flip(0)
        return _convolve(gradient, ctx.kernel.mT, 0, *mirrored), None, None


class _Layer(TorchFunctionMode):
    """While active, takes over the plain convolutions with one weight."""

    def __init__(self, weight: Tensor) -> None:
        super().__init__()
        self.weight = weight

    @cached_property
    def kernel(self) -> Tensor:
        taps = self.weight.permute(2, 3, 1, 0)
        return (_FOR_KERNEL @ taps.reshape(9, -1)).view(-1, *taps.shape[2:])

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        # torch's layers pass all seven arguments by position.
        if func is torch.conv2d and len(args) == 7:
            x, weight, bias, *geometry = args
            plain = all(value in (1, (1, 1)) for value in geometry)
            if weight is self.weight and plain and self._fits(x):
                return _Convolution.apply(x, self.kernel, bias)
        return func(*args, **kwargs or {})

    def _fits(self, x: Tensor) -> bool:
        exact = x.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
        images = x.ndim == 4 and x.shape[1] == self.weight.shape[1]
        return exact and images and min(x.shape[2:]) >= _TILE

    def begin(self, *_: object) -> None:
        self.__enter__()

    def end(self, *_: object) -> None:
        self.__exit__(None, None, None)


class Winograd:
    """The faster convolutions of a model whose weights are frozen."""

    def __init__(self, model: nn.Module) -> None:
        weights = {module: getattr(module, "weight", None) for module in model.modules()}
        self._layers = {
            module: _Layer(weight)
            for module, weight in weights.items()
            if isinstance(weight, Tensor)
            and (weight.is_cpu and weight.shape[2:] == (3, 3))
            and min(weight.shape[:2]) >= _FEWEST_CHANNELS
            and not isinstance(module, torch.jit.ScriptModule)
        }
        # A transformed kernel is four times the size of its weight.
        if 4 * sum(layer.weight.nbytes for layer in self._layers.values()) > total_memory() / 5:
            self._layers = {}

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Use them. A backward pass belongs inside too, as it may run layers again."""
        with ExitStack() as hooks:
            for module, layer in self._layers.items():
                hooks.enter_context(module.register_forward_pre_hook(layer.begin))
                hooks.enter_context(module.register_forward_hook(layer.end, always_call=True))
            yield
