"""Find the weights in a checkpoint and load them strictly."""

import os
import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from vaeaudit.adapters.checkpoint import read_checkpoint
from vaeaudit.adapters.checkpoint.averages import WRAPPERS, Averages, averages_in, names_an_average
from vaeaudit.errors import InputError
from vaeaudit.runtime.hardware import require_memory

# Where Lightning and common training loops keep the weights.
_CONTAINERS = ("state_dict", "model_state_dict", "model", "params")
_MAX_NESTING = 3


@dataclass
class Choice:
    """Which copy of the weights `read_weights` gives an adapter, and what it met."""

    #: "ema" or "raw". None gives the raw ones for now, and leaves the refusal in `doubt`.
    wanted: str | None
    doubt: InputError | None = None
    #: Whether any checkpoint was read that holds the wanted copy.
    met: bool = False


_choice: ContextVar[Choice | None] = ContextVar("choice", default=None)


@contextmanager
def choosing(weights: str | None) -> Iterator[Choice]:
    """Make the choice for every `read_weights` within, whose callers know nothing of it."""
    _require_copy(weights)
    token = _choice.set(choice := Choice(weights))
    try:
        yield choice
    finally:
        _choice.reset(token)


def read_weights(path: str | os.PathLike[str], *, weights: str | None = None) -> dict[str, Tensor]:
    """Return a checkpoint's tensors by name, without `module.` and `_orig_mod.` in the names.

    If it holds EMA weights beside the raw ones, `weights` or the user's --weights must say which
    are meant: "ema" or "raw". Either come under the raw ones' names.
    """
    return weights_in(read_checkpoint(path), str(path), weights=weights)


def weights_in(checkpoint: Any, source: str, *, weights: str | None = None) -> dict[str, Tensor]:
    """Do what `read_weights` does for a checkpoint that is already read from `source`."""
    if not isinstance(checkpoint, Mapping):
        raise InputError(
            f"{source} holds a pickled {type(checkpoint).__name__}, not weights by name. Save "
            "them with torch.save(model.state_dict(), path)."
        )
    state = _state_in(checkpoint)
    tensors = {str(key): value for key, value in state.items() if isinstance(value, Tensor)}
    if not tensors:
        raise InputError(
            f"{source} holds no weights. Save them with torch.save(model.state_dict(), path)."
        )
    # A view with stride 0 can claim any size from a few stored bytes.
    claims = (t.nbytes if t.is_contiguous() else 4 * t.numel() for t in tensors.values())
    require_memory(sum(claims), source)
    named = {_unwrapped(key): tensor for key, tensor in tensors.items()}
    if len(named) < len(tensors):
        raise InputError(
            f"{source} holds some weights twice, with and without 'module.' or '_orig_mod.' in "
            "their names. Save one copy of the model."
        )
    return _chosen(averages_in(checkpoint, state, named), weights, source)


def as_saved(checkpoint: Mapping[Any, Any], weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Return what `weights_in` gave for `checkpoint`, under the names that it has there."""
    names = map(str, _state_in(checkpoint))
    return {name: weights[_unwrapped(name)] for name in names if _unwrapped(name) in weights}


def _state_in(entries: Mapping[Any, Any], depth: int = 0) -> Mapping[Any, Any]:
    """Return the weights by name. Networks saved side by side get their keys as prefixes."""
    if depth == _MAX_NESTING:
        return entries
    for key in _CONTAINERS:
        if isinstance(entries.get(key), Mapping) and _holds_weights(
            state := _state_in(entries[key], depth + 1)
        ):
            return state
    networks = {
        key: state
        for key, entry in entries.items()
        # An optimiser's state has the weights' shapes, and EMA weights are found later.
        if isinstance(entry, Mapping)
        and "param_groups" not in entry
        and not names_an_average(str(key))
        and _holds_weights(state := _state_in(entry, depth + 1))
    }
    # Beside a network, a tensor at the top is a loss curve or a generator's state.
    if not networks or any("." in str(key) and torch.is_tensor(entries[key]) for key in entries):
        return entries
    if len(networks) == 1:
        return next(iter(networks.values()))
    return {f"{key}.{name}": t for key, state in networks.items() for name, t in state.items()}


def _holds_weights(entries: Mapping[Any, Any]) -> bool:
    return any(
        isinstance(value, Tensor) and value.ndim and value.is_floating_point()
        for value in entries.values()
    )


def _chosen(found: Averages, asked: str | None, source: str) -> dict[str, Tensor]:
    _require_copy(asked)
    choice, places = _choice.get(), ", ".join(found.places[:3])
    if asked and choice and choice.wanted not in (None, asked):
        raise InputError(f"The adapter always reads the {asked} weights. Drop --weights.")
    wanted = asked or (choice and choice.wanted)
    if not wanted and found.differ:
        doubt = InputError(
            f"{source} holds EMA weights (under {places}) beside the raw ones, and they differ. "
            "Say which you deploy: --weights ema or --weights raw (in Python, weights=)."
        )
        if not choice:
            raise doubt
        choice.doubt = doubt
    if choice and (found.places or wanted == "raw"):
        choice.met = True
    if wanted != "ema":
        return found.raw
    if asked and not found.places:
        raise InputError(f'{source} holds no EMA weights beside its own. Drop weights="ema".')
    if not found.usable:
        raise InputError(
            f"The EMA weights in {source} (under {places}) do not match the raw ones one to one. "
            "Copy them into the model and save its state_dict(), or give --weights raw."
        )
    return found.raw | found.ema


def _require_copy(weights: str | None) -> None:
    if weights not in (None, "ema", "raw"):
        raise InputError(f"Cannot use {weights!r} as --weights: give ema or raw.")


def load_weights(module: nn.Module, weights: Mapping[str, Tensor], source: str) -> None:
    """Copy `weights` into `module`. Any missing, extra, misshapen or non-finite one is refused.

    They may lie under a wrapper's prefix, and the wrapper's other parts are then left out.
    A module built under `torch.device("meta")` gets its memory only once the weights fit it.
    """
    slots = module.state_dict()
    shapes = {_unwrapped(key): tuple(slot.shape) for key, slot in slots.items()}
    weights = _without_prefix(weights, shapes, source)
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


def _without_prefix(
    weights: Mapping[str, Tensor], names: Collection[str], source: str
) -> Mapping[str, Tensor]:
    """Return the weights under the prefix that has most of `names`."""
    prefixes = Counter(
        key[:start]
        for key in weights
        for start in (0, *(dot.end() for dot in re.finditer(r"\.", key)))
        if key[start:] in names
    )
    whole = [prefix for prefix, count in prefixes.items() if count == len(names)]
    if not prefixes or "" in whole:
        return weights
    if len(whole) > 1:
        raise InputError(
            f"{source} holds several networks that fit this model, under {whole[0]!r} and "
            f"{whole[1]!r}. Save the state_dict() of the one that you deploy."
        )
    prefix = prefixes.most_common(1)[0][0]
    return {key.removeprefix(prefix): t for key, t in weights.items() if key.startswith(prefix)}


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
    return ".".join(part for part in key.split(".") if part not in WRAPPERS)


def _listed(names: Collection[str]) -> str:
    first, *rest = names
    return f"the weight {first}" + (f" and {len(rest)} more" if rest else "")
