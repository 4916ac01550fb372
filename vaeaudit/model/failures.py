"""Say where a user's code went wrong."""

import sysconfig
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch

from vaeaudit.errors import AdapterError, InputError


@contextmanager
def users_code(doing: str) -> Iterator[None]:
    """Turn whatever an adapter's code raises into an AdapterError with its file and line."""
    try:
        yield
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        raise AdapterError(f"{doing} failed{describe_failure(error)}") from error


def describe_failure(error: BaseException) -> str:
    """Return " at FILE:LINE with TYPE: MESSAGE", for the last line that the user wrote."""
    if isinstance(error, SyntaxError):
        return f" at {error.filename}:{error.lineno} with {type(error).__name__}: {error.msg}"
    ours = (str(Path(__file__).parents[1]), str(Path(torch.__file__).parent))
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if not any(Path(frame.filename).is_relative_to(folder) for folder in ours)
        and not frame.filename.startswith("<")
    ]
    installed = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib"))
    # An installed plugin has no line outside site-packages: there its first line is the clue.
    written = [frame for frame in frames if not frame.filename.startswith(installed)]
    called = [frame for frame in frames if frame.filename.startswith(installed[1])]
    places = written[-1:] or called[:1]
    place = "".join(f" at {frame.filename}:{frame.lineno}" for frame in places)
    # torch's messages go on to print whole tensors.
    message = str(error).strip().partition("\n")[0][:300].removesuffix(".")
    return f"{place} with {type(error).__name__}: {message}"
