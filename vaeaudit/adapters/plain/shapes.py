"""Find the shape of input that both the module and the data have."""

import math
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

import numpy as np
from torch import Tensor, nn

from vaeaudit.adapters.plain.calls import JOINED, LAYOUTS
from vaeaudit.adapters.plain.conventions import Conventions
from vaeaudit.adapters.plain.graph import Unreadable
from vaeaudit.adapters.plain.network import Network
from vaeaudit.adapters.plain.reading import read
from vaeaudit.catalog.settings import DataSettings
from vaeaudit.data.dataset import Dataset, open_dataset
from vaeaudit.data.spec import InputSpec, UnitBounds
from vaeaudit.errors import AdapterError, InputError
from vaeaudit.runtime.hardware import require_memory

Shape = tuple[int, ...]

_SIDES = (8, 16, 28, 32, 48, 64, 96, 128, 224, 256)
_GIVE_SHAPE = "Give the shape that it was trained on, as --input-shape 3,64,64."


def opened(
    name: str,
    shape: Shape,
    data: Any,
    settings: DataSettings,
    prepare: Any = None,
    conditional: bool = False,
    bounds: UnitBounds | None = None,
) -> Dataset:
    spec = InputSpec(
        name,
        shape,
        bounds,
        None,
        None,
        prepare,
        lambda *_: None,
        lambda x, _: x,
        conditional or bool(settings.condition),
    )
    return open_dataset(spec, data, settings)


def spread_over(dataset: Dataset, count: int) -> np.ndarray:
    return np.unique(np.linspace(0, len(dataset) - 1, count).astype(np.int64))


def network_for(
    module: nn.Module, given: Conventions, data: Any, settings: DataSettings
) -> Network:
    """Read `module` on the shape that is given, the data's own, or the only one that it takes."""
    name = type(module).__name__
    faults: list[tuple[Shape, Unreadable]] = []

    def fitting(shapes: list[Shape]) -> Iterator[Network]:
        for shape in dict.fromkeys(shapes):
            require_memory(4 * math.prod(shape), f"One input of shape {shape}")
            try:
                yield read(module, shape, given.posterior)
            except Unreadable as fault:
                if fault.found_code:
                    raise fault.refusal(name) from None
                faults.append((shape, fault))

    if given.input_shape:
        own, others = [given.input_shape], []
    elif data is None:
        if not _has(module, nn.Conv2d):
            raise AdapterError(
                f"{name} does not say what its inputs are. Give --data, or --input-shape."
            )
        own, others = [], _image_shapes(module)
    else:
        own, others = _shapes_of(module, data, settings)
    if not given.input_shape and (width := _width_of_steps(module)) and own == [(width,)]:
        # Each row is one step of a series. Only the module's own code can say that one is enough.
        with suppress(Unreadable):
            if (network := read(module, own[0], given.posterior)).call.method != JOINED:
                return network
        raise AdapterError(
            f"{name} takes windows of several rows, and does not say how many. Give the length "
            f"that it was trained on, as --window 50 or --input-shape {width},50. If it takes "
            f"single rows, give --input-shape {width}."
        )
    found = list(fitting(own))
    if found:
        # A network that flattens a window takes either order, and means that of the data.
        if len({network.call.layout for network in found}) == 1:
            return found[0]
        # Convolutions take the channels first. Other layers work along the last axis.
        first = _has(module, nn.Conv1d)
        return min(found, key=lambda network: (network.call.layout == LAYOUTS[0]) != first)
    found = list(islice(fitting(others), 2))
    if len(found) == 1:
        return found[0]
    if found:
        raise AdapterError(
            f"{name} takes inputs of several shapes, such as {found[0].shape} and "
            f"{found[1].shape}, and the data does not settle which. {_GIVE_SHAPE}"
        )
    shape, fault = faults[0]
    raise AdapterError(
        f"Cannot read {name} on inputs of shape {shape}: {fault}. {_GIVE_SHAPE} If that is the "
        "one, write an adapter: `vaeaudit adapter new NAME`."
    )


def _shapes_of(
    module: nn.Module, data: Any, settings: DataSettings
) -> tuple[list[Shape], list[Shape]]:
    """Return the shapes that the data has as it is, and those that it can be brought to."""
    name = type(module).__name__
    try:
        images = opened(name, (3, 8, 8), data, settings)
        originals = images.take(spread_over(images, 8)).originals
    except InputError as error:
        not_images = error
    else:
        sizes = {tuple(original().shape) for original in originals}
        channels, height, width = max(sizes)
        own: list[Shape] = []
        if len({size[1:] for size in sizes}) == 1:
            own = [(1 if channels < 3 else 3, height, width)]
            # Windows of values in [0, 1] look like grey images.
            if _has(module, nn.RNNBase, nn.Conv1d) and not _has(module, nn.Conv2d):
                with suppress(InputError):
                    return _series_shapes(module, data, settings)
            if (taken := _first_widths(module)[:1]) in ([1], [3], [4]):
                own.append((taken[0], height, width))
        return own, _image_shapes(module)
    try:
        return _series_shapes(module, data, settings)
    except InputError as error:
        raise (not_images if _has(module, nn.Conv2d) else error) from None


def _series_shapes(
    module: nn.Module, data: Any, settings: DataSettings
) -> tuple[list[Shape], list[Shape]]:
    seen: list[Shape] = []

    def look(x: Tensor) -> Tensor:
        seen.append(tuple(x.shape))
        raise InputError("Only the shape was wanted.")

    try:
        opened(type(module).__name__, (1,), data, settings, look).take([0])
    except InputError:
        if not seen:
            raise
    shape = seen[0]
    if len(shape) == 1:
        # A table may have columns that the model does not take, which its reader then names.
        return [shape], [(1, *shape), *((width,) for width in _first_widths(module)[:1])]
    return [shape, shape[::-1]] if len(shape) == 2 else [shape], []


def _has(module: nn.Module, *layers: type) -> bool:
    return any(isinstance(part, layers) for part in module.modules())


def _width_of_steps(module: nn.Module) -> int | None:
    """Return the features of each step, if the module's first layer works along time."""
    first = next((part for part in module.modules() if [*part.parameters(recurse=False)]), None)
    if isinstance(first, nn.RNNBase):
        return first.input_size
    return first.in_channels if isinstance(first, nn.Conv1d) else None


def _first_widths(module: nn.Module) -> list[int]:
    return [weight.shape[1] for weight in module.parameters() if weight.ndim > 1]


def _image_shapes(module: nn.Module) -> list[Shape]:
    sides = {side for weight in module.parameters() for side in weight.shape[:2]}
    shapes: list[Shape] = []
    for channels in (1, 3):
        flat = [math.isqrt(n // channels) for n in sides if n % channels == 0]
        flat = [side for side in flat if channels * side * side in sides and side > 4]
        shapes += [(channels, side, side) for side in sorted({*flat, *_SIDES})]
    return shapes
