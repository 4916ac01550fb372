"""`adapter new`: write an installable adapter package with a passing test."""

import re
import shutil
from importlib.resources import files
from pathlib import Path
from string import Template

from vaeaudit.errors import InputError

MAX_NAME_LENGTH = 60
_PLACES = {
    "pyproject.toml": "pyproject.toml",
    "README.md": "README.md",
    "adapter.py": "src/{package}/__init__.py",
    "test_adapter.py": "tests/test_adapter.py",
}


def plugin_name(name: str) -> str:
    """Return what `--adapter` will take for a package that the user calls `name`."""
    if len(name) > MAX_NAME_LENGTH or not re.fullmatch(r"[A-Za-z]([-_]?[A-Za-z0-9])*", name):
        raise InputError(
            f"Cannot use {name!r} as a name. Write at most {MAX_NAME_LENGTH} ASCII letters, "
            "digits and single hyphens, starting with a letter: my-vae."
        )
    return re.sub(r"^vaeaudit-(?=[a-z])", "", name.lower().replace("_", "-"))


def write_package(name: str, folder: Path) -> None:
    """Create `folder`, with a package that registers the adapter `name` (see `plugin_name`)."""
    words = name.split("-")
    values = {
        "name": name,
        "package": "_".join(["vaeaudit", *words]),
        "adapter": "".join(word.capitalize() for word in words) + "Adapter",
    }
    try:
        folder.mkdir(parents=True)
    except OSError as error:
        raise InputError(
            f"Cannot create {folder}: {error.strerror}. Choose another name or folder."
        ) from error
    try:
        for template, place in _PLACES.items():
            text = (files(__package__) / "templates" / f"{template}.template").read_text("utf-8")
            path = folder / place.format_map(values)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(Template(text).substitute(values), encoding="utf-8")
    except OSError as error:
        shutil.rmtree(folder)
        raise InputError(f"Cannot write in {folder}: {error.strerror}. Choose another.") from error
