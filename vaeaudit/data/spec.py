"""What a model says of its inputs. This is all that the readers know of it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Generator, Tensor

from vaeaudit.catalog.shapes import is_image
from vaeaudit.data.units.pixels import prepared_range
from vaeaudit.errors import AdapterError


class UnitBounds(tuple[float, float]):
    """The bounds (0, 1) of an adapter that itself takes images on to its model's units."""

    #: Brings a batch of images back from those units.
    from_model_units: Callable[[Tensor], Tensor]

    @classmethod
    def of(cls, from_model_units: Callable[[Tensor], Tensor]) -> UnitBounds:
        bounds = cls((0.0, 1.0))
        bounds.from_model_units = from_model_units
        return bounds


@dataclass(frozen=True)
class InputSpec:
    """The members are those of `vaeaudit.Adapter`. Its functions take and give CPU tensors."""

    #: Of the adapter, for messages.
    name: str
    input_shape: tuple[int, ...]
    bounds: Any
    scale: Any
    feature_names: Sequence[str] | None
    #: None unless the adapter has its own.
    prepare: Callable[[Tensor], Any] | None
    sample: Callable[[int, Generator], Tensor | None]
    #: Takes inputs and their conditions, which are None unless the model is conditional.
    reconstruct: Callable[[Tensor, Tensor | None], Tensor]
    conditional: bool = False

    @cached_property
    def is_image(self) -> bool:
        return is_image(self.input_shape)

    @cached_property
    def shape_in_data(self) -> tuple[int, ...]:
        """`input_shape`, less the spare axis of a series that is laid out for Conv2d."""
        shape = self.input_shape
        return (shape[0], math.prod(shape[1:])) if len(shape) == 3 and not self.is_image else shape

    @cached_property
    def features(self) -> list[str] | None:
        """`feature_names`, checked."""
        if (names := self.feature_names) is None or self.is_image:
            return None
        if not len(names) == len(set(names)) == (count := self.input_shape[0]):
            raise self.fault(f"feature_names must hold {count} different names, one a feature.")
        return [str(name) for name in names]

    @cached_property
    def valid_range(self) -> tuple[Tensor, Tensor]:
        """The lowest and highest valid value, on the CPU, broadcastable to `input_shape`."""
        return self.prepared_range or self._declared_range

    @cached_property
    def prepared_range(self) -> tuple[Tensor, Tensor] | None:
        """The range from black to white, if `prepare` shows one within the bounds."""
        if self.prepare is None or not self.is_image:
            return None
        binding = self.bounds is not None
        return prepared_range(self.prepare, self.input_shape, *self._declared_range, binding)

    @cached_property
    def needs_stretch(self) -> bool:
        """The model declares a range other than [0, 1], and does not scale to it itself."""
        low, high = self.valid_range
        return self.prepare is None and bool(((low != 0) | (high != 1)).any())

    @cached_property
    def _declared_range(self) -> tuple[Tensor, Tensor]:
        if (bounds := self.bounds) is None:
            bounds = (0.0, 1.0) if self.is_image else (-math.inf, math.inf)
        if isinstance(bounds, Sequence | Tensor) and len(bounds) == 2:
            low, high = (self.broadcastable("bounds", limit) for limit in bounds)
            if (low <= high).all():
                return low, high
        raise self.fault("bounds must be (low, high), with low at most high.")

    def along_features(self, values: Tensor) -> Tensor:
        return values.reshape(-1, *[1] * (len(self.input_shape) - 1))

    def broadcastable(self, member: str, declared: Any) -> Tensor:
        """Return a number, a value for each feature, or a full tensor, ready to broadcast."""
        shape = self.input_shape
        try:
            values = torch.as_tensor(declared).detach().to("cpu", torch.float32)
            values = self.along_features(values) if values.shape == shape[:1] else values
            values.expand(shape)
        except (RuntimeError, TypeError, ValueError) as error:
            raise self.fault(
                f"{member} does not fit inputs of shape {shape}. Use a number, or a tensor of "
                f"{shape[0]} values."
            ) from error
        return values

    def fault(self, message: str) -> AdapterError:
        return AdapterError(f"Adapter {self.name}: {message}")
