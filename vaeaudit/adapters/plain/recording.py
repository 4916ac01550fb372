"""Note every torch operation of one call of a module, with its Gaussian noise in our hands."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.distributions import Distribution, Independent
from torch.overrides import TorchFunctionMode

from vaeaudit.runtime.places import caller

#: Steps without a function: the call's inputs, standard normal noise, and what cannot be replayed.
INPUT, CONDITION, NOISE, OPAQUE = "<input>", "<condition>", "<noise>", "<opaque>"
#: The first two steps of every recording.
X, Y = 0, 1

_HERE = str(Path(__file__).parent)
_OTHER_NOISE = {
    *("rand", "rand_like", "randint", "randint_like", "randperm", "uniform_", "exponential_"),
    *("bernoulli", "bernoulli_", "multinomial", "poisson", "gumbel_softmax", "cauchy_"),
    *("_standard_gamma", "_sample_dirichlet", "log_normal_", "random_"),
}
_IN_PLACE = {f"__i{name}__" for name in ("add", "sub", "mul", "div", "truediv", "pow", "or", "and")}
_SHAPED_AS_SECOND = ("view_as", "reshape_as", "expand_as", "type_as", "to")


@dataclass(frozen=True)
class Result:
    """What an earlier step gave."""

    step: int


@dataclass(frozen=True)
class Weight:
    """A parameter or buffer. It goes by name, since the audit moves and replaces the tensors."""

    name: str


@dataclass(frozen=True)
class Blank:
    """A tensor of which only shape and type matter."""

    shape: tuple[Any, ...]
    dtype: torch.dtype


@dataclass(frozen=True)
class Step:
    name: str
    function: Callable[..., Any] | None = None
    args: tuple[Any, ...] = ()
    kwargs: dict[str, Any] = field(default_factory=dict)
    #: It overwrites its first argument.
    in_place: bool = False
    #: FILE:LINE in the module's code.
    place: str = ""


def mapped(change: Callable[[Any], Any], value: Any) -> Any:
    """Apply `change` to every leaf of a function's arguments."""
    if isinstance(value, tuple | list):
        parts = [mapped(change, part) for part in value]
        return parts if isinstance(value, list) else tuple(parts)
    if isinstance(value, dict):
        return {key: mapped(change, part) for key, part in value.items()}
    if isinstance(value, slice):
        return slice(*mapped(change, (value.start, value.stop, value.step)))
    return change(value)


def parts_of(value: Any, depth: int = 0) -> Iterator[Tensor | Distribution]:
    """Yield the tensors and distributions in whatever a module returns, in order."""
    while isinstance(value, Independent):
        value = value.base_dist
    if isinstance(value, Tensor | Distribution):
        yield value
    elif depth < 4 and not isinstance(value, nn.Module | type):
        if not isinstance(value, tuple | list):
            members = value if isinstance(value, Mapping) else getattr(value, "__dict__", {})
            slots = (getattr(value, name, None) for name in getattr(value, "__slots__", ()))
            value = [*members.values(), *slots]
        for member in value:
            yield from parts_of(member, depth + 1)


class OnCpu(TorchFunctionMode):
    """Keep on the CPU what a module's code sends to the device that it was trained on."""

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        if name in ("cuda", "cpu"):
            return args[0]
        cpu = torch.device("cpu")
        if name == "to":
            args = tuple(cpu if isinstance(arg, str | torch.device) else arg for arg in args)
        return self._call(func, *args, **kwargs | ({"device": cpu} if "device" in kwargs else {}))

    def _call(self, func: Any, /, *args: Any, **kwargs: Any) -> Any:
        return func(*args, **kwargs)


