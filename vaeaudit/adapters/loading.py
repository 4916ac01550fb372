"""Import the class that `--adapter` names, and say where a user's code went wrong."""

import importlib
import sys
from pathlib import Path
from types import ModuleType
from typing import TypeGuard

from torch import nn

from vaeaudit.common.validation import suggestion
from vaeaudit.errors import AdapterError
from vaeaudit.model.adapter import Adapter
from vaeaudit.runtime.user_code import FILE_MODULE_PREFIX, make_importable, run_file, users_code


def import_adapter(spec: str) -> type[nn.Module]:
    """Return the adapter or plain module class in `file.py:Class` or `module:Class`.

    An only adapter needs no name, nor does an only module in a file without adapters.
    """
    source, _, name = spec.rpartition(":")
    # A Windows drive letter ends in a colon too.
    if not source or not all(part.isidentifier() for part in name.split(".")):
        source, name = spec, ""
    module = run_file(Path(source)) if source.lower().endswith(".py") else _import(source)
    classes = {
        key: value
        for key, value in vars(module).items()
        if _is_module(value) and value.__module__.startswith(module.__name__)
    }
    defined = [key for key, value in classes.items() if issubclass(value, Adapter)] or [*classes]
    if not name and len(defined) == 1:
        name = defined[0]
    found: object = module
    for part in name.split("."):
        found = getattr(found, part, None)
    if found is None:
        if not defined:
            raise AdapterError(
                f"{source} defines no subclass of torch.nn.Module or vaeaudit.Adapter. Add one."
            )
        cause = f"has no class {name!r}" if name else f"has several classes: write {source}:Class"
        raise AdapterError(f"{source} {cause}. {suggestion(name, defined)}")
    return found if _is_module(found) else require_adapter_class(found, spec)


def require_adapter_class(found: object, spec: str) -> type[Adapter]:
    """Return `found`, which `spec` led to, if it is an adapter class."""
    if isinstance(found, type) and issubclass(found, Adapter):
        return found
    raise AdapterError(
        f"{spec} is not a subclass of vaeaudit.Adapter. Name a class of torch.nn.Module with "
        "--adapter, or wrap the network in an adapter; "
        "`vaeaudit adapter new NAME` writes an example."
    )


def spec_of(adapter_class: type[nn.Module]) -> str:
    """Return the `file.py:Class` or `module:Class` that leads to `adapter_class`."""
    source = adapter_class.__module__
    if source == "__main__" or source.startswith(FILE_MODULE_PREFIX):
        source = getattr(sys.modules.get(source), "__file__", source)
    return f"{source}:{adapter_class.__qualname__}"


def _import(name: str) -> ModuleType:
    make_importable(Path.cwd())
    with users_code(f"Importing {name}"):
        try:
            return importlib.import_module(name)
        except ModuleNotFoundError as error:
            if f"{name}.".startswith(f"{error.name}."):
                raise AdapterError(
                    f"There is no module {name!r}. Install it, or give --adapter file.py:Class."
                ) from error
            raise


def _is_module(value: object) -> TypeGuard[type[nn.Module]]:
    return isinstance(value, type) and issubclass(value, nn.Module)
