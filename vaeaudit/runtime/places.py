"""Say which line of a model's code is running."""

import inspect
from contextvars import ContextVar
from pathlib import Path

import torch

_TORCH = str(Path(torch.__file__).parent)

#: While a recorded operation is replayed, the FILE:LINE at which the model made it.
REPLAYED: ContextVar[str] = ContextVar("replayed", default="")


def caller(*beyond: str) -> tuple[Path, str]:
    """Return the file and FILE:LINE of the latest call from outside torch and `beyond`."""
    frame = inspect.currentframe()
    while frame and frame.f_code.co_filename.startswith((_TORCH, __file__, *beyond)):
        frame = frame.f_back
    assert frame
    file = Path(frame.f_code.co_filename)
    return file, f"{file.name}:{frame.f_lineno}"
