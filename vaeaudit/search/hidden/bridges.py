"""Find the operations of a model that hide a slope, and lend each of them one.

A bridged pass has the model's own values. Only its gradient differs.
"""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map_only

_TORCH = str(Path(torch.__file__).parent)
_PACKAGE = Path(__file__).parents[2]

_DETACHES = {"detach", "data"}
_STEPS = {"round", "floor", "ceil", "trunc", "fix", "sign", "sgn", "heaviside", "threshold"}
_STEPS |= {"hardshrink"}
#: Whether the first argument is the greater one where the comparison holds.
_COMPARISONS = dict.fromkeys(("gt", "ge", "greater", "greater_equal"), True)
_COMPARISONS |= dict.fromkeys(("lt", "le", "less", "less_equal"), False)
_CASTS = {"to", "type", "type_as", "float", "double", "long", "int", "short", "byte"}
#: What a mask or a rounded number can go through and keep its borrowed slope.
_CARRIERS = {"mul", "rmul", "div", "truediv", "add", "radd", "sub", "rsub", "sum", "getitem"}
_CARRIERS |= {"view", "reshape", "flatten", "unsqueeze", "expand", "expand_as", "clone"}
#: Functions with flat stretches, and their slope elsewhere.
_SATURATING = dict.fromkeys(("relu", "relu6", "hardtanh", "softshrink", "tanh", "erf"), 1.0)
_SATURATING |= dict.fromkeys(("clamp", "clamp_min", "clamp_max", "clip", "softplus"), 1.0)
_SATURATING |= {"maximum": 1.0, "minimum": 1.0, "sigmoid": 0.25, "hardsigmoid": 1 / 6}
_LAYERS = ("conv", "linear", "matmul", "mm", "bmm", "addmm", "einsum", "lstm", "gru", "rnn")
_TO_PYTHON = {"item", "tolist", "numpy", "array", "float", "int", "bool"}
#: These take only the shape or type of an input.
_SHAPE_ONLY = ("new_", "zeros_like", "ones_like", "empty_like", "full_like", "rand", "grad")
#: Past a learned layer, flat units are usual. A function is suspect there if all but this share
#: of its units are flat.
_ALIVE = 0.01
_HAIRLINE = 1e-3
_NARROW = 64


@dataclass(frozen=True, order=True)
class Site:
    """One operation in a model's code."""

    place: str
    operation: str
    #: Of one input's values there, which tells apart the layers of one Sequential.
    shape: tuple[int, ...]

    def __str__(self) -> str:
        return f"{self.operation}() at {self.place}"


