"""Identify models and inputs by content."""

import hashlib
from collections.abc import Mapping
from pathlib import Path

import numpy as np


def hash_path(path: Path) -> str:
    """Return the SHA-256 of a file, or one of a folder's visible files and their names."""
    if not path.is_dir():
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    digest = hashlib.sha256()
    for entry in sorted(path.iterdir()):
        if not entry.name.startswith("."):
            digest.update(f"{entry.name!a} {hash_path(entry)}\n".encode())
    return digest.hexdigest()


def hash_array(values: np.ndarray) -> str:
    """Return the SHA-256 of an array's shape and values."""
    return hash_arrays({"": values})


def hash_arrays(arrays: Mapping[str, np.ndarray]) -> str:
    """Return one SHA-256 of the names, shapes and values of `arrays`."""
    digest = hashlib.sha256()
    for name in sorted(arrays):
        digest.update(f"{name} {arrays[name].shape}\n".encode())
        digest.update(arrays[name].tobytes())
    return digest.hexdigest()
