"""The places in a model's code that the probes name, and the steps that happen there."""

from dataclasses import dataclass
from pathlib import Path

from torch import Tensor

from vaeaudit.runtime.places import REPLAYED, caller

_PACKAGE = Path(__file__).parents[2]
_WATCHER = (__file__, str(Path(__file__).with_name("bridges.py")))


@dataclass(frozen=True, order=True)
class Site:
    """One operation in a model's code."""

    place: str
    operation: str
    #: Of one input's values there, which tells apart the layers of one Sequential.
    shape: tuple[int, ...]

    def __str__(self) -> str:
        return f"{self.operation}() at {self.place}"


#: A site, and how often the pass had been there before.
Turn = tuple[Site, int]


@dataclass(frozen=True)
class Step:
    """Values that jump as the input changes, and smooth ones that make them jump, if known."""

    turn: Turn
    outcome: Tensor
    lever: Tensor | None
    #: The lever is a mask's stand-in.
    is_mask: bool = False


def site_of(operation: str, value: Tensor) -> Site | None:
    """Return where the model makes this call, or None if the audit itself makes it."""
    file, place = caller(*_WATCHER)
    if file.is_relative_to(_PACKAGE) and not file.is_relative_to(_PACKAGE / "adapters"):
        return None
    return Site(REPLAYED.get() or place, operation, tuple(value.shape[1:]))
