"""The steps of a module's call for any batch size, and the replay of a part of them."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor, nn

from vaeaudit.adapters.plain.recording import (
    NOISE,
    OPAQUE,
    Blank,
    Recording,
    Result,
    Step,
    Weight,
    X,
    Y,
    mapped,
)
from vaeaudit.errors import AdapterError
from vaeaudit.runtime.places import REPLAYED

#: Steps that move values about and change none.
REARRANGING = {
    *("view", "reshape", "view_as", "reshape_as", "flatten", "unflatten", "squeeze", "unsqueeze"),
    *("permute", "transpose", "movedim", "contiguous", "expand", "clone", "to", "float"),
}


class Unreadable(Exception):
    """The call ran, but is not that of an autoencoder which the audit knows. It says why."""

    def __init__(self, reason: str, *, found_code: bool = True) -> None:
        super().__init__(reason)
        #: False if it may only have been the wrong way to call the module.
        self.found_code = found_code

    def refusal(self, name: str) -> AdapterError:
        remedy = "" if "--" in str(self) else " Write an adapter: `vaeaudit adapter new NAME`."
        return AdapterError(f"Cannot read {name}: {self}.{remedy}")


@dataclass(frozen=True)
class PerInput:
    """A whole number that grows with the batch."""

    fixed: int
    each: int


class Graph:
    """What two recordings, the second of one input more, have in common."""

    def __init__(self, first: Recording, second: Recording) -> None:
        self.batch = first.batch
        self.steps: list[Step] = []
        #: Each step's shape, where it gives a tensor, and whether that holds floats.
        self.shapes: dict[int, tuple[Any, ...]] = {}
        self.floats: set[int] = set()
        self.needs: list[list[int]] = []
        self.weights: list[set[str]] = []
        for at, (one, other) in enumerate(zip(first.steps, second.steps, strict=False)):
            if one.name != other.name:
                break
            step, values = one, (first.values[at], second.values[at])
            try:
                if isinstance(values[0], Tensor):
                    self.shapes[at] = self._merged(*(tuple(value.shape) for value in values))
                    self.floats |= {at} if values[0].is_floating_point() else set()
                args, kwargs = self._merged((one.args, one.kwargs), (other.args, other.kwargs))
                step = replace(one, args=args, kwargs=kwargs)
            except ValueError:
                reason = f"a value in {one.name}() that comes from outside torch and varies"
                step = replace(one, name=OPAQUE + reason, function=None)
            leaves: list[Any] = []
            mapped(leaves.append, (step.args, step.kwargs))
            self.steps.append(step)
            self.needs.append([leaf.step for leaf in leaves if isinstance(leaf, Result)])
            self.weights.append({leaf.name for leaf in leaves if isinstance(leaf, Weight)})
        #: Which way each `if` on a tensor went.
        self.branches = {at: first.values[at] for at in self.named("__bool__")}

    def __deepcopy__(self, memo: dict[int, Any]) -> Graph:
        # It never changes and holds no weights, and some of torch's functions cannot be copied.
        return self

    def _merged(self, one: Any, other: Any) -> Any:
        if type(one) is not type(other):
            raise ValueError
        if isinstance(one, tuple | list):
            return type(one)(self._merged(*pair) for pair in zip(one, other, strict=True))
        if isinstance(one, dict):
            return {key: self._merged(part, other.get(key)) for key, part in one.items()}
        if isinstance(one, slice):
            ends = attrgetter("start", "stop", "step")
            return slice(*self._merged(ends(one), ends(other)))
        if isinstance(one, Blank):
            return Blank(self._merged(one.shape, other.shape), one.dtype)
        if type(one) is int and one != other:
            return PerInput(one - (other - one) * self.batch, other - one)
        if not (torch.equal(one, other) if isinstance(one, Tensor) else one == other):
            raise ValueError
        return one

    def named(self, *names: str) -> list[int]:
        return [at for at, step in enumerate(self.steps) if step.name in names]

    def after(self, sources: Iterable[int], *, avoiding: Collection[int] = ()) -> set[int]:
        """Return `sources` and the steps that depend on them other than through `avoiding`."""
        found = set(sources)
        for at, needs in enumerate(self.needs):
            if at not in avoiding and not found.isdisjoint(needs):
                found.add(at)
        return found

    def before(self, targets: Iterable[int], *, given: Collection[int] = ()) -> set[int]:
        """Return `targets` and the steps that they need, back to those that are `given`."""
        found = set(targets)
        for at in reversed(range(len(self.steps))):
            if at in found and at not in given:
                found.update(self.needs[at])
        return found

    def weights_of(self, steps: Iterable[int]) -> set[str]:
        return {name for at in steps for name in self.weights[at]}

    def shape(self, step: int, batch: int) -> tuple[int, ...]:
        return tuple(_sized(side, batch) for side in self.shapes[step])

    def size(self, step: int) -> int:
        """Return how many values `step` gives for each input."""
        counts = [torch.Size(self.shape(step, batch)).numel() for batch in (1, 2)]
        return counts[1] - counts[0]

    def batch_axis(self, step: int) -> int | None:
        """Return the axis that has one entry for each input, if there is one."""
        growing = {a: s for a, s in enumerate(self.shapes.get(step, ())) if isinstance(s, PerInput)}
        return next(iter(growing)) if list(growing.values()) == [PerInput(0, 1)] else None

    def origin(self, step: int) -> int:
        """Return the step whose values `step` only rearranges."""
        while self.steps[step].name in REARRANGING and len(self.needs[step]) == 1:
            step = self.needs[step][0]
        return step

    def plan(self, targets: Collection[int], given: Collection[int]) -> list[int]:
        """Return the steps that lead from `given` to `targets`, with the branches on the way."""
        given = {*given, Y}
        sources = {at for at, step in enumerate(self.steps) if step.function is None} - given
        decidable = self.after(given) - self.after(sources, avoiding=given)
        branches = [at for at in self.branches if at in decidable and at < max(targets)]
        steps = sorted(self.before([*targets, *branches], given=given) - given)
        for at in steps:
            name = self.steps[at].name
            if at == X:
                raise Unreadable("its decoder uses the input itself, and not only the code")
            if name == NOISE:
                raise Unreadable("it draws noise in several places, as a hierarchical model does")
            if name.startswith(OPAQUE):
                raise Unreadable(f"its result depends on {name.removeprefix(OPAQUE)}")
        return steps

    def run(
        self, module: nn.Module, plan: list[int], given: dict[int, Any], batch: int, keep: set[int]
    ) -> dict[int, Any]:
        """Replay `plan` with the weights of `module`, and return the values of `keep`."""
        values = dict(given)
        device = next(value.device for value in given.values() if isinstance(value, Tensor))
        last_use = {need: at for at in plan for need in self.needs[at]}

        def filled(leaf: Any) -> Any:
            if isinstance(leaf, Result):
                return values[leaf.step]
            if isinstance(leaf, Weight):
                return attrgetter(leaf.name)(module)
            if isinstance(leaf, Blank):
                shape = [_sized(side, batch) for side in leaf.shape]
                return torch.empty((), dtype=leaf.dtype, device=device).expand(shape)
            if isinstance(leaf, Tensor):
                return leaf.to(device)
            return device if isinstance(leaf, torch.device) else _sized(leaf, batch)

        for at in plan:
            step = self.steps[at]
            assert step.function
            args, kwargs = mapped(filled, (step.args, step.kwargs))
            if step.in_place:
                args = (args[0].clone(), *args[1:])
            before = REPLAYED.set(step.place)
            try:
                result = step.function(*args, **kwargs)
            finally:
                REPLAYED.reset(before)
            if self.branches.get(at, result) is not result:
                raise AdapterError(
                    f"{type(module).__name__} takes another branch of the `if` at {step.place} on "
                    "this input than on those that it was read with. Write it with torch.where, or "
                    "write an adapter: `vaeaudit adapter new NAME`."
                )
            result = args[0] if step.in_place else result
            values[at] = result.to(device) if isinstance(result, Tensor) else result
            for need in self.needs[at]:
                if last_use[need] == at and need not in keep:
                    values.pop(need, None)
        return values


def _sized(value: Any, batch: int) -> Any:
    return value.fixed + value.each * batch if isinstance(value, PerInput) else value
