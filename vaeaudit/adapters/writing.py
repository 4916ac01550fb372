"""Hand a model back with some weights changed, in the form in which it came.

An adapter may have renamed, prefixed or reshaped its weights, so each is found in the original by
its values. Two optional members of an adapter serve this: `files`, the files of a model folder by
name, and `unfolded(weights)`, the same model with parameters that are the checkpoint's own.
"""

import os
import shutil
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from vaeaudit.adapters.checkpoint.rewriting import Rewritable, save_tensors
from vaeaudit.adapters.plain import Conventions, PlainModule, as_adapter
from vaeaudit.adapters.plain.calls import duplicated
from vaeaudit.adapters.registry import Origin, load_adapter, origin_of
from vaeaudit.adapters.weights import as_saved, weights_in
from vaeaudit.common.hashing import hash_array
from vaeaudit.errors import InputError
from vaeaudit.model.adapter import Adapter

MODEL, TENSORS = "model", "model.safetensors"
_WEIGHT_FILES = (".safetensors", ".pt", ".pth", ".bin", ".ckpt")


class Copy(ABC):
    """A copy of a model's stored weights, which can be changed, written and loaded."""

    #: The tensors by name, in their stored types. Changing one changes what is written.
    weights: dict[str, Tensor]
    #: What `write` puts into a folder.
    names: list[str]

    @abstractmethod
    def write(self, folder: Path) -> None: ...

    @abstractmethod
    def loaded(self, folder: Path, name: str) -> Adapter:
        """Return the model that `write` put there under one of `names`."""

    def module(self, loaded: Adapter) -> nn.Module:
        """Return the changed model as the kind of object that the user gave."""
        return loaded

    def trainable(self, adapter: Adapter) -> Adapter:
        unfolded = getattr(adapter, "unfolded", None)
        return unfolded(self.weights) if unfolded else adapter

    def places(self, adapter: Adapter, names: list[str]) -> dict[str, list[Tensor]]:
        """Return where those parameters of `adapter` are stored, as far as that is certain."""
        parameters = dict(adapter.named_parameters(remove_duplicate=False))
        sizes = {parameters[name].numel() for name in names}
        stored = defaultdict(list)
        for key, tensor in self.weights.items():
            if tensor.numel() in sizes and tensor.is_floating_point():
                stored[_digest(tensor)].append(key)
        found = {}
        for name in names:
            equal = stored[_digest(parameters[name])]
            aliases = [alias for alias, other in parameters.items() if other is parameters[name]]
            keys = {key for alias in aliases for key in _most_alike(alias, equal)}
            if 0 < len(keys) <= len(aliases):
                found[name] = [self.weights[key] for key in keys]
        return found


def copy_of(given: nn.Module, adapter: Adapter) -> Copy:
    """Return a copy of the files that `adapter` was loaded from, or else of the object `given`."""
    model = origin_of(adapter).model
    if model is None:
        return _Object(given, adapter)
    if files := getattr(adapter, "files", None):
        return _Folder(adapter, files)
    if os.path.isdir(model):  # noqa: PTH112 (never raises)
        inside = (file for file in Path(model).rglob("*") if file.is_file())
        return _Folder(adapter, {str(file.relative_to(model)): file for file in inside})
    return _File(adapter, Path(model))


class _File(Copy):
    def __init__(self, adapter: Adapter, path: Path) -> None:
        self._origin, self._file = origin_of(adapter), Rewritable(path)
        self.weights = _weights_of(self._file, adapter)
        suffix = path.suffix if path.suffix in _WEIGHT_FILES[1:] else ".pt"
        self.names = [TENSORS] if self._file.is_safetensors else [TENSORS, MODEL + suffix]

    def write(self, folder: Path) -> None:
        self._file.write(folder / self.names[-1])
        if not self._file.is_safetensors:
            save_tensors(as_saved(self._file.content, self.weights), folder / TENSORS)

    def loaded(self, folder: Path, name: str) -> Adapter:
        # Only the file in the original's format can still hold two copies of the weights.
        return _load(self._origin, folder / name, *([] if name == self.names[-1] else ["weights"]))


class _Folder(Copy):
    def __init__(self, adapter: Adapter, files: Mapping[str, Path]) -> None:
        self._origin, self._files, self.names = origin_of(adapter), files, [MODEL]
        self._stored, self.weights = {}, {}
        for name in (name for name in files if name.endswith(_WEIGHT_FILES)):
            # What holds no weights, as a scheduler's state, is copied like any other file.
            with suppress(InputError):
                file = Rewritable(files[name])
                self.weights |= {f"{name}.{n}": t for n, t in _weights_of(file, adapter).items()}
                self._stored[name] = file

    def write(self, folder: Path) -> None:
        for name, source in self._files.items():
            (target := folder / MODEL / name).parent.mkdir(parents=True, exist_ok=True)
            file = self._stored.get(name)
            (file.write if file else partial(shutil.copyfile, source))(target)

    def loaded(self, folder: Path, name: str) -> Adapter:
        return _load(self._origin, folder / name, "revision", "subfolder")


class _Object(Copy):
    def __init__(self, given: nn.Module, adapter: Adapter) -> None:
        if hasattr(adapter, "unfolded"):
            raise InputError(
                f"{type(adapter).__name__} does not keep its weights as they were stored. Load the "
                "model with vaeaudit.load_adapter(path)."
            )
        self._module, self.names = duplicated(given), [TENSORS]
        self._conventions = (
            adapter.conventions if isinstance(adapter, PlainModule) else Conventions()
        )
        state = self._module.state_dict()
        self.weights = {name: t for name, t in state.items() if isinstance(t, Tensor)}

    def write(self, folder: Path) -> None:
        save_tensors(self.weights, folder / TENSORS)

    def loaded(self, folder: Path, name: str) -> Adapter:
        if isinstance(self._module, Adapter):
            return self._module
        options: dict[str, Any] = self._conventions.as_options()
        return as_adapter(self._module, **options)

    def module(self, loaded: Adapter) -> nn.Module:
        return self._module


def _weights_of(file: Rewritable, adapter: Adapter) -> dict[str, Tensor]:
    # The adapter has loaded, so without a choice both copies are the same to it.
    chosen = str(origin_of(adapter).options.get("weights", "raw"))
    return weights_in(file.content, str(file.path), weights=chosen)


def _load(origin: Origin, path: Path, *without: str) -> Adapter:
    options: dict[str, Any] = {n: v for n, v in origin.options.items() if n not in without}
    return load_adapter(path, origin.adapter, **options)


def _digest(tensor: Tensor) -> str:
    return hash_array(tensor.detach().to("cpu", torch.float32).flatten().numpy())


def _most_alike(name: str, keys: list[str]) -> list[str]:
    """Return the keys that end most like `name`."""
    ends = (zip(name.split(".")[::-1], key.split(".")[::-1], strict=False) for key in keys)
    lengths = [sum(accumulate((a == b for a, b in pairs), min)) for pairs in ends]
    return [key for key, length in zip(keys, lengths, strict=True) if length == max(lengths)]
