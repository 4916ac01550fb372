"""Find the operations of a model that hide a slope, and lend each of them one.

A bridged pass has the model's own values. Only its gradient differs.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map_only

from vaeaudit.search.hidden.sites import Site, Step, Turn, site_of
from vaeaudit.search.hidden.stand_ins import (
    CASTS,
    COMPARISONS,
    EXTREMES,
    JOINING,
    SPLITS,
    extreme,
    mask_of,
    smoothly,
)

_DETACHES = {"detach", "data"}
_STEPS = {"round", "floor", "ceil", "trunc", "fix", "sign", "sgn", "heaviside", "threshold"}
_STEPS |= {"hardshrink"}
#: No valid input should change these, and the check `finite` sees if one does.
_GUARDS = {"isnan", "isinf", "isfinite"}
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
_WITH_INDICES = (torch.return_types.min, torch.return_types.max)
_HAIRLINE = 1e-3
NARROW = 64


@dataclass(frozen=True)
class _Twin:
    """A mask, a whole number, or floats that are made of those alone."""

    #: Kept alive, so that its id is not used again.
    exact: Tensor
    smooth: Tensor | None
    origins: frozenset[Site]
    steps: tuple[Step, ...]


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
        #: The steps whose outcomes the last pass used.
        self._steps: dict[Turn, Step] = {}
        self._turns: Counter[Site] = Counter()
        #: How far each comparison's values lay from its edge at first, so that all of them feel it.
        self._widths: dict[Turn, Tensor] = {}
        # Both are by id.
        self._twins: dict[int, _Twin] = {}
        #: Values that have been through a learned layer.
        self._deep: dict[int, Tensor] = {}

    def __enter__(self) -> Bridges:
        self._steps, self._turns = {}, Counter()
        super().__enter__()
        return self

    def take_steps(self) -> dict[Turn, Step]:
        steps, self._steps = self._steps, {}
        return steps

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
                self.narrow += [t.clone() for t in outputs if t.shape[1:].numel() <= NARROW]
        return result

    def _call(
        self, name: str, func: Callable[..., Any], args: Any, kwargs: Any, tensors: list[Tensor]
    ) -> Any:
        if known := [self._twins[id(tensor)] for tensor in tensors if id(tensor) in self._twins]:
            # Floats have their slope already, and need the stand-in only among their like.
            floats = all(twin.exact.is_floating_point() for twin in known)
            alone = all(id(t) in self._twins or not t.requires_grad for t in tensors)
            if not floats or (alone and name in JOINING and not _in_place(func, kwargs)):
                return self._with_twins(name, func, args, kwargs, tensors, known, alone=alone)
            result = self._plain(name, func, args, kwargs, tensors)
            if _reads(name, result):
                self._use(known)
            if _in_place(func, kwargs):
                self._twins.pop(id(tensors[0]), None)
            return result
        return self._plain(name, func, args, kwargs, tensors)

    def _plain(
        self, name: str, func: Callable[..., Any], args: Any, kwargs: Any, tensors: list[Tensor]
    ) -> Any:
        first = tensors[0]
        if name in ("numpy", "array"):
            args = (first.detach(), *args[1:])
        floors = "floor" in name and "div" in name or kwargs.get("rounding_mode")  # noqa: RUF021
        cut = name in _DETACHES | _STEPS or floors
        if (cut or name in _SATURATING) and args and args[0] is first and first.requires_grad:
            if site := site_of(name, first):
                result = self._lent(site, func, args, kwargs, cut=bool(cut), floors=bool(floors))
                return result if cut else self._shared(name, args, kwargs, result)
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
        reads_values = (first.requires_grad or name in COMPARISONS) and not name.startswith(
            _SHAPE_ONLY
        )
        if blind and outputs and (site := site_of("no_grad", first)):
            # Inside an autograd.Function, whose own backward takes the place of this slope.
            self.gaps.add(site)
        elif escaped and reads_values and (site := site_of(name, first)):
            self.gaps.add(site)
        if lost and reads_values and (site := site_of(name, first)):
            with torch.enable_grad():
                for tensor in lost:
                    self._begin(site, name, args, tensor, first)
        return self._shared(name, args, kwargs, result)

    def _begin(self, site: Site, name: str, args: Any, exact: Tensor, source: Tensor) -> None:
        """Start to follow `exact`, which has lost the gradient of `source`."""
        turn, smooth = self._turn(site), source if name in CASTS else None
        if compares := name in COMPARISONS and len(args) >= 2:
            smooth = self._compared(turn, name, args)
        step = Step(turn, exact.clone(), source.clone() if smooth is None else smooth, compares)
        steps = () if name in _GUARDS else (step,)
        self._twins[id(exact)] = _Twin(exact, smooth, frozenset([site]), steps)

    def _turn(self, site: Site) -> Turn:
        self._turns[site] += 1
        return site, self._turns[site] - 1

    def _compared(self, turn: Turn, name: str, args: Any) -> Tensor:
        margin = COMPARISONS[name](1.0 * args[0] - 1.0 * args[1])
        if turn not in self._widths:
            width = margin.detach().abs().nan_to_num(0, 0, 0).mean()
            self._widths[turn] = width.where(width > 0, 1)
        return mask_of(margin, self._widths[turn])

    def _use(self, twins: list[_Twin]) -> None:
        self._steps |= {step.turn: step for twin in twins for step in twin.steps}

    def _shared(self, name: str, args: Any, kwargs: Any, result: Any) -> Any:
        """Share the slope of a minimum or its kin among its values, if there are suspects."""
        suspects = self.cuts or self.gaps or any(self.flats.values())
        if name not in EXTREMES or self._surveying or not suspects:
            return result
        exact = _values(result)
        if not (exact.requires_grad and site_of(name, exact)):
            return result
        if (smooth := extreme(name, args, kwargs, exact.shape)) is None:
            return result
        smooth = smooth.where(exact == 0, exact) if name == "prod" else smooth
        return _with_values(result, _with_slope(exact, smooth))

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
            if site.operation not in _DETACHES:
                passes = site.operation in ("threshold", "hardshrink")
                outcome, turn = (exact == value if passes else exact.detach()), self._turn(site)
                self._steps[turn] = Step(turn, outcome.clone(), smooth.clone())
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
        self,
        name: str,
        func: Callable[..., Any],
        args: Any,
        kwargs: Any,
        tensors: list[Tensor],
        known: list[_Twin],
        *,
        alone: bool,
    ) -> Any:
        origins = frozenset().union(*(twin.origins for twin in known))
        versions = [tensor._version for tensor in tensors]
        result = func(*args, **kwargs)
        in_place = versions != [tensor._version for tensor in tensors]
        if not (in_place or _reads(name, result)):
            return result
        if name in SPLITS and (whole := known[0].smooth) is not None:
            with torch.enable_grad():
                parts = zip(result, func(whole, *args[1:], **kwargs), strict=True)
                return tuple(self._follow(known, *part, alone=alone) for part in parts)
        exact, smooth = _values(result), None
        indexes = name == "getitem" and id(args[0]) not in self._twins
        usable = isinstance(exact, Tensor) and not (in_place and exact.is_floating_point())
        with torch.enable_grad():
            if usable and not indexes and all(twin.smooth is not None for twin in known):
                smooth = self._smoothly(name, func, args, kwargs, min(origins), exact.shape)
            if smooth is None:
                self.gaps |= origins
                self._use(known)
                if in_place:
                    self._twins.pop(id(tensors[0]), None)
                return result
            if exact is not result:
                # Its indices are not followed.
                self._use(known)
            return _with_values(result, self._follow(known, exact, smooth, alone=alone))

    def _follow(self, known: list[_Twin], exact: Tensor, smooth: Tensor, *, alone: bool) -> Tensor:
        """Give `exact` the slope of `smooth`. Unless it stands `alone`, it uses its steps."""
        origins = frozenset().union(*(twin.origins for twin in known))
        if exact.is_floating_point():
            self.cuts |= origins
            exact = _with_slope(exact, smooth)
        if alone or not exact.is_floating_point():
            steps = self._joined(known, exact, smooth, min(origins))
            self._twins[id(exact)] = _Twin(exact, smooth, origins, steps)
        else:
            self._use(known)
        return exact

    def _smoothly(
        self,
        name: str,
        func: Callable[..., Any],
        args: Any,
        kwargs: Any,
        origin: Site,
        shape: torch.Size,
    ) -> Tensor | None:
        def stand_in(tensor: Tensor) -> Tensor | None:
            return self._twins[id(tensor)].smooth if id(tensor) in self._twins else tensor

        # An index must stay what it is.
        index = args[1:] if name == "getitem" else ()
        args = (*tree_map_only(Tensor, stand_in, args[: len(args) - len(index)]), *index)
        kwargs = tree_map_only(Tensor, stand_in, kwargs)
        if not args and name not in ("cat", "stack"):
            return None
        if _in_place(func, kwargs):
            args = (args[0].clone(), *args[1:])
        if name in COMPARISONS and len(args) >= 2:
            return self._compared(self._turn(origin), name, args)
        return smoothly(name, func, args, kwargs, shape)

    def _joined(
        self, known: list[_Twin], exact: Tensor, smooth: Tensor, origin: Site
    ) -> tuple[Step, ...]:
        """Return `exact` as one step, unless it only casts, spreads or pools outcomes."""
        steps = tuple({step.turn: step for twin in known for step in twin.steps}.values())
        if not steps or exact.shape[:1] != steps[0].outcome.shape[:1]:
            return steps
        if any(smooth is twin.smooth for twin in known):
            return steps
        if exact.numel() > max(step.outcome.numel() for step in steps):
            return steps
        is_mask = exact.dtype == torch.bool
        return (Step(self._turn(origin), exact.detach().clone(), smooth, is_mask),)


def _values(result: Any) -> Any:
    """Return `result` without the indices that a minimum along an axis comes with."""
    return result[0] if isinstance(result, _WITH_INDICES) else result


def _with_values(result: Any, values: Tensor) -> Any:
    return type(result)((values, result[1])) if isinstance(result, _WITH_INDICES) else values


def _reads(name: str, result: Any) -> bool:
    """Say whether an operation took the values of its arguments, and not only their shapes."""
    gives = (
        name in _TO_PYTHON or name == "setitem" or any(map(torch.is_tensor, tree_leaves(result)))
    )
    return gives and not name.startswith(_SHAPE_ONLY)


def _in_place(func: Callable[..., Any], kwargs: Any) -> bool:
    name = getattr(func, "__name__", "")
    suffixed = name.endswith("_") and not name.endswith("__")
    return suffixed or name == "__setitem__" or bool(kwargs.get("inplace"))


def _name_of(func: Callable[..., Any]) -> str:
    name = getattr(func, "__name__", "")
    # A property, such as .data, arrives as its getter.
    return (func.__self__.__name__ if name == "__get__" else name).strip("_")  # type: ignore[attr-defined]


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
