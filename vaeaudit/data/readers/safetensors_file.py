"""Read .safetensors files."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from safetensors import safe_open

from vaeaudit.data.arrays.keys import choose_arrays
from vaeaudit.data.arrays.stored import StoredArray
from vaeaudit.data.source import Request


def read(path: Path, request: Request) -> StoredArray:
    with _openable(path) as name, safe_open(name, "pt") as file:
        keys = file.keys()
        shapes = {key: file.get_slice(key).get_shape() for key in keys}
        inputs, labels, notes = choose_arrays(shapes, path, request)
        get = file.get_tensor
        return StoredArray(path.name, get(inputs), get(labels) if labels else None, notes)


@contextmanager
def _openable(path: Path) -> Iterator[Path]:
    """Yield `path`, or a link to it if it is not UTF-8, which safetensors demands."""
    if str(path).encode(errors="replace").decode() == str(path):
        yield path
        return
    with TemporaryDirectory() as folder:
        (link := Path(folder, "data.safetensors")).symlink_to(path.absolute())
        yield link
