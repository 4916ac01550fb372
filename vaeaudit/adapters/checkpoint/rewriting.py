"""Write a checkpoint again with other values in its tensors, and all else as it was.

Its pickle is copied byte for byte, so objects that could not be read without their code survive.
"""

import shutil
import zipfile
from collections.abc import Mapping
from pathlib import Path

import torch
from safetensors import safe_open
from safetensors.torch import save
from torch import Tensor

from vaeaudit.adapters.checkpoint.files import read_with_storages

# The older non-zip format ends with the storages in the order of their keys, each after its size.
_SIZE_BYTES = 8


class Rewritable:
    """Change the tensors of `content` in place, and `write`. The file itself is only read."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.content, self._storages = read_with_storages(path)

    @property
    def is_safetensors(self) -> bool:
        return not self._storages

    def write(self, target: Path) -> None:
        if self.is_safetensors:
            with safe_open(self.path, "pt") as file:
                save_tensors(self.content, target, file.metadata())
            return
        with self.path.open("rb") as stored:
            zipped = stored.read(2) == b"PK"
        (self._write_zip if zipped else self._write_legacy)(target)

    def _write_zip(self, target: Path) -> None:
        with zipfile.ZipFile(self.path) as old, zipfile.ZipFile(target, "w") as new:
            for entry in old.infolist():
                key = entry.filename.partition("/data/")[2]
                content = self._bytes(key) if key in self._storages else old.read(entry)
                # torch maps tensors where they lie, and so wants them aligned.
                info = zipfile.ZipInfo(entry.filename, entry.date_time)
                info.file_size, info.CRC = len(content), 0
                info.extra = b"FB\0\0"
                zip64 = len(content) * 1.05 > zipfile.ZIP64_LIMIT
                padding = -(new.start_dir + len(info.FileHeader(zip64))) % 64
                info.extra = b"FB" + padding.to_bytes(2, "little") + b"Z" * padding
                new.writestr(info, content)

    def _write_legacy(self, target: Path) -> None:
        shutil.copyfile(self.path, target)
        with target.open("r+b") as file:
            file.seek(-sum(_SIZE_BYTES + part.nbytes() for part in self._storages.values()), 2)
            for key in sorted(self._storages):
                file.seek(_SIZE_BYTES, 1)
                file.write(self._bytes(key))

    def _bytes(self, key: str) -> bytes:
        return torch.empty(0, dtype=torch.uint8).set_(self._storages[key]).numpy().tobytes()


def save_tensors(
    tensors: Mapping[str, Tensor], target: Path, metadata: dict[str, str] | None = None
) -> None:
    """Write safetensors, which takes neither shared memory nor another layout."""
    layout = torch.contiguous_format
    copies = {name: t.detach().cpu().clone(memory_format=layout) for name, t in tensors.items()}
    # save_file would make it readable by its owner alone.
    target.write_bytes(save(copies, metadata))
