"""Run a file of the user's, and say where their code went wrong."""

import hashlib
import importlib
import sys
import sysconfig
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import module_from_spec
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from vaeaudit.errors import AdapterError, InputError

FILE_MODULE_PREFIX = "_vaeaudit_adapter_"


@contextmanager
def users_code(doing: str) -> Iterator[None]:
    """Turn whatever an adapter's code raises into an AdapterError with its file and line."""
    try:
        yield
    except InputError, torch.OutOfMemoryError:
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


def run_file(path: Path) -> ModuleType:
    if not path.is_file():
        raise AdapterError(f"There is no file {path}. Check the path.")
    path = path.resolve()
    # Its own name could be that of a module which is already imported.
    name = FILE_MODULE_PREFIX + hashlib.sha256(bytes(path)).hexdigest()[:12]
    module = module_from_spec(ModuleSpec(name, SourceFileLoader(name, str(path))))
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    make_importable(path.parent)
    make_importable(Path.cwd())
    with users_code(f"Importing {path.name}"):
        exec(compile(path.read_bytes(), path, "exec"), vars(module))
    return module


def make_importable(folder: Path) -> None:
    """Let an adapter import the model's code from `folder`."""
    if str(folder) not in sys.path:
        # Last, so that a stray file there cannot take the place of an installed package.
        sys.path.append(str(folder))
    importlib.invalidate_caches()


def function_in(file: str, name: str) -> Callable[..., Any]:
    if not callable(function := getattr(run_file(Path(file)), name, None)):
        raise AdapterError(f"{file} has no function {name!r}. Check the name.")
    return function