class Recording(OnCpu):
    """The steps of one call and the value of each. Any step gives one tensor at most."""

    def __init__(self, module: nn.Module, x: Tensor, y: Tensor | None) -> None:
        super().__init__()
        self.batch = len(x)
        self.steps: list[Step] = []
        self.values: list[Any] = []
        self.returned: list[Tensor | Distribution] = []
        # The tensors are kept, so that no other takes the id or the memory of one.
        self._known: dict[int, tuple[Tensor, Result | Weight, int]] = {}
        self._writes: Counter[int] = Counter()
        for name, weight in chain(module.named_parameters(), module.named_buffers()):
            self._known[id(weight)] = weight, Weight(name), 0
        self._add(Step(INPUT), x)
        self._add(Step(CONDITION), y)

    def step_of(self, tensor: Tensor) -> int | None:
        found = self._known.get(id(tensor))
        return found[1].step if found and isinstance(found[1], Result) else None

    def _call(self, func: Any, /, *args: Any, **kwargs: Any) -> Any:
        name = getattr(func, "__name__", "")
        if "dropout" in name and args:
            return args[0]
        if name in ("randn", "randn_like"):
            return self._add(Step(NOISE), func(*args, **kwargs))
        if name in ("normal", "normal_"):
            return self._normal(func, args, kwargs)
        if name == "broadcast_tensors":
            # As one step, each result would seem to depend on every argument.
            shape = torch.broadcast_shapes(*(part.shape for part in args))
            return tuple(self._call(Tensor.expand, part, tuple(shape)) for part in args)
        in_place = bool(args) and isinstance(args[0], Tensor)
        in_place &= (
            (name.endswith("_") and not name.endswith("__") and name != "requires_grad_")
            or name in (*_IN_PLACE, "__setitem__")
            or bool(kwargs.get("inplace"))
        )
        step = self._step(name, func, args, kwargs, in_place)
        if in_place:
            self._before_writing(args[0])
        result = func(*args, **kwargs)
        if in_place:
            self._add(step, args[0])
        elif isinstance(result, Tensor) or name == "__bool__":
            self._add(step, result)
        elif isinstance(result, tuple | list) and any(map(torch.is_tensor, result)):
            whole = Result(len(self.steps))
            self._add(step, result)
            for index, part in enumerate(result):
                self._add(Step("part", _part, (whole, index)), part)
        return result

    def _step(
        self, name: str, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any], in_place: bool
    ) -> Step:
        if name in _OTHER_NOISE:
            # It keeps its arguments, which tell where in the model it is.
            return Step(f"{OPAQUE}{name}", None, mapped(self._source, args))
        shaped = None
        if name in _SHAPED_AS_SECOND:
            shaped = 1
        elif name.endswith("_like") or name == "new" or name.startswith("new_"):
            shaped = 0
        noted = tuple(
            Blank(tuple(arg.shape), arg.dtype)
            if at == shaped and isinstance(arg, Tensor)
            else mapped(self._source, arg)
            for at, arg in enumerate(args)
        )
        if name in ("view", "view_as") and not isinstance(args[-1], torch.dtype) and not kwargs:
            # The audit may lay tensors out channels-last, where a view fails.
            func = Tensor.reshape if name == "view" else Tensor.reshape_as
        return Step(name, func, noted, mapped(self._source, kwargs), in_place)

    def _normal(self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Tensor:
        """Write a draw as mean + std × standard noise."""
        names = ("tensor", "mean", "std") if func.__name__ == "normal_" else ("mean", "std")
        given = dict(zip(names, args, strict=False)) | kwargs
        target = given.get("tensor")
        noise = self._add(Step(NOISE), torch.randn_like(func(*args, **kwargs)))
        scaled = self._call(torch.mul, noise, given.get("std", 1.0))
        draw: Tensor = self._call(torch.add, scaled, given.get("mean", 0.0))
        if target is None:
            return draw
        self._before_writing(target)
        step = Step("clone", torch.clone, (self._source(draw),))
        return self._add(step, target.copy_(draw))

    def _before_writing(self, tensor: Tensor) -> None:
        memory = _memory(tensor)
        for at, value in enumerate(self.values):
            if isinstance(value, Tensor) and _memory(value) == memory:
                self.values[at] = value.clone()
        self._writes[memory] += 1

    def _add(self, step: Step, value: Any) -> Any:
        if isinstance(value, Tensor):
            self._known[id(value)] = value, Result(len(self.steps)), self._writes[_memory(value)]
        self.steps.append(replace(step, place=caller(_HERE)[1]))
        self.values.append(value)
        return value

    def _source(self, value: Any) -> Any:
        """Return where an argument came from. A tensor from elsewhere is a constant."""
        if not isinstance(value, Tensor):
            return value
        # Variable(t) makes another tensor of the same memory, and no mode sees that.
        twins = (k for k in reversed(self._known.values()) if _is_twin(k[0], value))
        found = self._known.get(id(value)) or next(twins, None)
        if found is None:
            return value.detach().clone()
        if found[2] != self._writes[_memory(value)]:
            self._add(Step(f"{OPAQUE}a write through a view", None, (found[1],)), value)
            return Result(len(self.steps) - 1)
        return found[1]


def _part(parts: Any, index: int) -> Any:
    return parts[index]


def _memory(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def _is_twin(one: Tensor, other: Tensor) -> bool:
    return one.dtype == other.dtype and one.is_set_to(other)
