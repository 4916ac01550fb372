"""What the data readers hand to the audit."""

from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import compress
from typing import Any

import torch
from torch import Tensor


@dataclass(frozen=True)
class Inputs:
    """Prepared inputs, ready for the model."""

    #: float32, (count, *input_shape), on the CPU, finite and inside the space's range.
    values: Tensor
    #: Where each came from, relative to the data: `coat/17.png`, `images.npy[17]`, `a.csv:18`.
    names: list[str]
    labels: list[str | None]
    #: For each, reads it again as it was decoded, before any preparation. Empty without data.
    originals: list[Callable[[], Tensor]] = field(default_factory=list)
    #: For a conditional model: classes as int64 (count,), or columns as float32 (count, k).
    conditions: Tensor | None = None

    @staticmethod
    def of(values: Tensor, y: Tensor | None = None) -> Inputs:
        """Return inputs without names or labels."""
        conditions = y if y is not None and y.shape[1:] != (0,) else None
        return Inputs(values, [""] * len(values), [None] * len(values), conditions=conditions)

    @property
    def y(self) -> Tensor:
        """`conditions`, or an empty row for each input."""
        return torch.empty(len(self.values), 0) if self.conditions is None else self.conditions

    def where(self, keep: list[bool]) -> Inputs:
        lists: list[list[Any]] = [self.names, self.labels, self.originals]
        names, labels, originals = (list(compress(each, keep)) for each in lists)
        conditions = None if self.conditions is None else self.conditions[keep]
        return Inputs(self.values[keep], names, labels, originals, conditions)

    @staticmethod
    def joined(parts: list[Inputs]) -> Inputs:
        conditions = [part.conditions for part in parts if part.conditions is not None]
        return Inputs(
            torch.cat([part.values for part in parts]),
            [name for part in parts for name in part.names],
            [label for part in parts for label in part.labels],
            [original for part in parts for original in part.originals],
            torch.cat(conditions) if conditions else None,
        )


@dataclass(frozen=True)
class Space:
    """What an attacker may do to an input. Every tensor broadcasts to `input_shape`."""

    #: The valid range; infinite where it is open.
    low: Tensor
    high: Tensor
    #: The unit of budgets and of RMSE: from black to white for images. Positive, also if frozen.
    scale: Tensor
    #: True where a value cannot be changed.
    frozen: Tensor
    #: Names along the first axis of an input that is not an image.
    features: list[str] | None

    def to(self, device: torch.device) -> Space:
        low, high, scale, frozen = (
            t.to(device) for t in (self.low, self.high, self.scale, self.frozen)
        )
        return Space(low, high, scale, frozen, self.features)


@dataclass(frozen=True)
class Draw:
    """The inputs of one audit. No two of the three sets share an input, or a row of a series."""

    references: Inputs
    targets: Inputs
    #: For the detector's threshold. Fewer than asked for if the data ran out.
    calibration: Inputs
    space: Space
    #: The data as the user named it, and how many inputs it holds.
    name: str
    available: int
    #: A sentence for each resize or conversion.
    notes: list[str]
    #: The inputs are samples from the model's own prior.
    generated: bool = False
    #: Real anomalies, for the `conceal` attack.
    anomalies: Inputs | None = None
