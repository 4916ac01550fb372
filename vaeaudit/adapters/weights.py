"""Find the weights in a checkpoint and load them strictly."""

import os
from collections.abc import Collection, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from vaeaudit.adapters.checkpoint import read_checkpoint, require_memory
from vaeaudit.errors import InputError

# Where Lightning and common training loops keep the weights.
_CONTAINERS = ("state_dict", "model_state_dict", "model")
# Added to keys by DataParallel and torch.compile, at any depth.
_WRAPPERS = ("module", "_orig_mod")


def read_weights(path: str | os.PathLike[str]) -> dict[str, Tensor]:
    """Return a checkpoint's tensors by name, without `module.` and `_orig_mod.` in the names."""
    return weights_in(read_checkpoint(path), str(path))


def weights_in(checkpoint: Any, source: str) -> dict[str, Tensor]:
    """Do what `read_weights` does for a checkpoint that is already read from `source`."""
    if not isinstance(checkpoint, Mapping):
        raise InputError(
            f"{source} holds a pickled {type(checkpoint).__name__}, not weights by name. Save "
            "them with torch.save(model.state_dict(), path)."
        )
    nested = (checkpoint.get(key) for key in _CONTAINERS)
    state = next((entry for entry in nested if isinstance(entry, Mapping)), checkpoint)
    tensors = {str(key): value for key, value in state.items() if isinstance(value, Tensor)}
    if not tensors:
        raise InputError(
            f"{source} holds no weights, at its top or under {', '.join(_CONTAINERS)}. Save "
            "them with torch.save(model.state_dict(), path)."
        )
    # A view with stride 0 can claim any size from a few stored bytes.
    claims = (t.nbytes if t.is_contiguous() else 4 * t.numel() for t in tensors.values())
    require_memory(sum(claims), source)
    weights = {_unwrapped(key): tensor for key, tensor in tensors.items()}
    if len(weights) < len(tensors):
        raise InputError(
            f"{source} holds some weights twice, with and without 'module.' or '_orig_mod.' in "
            "their names. Save one copy of the model."
        )
    return weights


def load_weights(module: nn.Module, weights: Mapping[str, Tensor], source: str) -> None:
    """Copy `weights` into `module`. Any missing, extra, misshapen or non-finite one is refused.

    A module built under `torch.device("meta")` gets its memory only once the weights fit it.
    """
    slots = module.state_dict()
    shapes = {_unwrapped(key): tuple(slot.shape) for key, slot in slots.items()}
    require_weights(weights, shapes, source)
    state = {key: weights[_unwrapped(key)] for key in slots}
    unallocated = any(slot.is_meta for slot in slots.values())
    if unallocated:
        require_memory(sum(slot.nbytes for slot in slots.values()), source)
        # A copy, since a mapped file may be overwritten while the audit runs.
        state = {
            key: torch.empty_like(slot, device="cpu").copy_(state[key].detach())
            for key, slot in slots.items()
        }
    module.load_state_dict(state, assign=unallocated)


def require_weights(
    weights: Mapping[str, Tensor], shapes: Mapping[str, tuple[int, ...]], source: str
) -> None:
    """Refuse `weights` unless they are finite and have exactly the names and sizes in `shapes`."""
    if missing := [name for name in shapes if name not in weights]:
        raise InputError(
            f"{source} lacks {_listed(missing)}. Use a whole checkpoint of this model."
        )
    if extra := [name for name in weights if name not in shapes]:
        raise InputError(
            f"{source} holds {_listed(extra)}, which this model has no place for. Use the "
            "adapter of the model that wrote it."
        )
    for name, shape in shapes.items():
        if weights[name].shape != shape:
            raise InputError(
                f"The weight {name} in {source} has shape {tuple(weights[name].shape)}, not "
                f"{shape}. Use the adapter of the model that wrote it."
            )
        if not torch.isfinite(weights[name].float()).all():
            raise InputError(
                f"The weight {name} in {source} holds NaN or infinite values. Use a checkpoint "
                "from before training diverged."
            )


def _unwrapped(key: str) -> str:
    return ".".join(part for part in key.split(".") if part not in _WRAPPERS)


def _listed(names: Collection[str]) -> str:
    first, *rest = names
    return f"the weight {first}" + (f" and {len(rest)} more" if rest else "")
