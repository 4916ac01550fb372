"""Build a user's class, and load a checkpoint into it."""

import inspect
import json
from collections.abc import Mapping
from typing import Any

import torch
from torch import nn

from vaeaudit.adapters.checkpoint import StandIn, read_checkpoint
from vaeaudit.adapters.plain.recording import OnCpu
from vaeaudit.adapters.weights import load_weights, weights_in
from vaeaudit.errors import InputError
from vaeaudit.runtime.user_code import users_code

# Where Lightning and common training loops keep the constructor's arguments.
_SAVED_ARGUMENTS = ("hyper_parameters", "hparams", "model_args", "model_kwargs")
_EXAMPLE = """--model-args '{"latents": 20}'"""


class _Settings(dict[str, Any]):
    """A JSON object for a constructor that reads `config.latents` or `config["latents"]`."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"--model-args has no {name!r}")
        return self[name]


def built_module(module_class: type[nn.Module], path: str, model_args: str | None) -> nn.Module:
    """Return the module with the weights in `path`. `model_args` is a JSON object."""
    checkpoint, name = read_checkpoint(path), module_class.__name__
    signature = inspect.signature(module_class.__init__)
    arguments = _saved(checkpoint, signature) | _given(model_args)
    # Its default could be another activation, which the weights would not show.
    if inert := [key for key, value in arguments.items() if _is_inert(value)]:
        raise InputError(
            f"{path} stores the argument {inert[0]} of {name} as an object, which only its code "
            "could rebuild. Give it with --model-args, or name a subclass that sets it."
        )
    try:
        signature.bind(None, **arguments)
    except TypeError as error:
        takes = ", ".join(list(signature.parameters)[1:]) or "nothing"
        raise InputError(
            f"Cannot build {name}: {error}. Its constructor takes {takes}. Give the values that "
            f"it was trained with, as {_EXAMPLE}."
        ) from error
    with users_code(f"Building {name}"), torch.random.fork_rng(devices=[]), OnCpu():
        # A random tensor that is no weight must at least be the same in every run.
        torch.default_generator.manual_seed(0)
        module = module_class(**arguments)
    weights = weights_in(checkpoint, path)
    try:
        load_weights(module, weights, path)
    except InputError as error:
        if len(signature.parameters) == 1:
            raise
        raise InputError(
            f"{error} If {name} was built with other arguments, give them as {_EXAMPLE}."
        ) from error
    return module


def _given(text: str | None) -> dict[str, Any]:
    try:
        arguments = json.loads(text or "{}", object_hook=_Settings)
    except (ValueError, RecursionError) as error:
        raise InputError(f"--model-args is not valid JSON ({error}). Write {_EXAMPLE}.") from error
    if not isinstance(arguments, dict):
        raise InputError(f"--model-args must be a JSON object. Write {_EXAMPLE}.")
    return arguments


def _saved(checkpoint: Any, signature: inspect.Signature) -> dict[str, Any]:
    """Return the checkpoint's own arguments, as far as the constructor takes them."""
    entries = checkpoint if isinstance(checkpoint, Mapping) else {}
    saved: Any = next((entries[key] for key in _SAVED_ARGUMENTS if key in entries), {})
    saved = vars(saved) if isinstance(saved, StandIn) else saved
    takes_any = any(p.kind is p.VAR_KEYWORD for p in signature.parameters.values())
    if not isinstance(saved, Mapping):
        return {}
    return {key: value for key, value in saved.items() if takes_any or key in signature.parameters}


def _is_inert(value: Any) -> bool:
    return isinstance(value, StandIn) or (isinstance(value, type) and issubclass(value, StandIn))
