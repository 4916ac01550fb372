"""Read .safetensors files."""

from pathlib import Path

from safetensors import safe_open

from vaeaudit.data.arrays.keys import choose_arrays
from vaeaudit.data.arrays.stored import StoredArray
from vaeaudit.data.source import Request


def read(path: Path, request: Request) -> StoredArray:
    with safe_open(path, "pt") as file:
        inputs, labels, notes = choose_arrays(file.keys(), path)
        get = file.get_tensor
        return StoredArray(path.name, get(inputs), get(labels) if labels else None, notes)
