"""The code that an adapter is made of, so that work is not resumed after it was edited."""

import ast
import hashlib
import inspect
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from importlib.util import resolve_name
from pathlib import Path

from torch import nn

from vaeaudit.adapters.plain.adapter import PlainModule
from vaeaudit.common.hashing import hash_path
from vaeaudit.model.adapter import Adapter

_INSTALLED = (Path(sysconfig.get_path("stdlib")), Path(__file__).parents[1])


def code_sha256(adapter: Adapter) -> str | None:
    """Hash the class of a plain module: its name and its files. None for any other adapter."""
    if not isinstance(adapter, PlainModule):
        return None
    parts = [type(adapter.net).__qualname__, *source_sha256(adapter.net)]
    return hashlib.sha256(" ".join(parts).encode()).hexdigest()


def source_sha256(adapter: nn.Module) -> list[str]:
    """Hash the files of the adapter's and its layers' classes, and the user's that they import."""
    packages: dict[Path, str | None] = {}
    for kind in {base for module in adapter.modules() for base in type(module).__mro__}:
        # By their functions, since a file given to --adapter need not be an importable module.
        for _, function in inspect.getmembers_static(kind, inspect.isfunction):
            if not (function.__module__ or "").startswith("torch."):
                file = Path(function.__code__.co_filename)
                packages[file] = function.__globals__.get("__package__")
    unread = [file for file in packages if _is_users(file)]
    while unread:
        file = unread.pop()
        for name in _imported_by(file, packages[file]):
            module = getattr(sys.modules.get(name), "__dict__", {})
            imported = Path(module.get("__file__") or "")
            if imported not in packages and _is_users(imported):
                packages[imported] = module.get("__package__")
                unread.append(imported)
    return sorted(hash_path(file) for file in packages if file.is_file())


def _is_users(file: Path) -> bool:
    installed = any(map(file.is_relative_to, _INSTALLED))
    installed |= not {"site-packages", "dist-packages"}.isdisjoint(file.parts)
    return file.suffix == ".py" and file.is_file() and not installed


def _imported_by(file: Path, package: str | None) -> Iterator[str]:
    try:
        tree = ast.parse(file.read_bytes())
    except SyntaxError:
        # It is being edited, which its own hash shows.
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            # A relative import that cannot be resolved is in a branch that did not run.
            with suppress(ImportError):
                base = resolve_name("." * node.level + (node.module or ""), package)
                yield from (base, *(f"{base}.{alias.name}" for alias in node.names))
