"""What a model says of its inputs. This is all that the readers know of it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from torch import Generator, Tensor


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
    reconstruct: Callable[[Tensor], Tensor]
