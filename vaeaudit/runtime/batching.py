"""Send many inputs through a model in batches that fit."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from vaeaudit.runtime.deadline import stop_if_late

Columns = dict[str, Tensor]


@dataclass
class Batches:
    """Splits work into batches of `size`, which halves whenever the GPU runs out of memory."""

    size: int

    def columns(self, compute: Callable[[slice], Columns], count: int, *, cost: int = 1) -> Columns:
        """Join what `compute` returns for slices of `count` items, each worth `cost` inputs."""
        parts: list[Columns] = []
        done = 0
        while done < count:
            stop_if_late()
            # Even batches: a last one of a few inputs would cost nearly as much as a full one.
            batches = -((done - count) // max(1, self.size // cost))
            taken = -((done - count) // batches)
            try:
                parts.append(compute(slice(done, done + taken)))
                done += taken
            except torch.OutOfMemoryError:
                if self.size == 1:
                    raise
                self.size = max(1, min(self.size, taken * cost) // 2)
        return joined(parts)

    def map(self, compute: Callable[[slice], Tensor], count: int, *, cost: int = 1) -> Tensor:
        """Do what `columns` does for a single tensor."""
        return self.columns(lambda part: {"": compute(part)}, count, cost=cost)[""]


def joined(parts: list[Columns]) -> Columns:
    """Join tensors of the same name along their first axis."""
    if len(parts) == 1:
        return parts[0]
    return {name: torch.cat([part[name] for part in parts]) for name in parts[0]}


def flat(values: Tensor) -> Tensor:
    """Return `values` as (batch, everything else)."""
    return values.reshape(len(values), -1)
