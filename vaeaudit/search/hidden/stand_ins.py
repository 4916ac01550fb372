"""Smooth stand-ins for comparisons, and for the logic and arithmetic that join their outcomes.

A mask's stand-in lies in (0, 1), and is over a half where the mask holds.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

#: For each comparison, by how much it holds, from the first argument less the second.
COMPARISONS: dict[str, Callable[[Tensor], Tensor]] = {
    **dict.fromkeys(("gt", "ge", "greater", "greater_equal"), torch.positive),
    **dict.fromkeys(("lt", "le", "less", "less_equal"), torch.neg),
    **dict.fromkeys(("eq", "isclose"), lambda gap: -gap.abs()),
    **dict.fromkeys(("ne", "not_equal"), torch.abs),
}
CASTS = {"to", "type", "type_as", "float", "double", "long", "int", "short", "byte", "bool"}
#: Whether each takes the least of its values, or else the greatest.
EXTREMES = dict.fromkeys(("min", "amin", "minimum", "prod"), True)
EXTREMES |= dict.fromkeys(("max", "amax", "maximum"), False)
_AND = ("and", "iand", "logical_and", "bitwise_and")
_OR = ("or", "ior", "logical_or", "bitwise_or")
_LOGIC = EXTREMES | dict.fromkeys(("all", *_AND), True) | dict.fromkeys(("any", *_OR), False)
#: What a mask or a whole number can go through and keep its stand-in.
_CARRIERS = {"mul", "rmul", "div", "truediv", "add", "radd", "sub", "rsub", "neg", "sum", "mean"}
_CARRIERS |= {"view", "reshape", "flatten", "squeeze", "unsqueeze", "expand", "expand_as", "clone"}
_CARRIERS |= {"getitem", "cat", "stack", "permute", "transpose", "contiguous", "repeat", "cumsum"}
_CARRIERS |= {"T", "t", "mT", "select", "narrow", "flip", "roll", "unfold"}
#: These give several tensors.
SPLITS = {"unbind", "split", "chunk"}

#: All of those through which a mask keeps its stand-in once it is cast to floats.
JOINING = {*COMPARISONS, *_LOGIC, *_CARRIERS, *CASTS, *SPLITS}


class _Least(torch.autograd.Function):
    """The minimum over the last axis. To lower it one value is enough; to raise it takes all."""

    @staticmethod
    def forward(ctx: Any, values: Tensor) -> Tensor:
        ctx.save_for_backward(values)
        return values.amin(dim=-1)

    @staticmethod
    def backward(ctx: Any, wanted: Tensor) -> Tensor:
        (values,) = ctx.saved_tensors
        lowest, at = values.min(dim=-1, keepdim=True)
        above = values - lowest
        shared = (-above / above.mean(dim=-1, keepdim=True).clamp_min(1e-12)).softmax(dim=-1)
        alone = torch.zeros_like(values).scatter(-1, at, 1)
        return wanted[..., None] * shared.where(wanted[..., None] > 0, alone)


def least(values: Tensor) -> Tensor:
    return _Least.apply(values)


def mask_of(margin: Tensor, width: Tensor) -> Tensor:
    # Unlike a sigmoid, it still has a slope far from the edge.
    return 0.5 + torch.atan(margin / width) / math.pi


def extreme(name: str, args: Any, kwargs: Any, shape: torch.Size) -> Tensor | None:
    """Return a minimum, a maximum, an AND or an OR of `shape`, with the slope of `least`."""
    if not args or not args[0].numel():
        return None
    values, second = args[0], args[1] if len(args) > 1 else kwargs.get("other")
    if isinstance(second, Tensor | bool):
        pair = torch.broadcast_tensors(values, torch.as_tensor(second, device=values.device))
        values = torch.stack([part.float() for part in pair], dim=-1)
    else:
        given = kwargs.get("dim", kwargs.get("axis", second))
        axes = [given] if isinstance(given, int) else list(given or range(values.ndim))
        values = values.movedim(axes, list(range(-len(axes), 0))) if values.ndim else values
        values = values.reshape(*shape, -1)
    return least(values) if _LOGIC[name] else -least(-values)


def smoothly(
    name: str, func: Callable[..., Any], args: Any, kwargs: Any, shape: torch.Size
) -> Tensor | None:
    """Return what `func` gives for `args` that hold stand-ins, if that is known."""
    if name == "where" and len(args) == 3:
        mask, yes, no = args if func is torch.where else (args[1], args[0], args[2])
    elif name == "masked_fill" and len(args) == 3:
        no, mask, yes = args
    elif name in _LOGIC:
        return extreme(name, args, kwargs, shape)
    elif name in ("xor", "logical_xor", "bitwise_xor") and len(args) == 2:
        mask, yes, no = args[0], 1 - 1.0 * args[1], args[1]
    elif name in ("invert", "logical_not", "bitwise_not"):
        return 1 - args[0]
    elif name in CASTS:
        return args[0]
    else:
        func = torch.sum if name == "count_nonzero" else func
        floats = {key: value for key, value in kwargs.items() if key != "dtype"}
        return func(*args, **floats) if name in _CARRIERS or func is torch.sum else None
    return mask * yes + (1 - mask.float()) * no