class Bridges(TorchFunctionMode):
    """While active, follows what depends on a tensor that requires a gradient.

    The first pass is a survey, which also finds the flat stretches that later ones bridge.
    """

    def __init__(self) -> None:
        super().__init__()
        #: Where the value jumps or the graph is cut, and a slope could be lent.
        self.cuts: set[Site] = set()
        #: The same, where none could.
        self.gaps: set[Site] = set()
        #: Where the function is continuous, but flat, and whether that is more than a hairline.
        self.flats: dict[Site, bool] = {}
        #: The outputs of learned layers and of sums that the survey saw, if they have few units.
        self.narrow: list[Tensor] = []
        self._surveying = True
        # Both are by id, and keep their tensors alive so that no id is used again.
        #: Masks and whole numbers, each with a smooth stand-in, if any, and its origin.
        self._twins: dict[int, tuple[Tensor, Tensor | None, Site]] = {}
        #: Values that have been through a learned layer.
        self._deep: dict[int, Tensor] = {}

    def __exit__(self, *details: Any) -> None:
        super().__exit__(*details)
        self._surveying, self._twins, self._deep = False, {}, {}

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, Tensor)]
        if not any(tensor.requires_grad or id(tensor) in self._twins for tensor in tensors):
            return func(*args, **kwargs)
        name = _name_of(func)
        result = self._call(name, func, args, kwargs, tensors)
        if self._surveying and (
            name.startswith(_LAYERS) or any(id(tensor) in self._deep for tensor in tensors)
        ):
            self._deep |= {id(t): t for t in tree_leaves(result) if isinstance(t, Tensor)}
        if self._surveying and name.startswith((*_LAYERS, "sum", "mean")):
            outputs = (t for t in tree_leaves(result) if isinstance(t, Tensor) and t.requires_grad)
            with torch.enable_grad():
                # A copy, since the next operation may work in place.
                self.narrow += [t.clone() for t in outputs if t.shape[1:].numel() <= _NARROW]
        return result

    def _call(
        self, name: str, func: Callable[..., Any], args: Any, kwargs: Any, tensors: list[Tensor]
    ) -> Any:
        first = tensors[0]
        if any(id(tensor) in self._twins for tensor in tensors):
            return self._with_twins(name, func, args, kwargs, tensors)
        if name in ("numpy", "array"):
            args = (first.detach(), *args[1:])
        floors = "floor" in name and "div" in name or kwargs.get("rounding_mode")  # noqa: RUF021
        cut = name in _DETACHES | _STEPS or floors
        if (cut or name in _SATURATING) and args and args[0] is first and first.requires_grad:
            if site := _site(name, first):
                return self._lent(site, func, args, kwargs, cut=bool(cut), floors=bool(floors))
            return func(*args, **kwargs)

        blind = not torch.is_grad_enabled()
        with torch.enable_grad():
            result = func(*args, **kwargs)
        outputs = [leaf for leaf in tree_leaves(result) if isinstance(leaf, Tensor)]
        # Beside an output with a slope, one without is a constant passed through, or an index.
        sloped = any(tensor.requires_grad for tensor in outputs)
        lost = [
            t for t in outputs if not t.requires_grad and not (sloped and t.is_floating_point())
        ]
        escaped = not outputs and name in _TO_PYTHON
        reads_values = (first.requires_grad or name in _COMPARISONS) and not name.startswith(
            _SHAPE_ONLY
        )
        if blind and outputs and (site := _site("no_grad", first)):
            # Inside an autograd.Function, whose own backward takes the place of this slope.
            self.gaps.add(site)
        elif (lost or escaped) and reads_values and (site := _site(name, first)):
            if escaped:
                self.gaps.add(site)
            for tensor in lost:
                self._twins[id(tensor)] = tensor, _twin(name, args), site
        return result

    def _lent(
        self,
        site: Site,
        func: Callable[..., Any],
        args: Any,
        kwargs: Any,
        *,
        cut: bool,
        floors: bool,
    ) -> Tensor:
        """Apply a function of each value, with a slope where it has none."""
        value, *rest = args
        if not cut and site not in self.flats and not self._surveying:
            return func(*args, **kwargs)
        given = value.clone()
        exact = func(given, *rest, **kwargs)
        if cut:
            self.cuts.add(site)
            smooth = value / rest[0] if floors else value
        else:
            slope = _SATURATING[site.operation]
            flat_within = partial(_flat_sides, lambda x: func(x, *rest, **kwargs), value, slope)
            flat = flat_within(1e-7).any(dim=0)
            alive = 1 - float(flat.float().mean())
            if self._surveying and alive < (_ALIVE if id(value) in self._deep else 1):
                self.flats[site] = bool(flat_within(_HAIRLINE).all(dim=0).any())
            smooth = torch.where(flat, slope * value, exact) if site in self.flats else exact
        result = _with_slope(exact, smooth)
        return value.copy_(result) if exact is given else result

    def _with_twins(
        self, name: str, func: Callable[..., Any], args: Any, kwargs: Any, tensors: list[Tensor]
    ) -> Any:
        known = [self._twins[id(tensor)] for tensor in tensors if id(tensor) in self._twins]
        origins = {site for *_, site in known}
        smooth = None
        indexes = name == "getitem" and id(args[0]) not in self._twins
        if all(twin is not None for _, twin, _ in known) and not indexes:
            twinned = tree_map_only(Tensor, lambda t: self._twins.get(id(t), (t, t))[1], args)
            smooth = _smoothly(name, func, twinned, kwargs)
        versions = [tensor._version for tensor in tensors]
        result = func(*args, **kwargs)
        in_place = versions != [tensor._version for tensor in tensors]
        if smooth is None or in_place:
            if in_place or name in _TO_PYTHON or any(map(torch.is_tensor, tree_leaves(result))):
                self.gaps |= origins
        elif result.is_floating_point():
            self.cuts |= origins
            return _with_slope(result, smooth)
        else:
            self._twins[id(result)] = result, smooth, min(origins)
        return result


def _name_of(func: Callable[..., Any]) -> str:
    name = getattr(func, "__name__", "")
    # A property, such as .data, arrives as its getter.
    return (func.__self__.__name__ if name == "__get__" else name).strip("_")  # type: ignore[attr-defined]


def _site(operation: str, value: Tensor) -> Site | None:
    """Return where the model makes this call, or None if the audit itself makes it."""
    frame = inspect.currentframe()
    while frame and frame.f_code.co_filename.startswith((_TORCH, __file__)):
        frame = frame.f_back
    assert frame
    file = Path(frame.f_code.co_filename)
    if file.is_relative_to(_PACKAGE) and not file.is_relative_to(_PACKAGE / "adapters"):
        return None
    return Site(f"{file.name}:{frame.f_lineno}", operation, tuple(value.shape[1:]))


def _twin(name: str, args: Any) -> Tensor | None:
    if name in _COMPARISONS and len(args) == 2:
        margin = args[0] - args[1] if _COMPARISONS[name] else args[1] - args[0]
        # As wide as the values lie from the edge, so that all of them feel it.
        return torch.sigmoid(margin / margin.detach().abs().mean().clamp_min(1e-12))
    return args[0] if name in _CASTS else None


def _smoothly(name: str, func: Callable[..., Any], args: Any, kwargs: Any) -> Tensor | None:
    """Return what `func` would give if its masks and whole numbers were smooth, if known."""
    if name == "where" and len(args) == 3:
        mask, yes, no = args if func is torch.where else (args[1], args[0], args[2])
    elif name == "masked_fill" and len(args) == 3:
        no, mask, yes = args
    elif name in ("invert", "logical_not"):
        return 1 - args[0]
    elif name in _CASTS:
        return args[0]
    else:
        return func(*args, **kwargs) if name in _CARRIERS else None
    return mask * yes + (1 - mask.float()) * no


def _flat_sides(
    function: Callable[[Tensor], Tensor], value: Tensor, slope: float, step: float
) -> Tensor:
    """Say where `function` has under a hundredth of `slope`, a `step` below and above `value`."""
    x = value.detach().double()
    with torch.no_grad():
        heights = torch.stack([function(x + shift) for shift in (-step, 0, step)])
    return heights.diff(dim=0).abs() < 0.01 * slope * step


def _with_slope(exact: Tensor, smooth: Tensor) -> Tensor:
    return exact.detach() + (smooth - smooth.detach()).nan_to_num(0, 0, 0).to(exact.dtype)
