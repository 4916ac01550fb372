"""Refuse an adapter whose declarations, types or shapes break the interface."""

import math
from numbers import Integral
from typing import NoReturn

import torch
from torch import Tensor
from torch.distributions import Distribution, Normal

from vaeaudit.errors import AdapterError
from vaeaudit.model.adapter import Adapter, descend
from vaeaudit.model.passes import Inference
from vaeaudit.model.pipeline import Pipeline
from vaeaudit.model.views import View
from vaeaudit.runtime.hardware import require_memory
from vaeaudit.runtime.user_code import users_code

#: Above this many values an input, the trial batch holds one input and not two.
_LARGE_INPUT = 3 * 128 * 128


def require_interface(adapter: Adapter, pipeline: Pipeline) -> None:
    """Raise AdapterError unless one small batch goes through `adapter` with the right shapes.

    Values are not judged: NaN, randomness and missing gradients all pass.
    """
    x = pipeline.blank(1 if math.prod(adapter.input_shape) > _LARGE_INPUT else 2)
    if pipeline.spec.conditional and adapter.groups > 1:
        _refuse(adapter, "only a model of one latent group can take a condition.")
    held = _attributes(adapter)
    inference = _checked_inference(pipeline.view(None, len(x)), x, pipeline.name)
    keeps_state = held != _attributes(adapter)
    with users_code(f"Adapter {pipeline.name}: decode()"):
        mean = inference.reconstruction()
    if mean.shape != x.shape:
        _refuse(
            adapter,
            f"decode() gave the shape {tuple(mean.shape)} for inputs of shape {tuple(x.shape)}. "
            "Reshape its output to (batch, *input_shape).",
        )
    if keeps_state and torch.equal(mean, inference.reconstruction()):
        pipeline.infer(torch.cat([x, x])[1:] * 0.5 if len(x) > 1 else x * 0.5)
        if not _decodes_to(inference, mean):
            _refuse(
                adapter,
                "decode() uses something that encode() left behind, but an audit decodes other "
                "codes than it last encoded. Write decode(z, y), and give y as labels or as a "
                "column with --condition.",
            )


def _attributes(adapter: Adapter) -> list[int]:
    return [id(value) for module in adapter.modules() for value in vars(module).values()]


def _decodes_to(inference: Inference, expected: Tensor) -> bool:
    try:
        return torch.equal(inference.reconstruction(), expected)
    except RuntimeError, ValueError:
        return False


def require_declarations(adapter: Adapter) -> None:
    if not isinstance(adapter, Adapter):
        raise AdapterError(
            f"Expected an instance of a vaeaudit.Adapter subclass, not a {type(adapter).__name__}. "
            "Wrap the network in one, or call vaeaudit.load_adapter(model)."
        )
    shape = getattr(adapter, "input_shape", None)
    if not (isinstance(shape, tuple) and 1 <= len(shape) <= 3 and all(map(_is_count, shape))):
        _refuse(
            adapter,
            f"input_shape is {shape!r}. Set it to a tuple without the batch axis: "
            "(channels, height, width), (features,) or (channels, time).",
        )
    require_memory(4 * math.prod(shape), f"One input of shape {shape}")
    if not _is_count(adapter.groups):
        _refuse(adapter, f"groups is {adapter.groups!r}. Set it to the number of latent groups.")
    if isinstance(adapter.notes, str):
        _refuse(adapter, "notes is one string. Make it a list of sentences.")


def _checked_inference(adapter: Adapter, x: Tensor, name: str) -> Inference:
    usual = isinstance(adapter, View) or type(adapter).bottom_up is Adapter.bottom_up
    encoder = "encode()" if usual else "bottom_up()"
    given = x.clone()
    with users_code(f"Adapter {name}: {encoder}, on a float32 batch of shape {tuple(x.shape)},"):
        features = adapter.bottom_up(given)
        if len(features) != adapter.groups:
            _refuse(
                adapter,
                f"groups is {adapter.groups}, but {encoder} gave {len(features)} features. Make "
                "bottom_up() return a list with one tensor for each group.",
            )
    if not torch.equal(given, x):
        _refuse(adapter, f"{encoder} changes its input in place. Write x = x * 2, not x *= 2.")
    found = Inference(adapter, [], [])

    def checked(group: int, state: Tensor) -> tuple[Tensor, Tensor]:
        posterior = adapter.group_posterior(group, state, features[group])
        source = encoder if encoder == "encode()" else f"group_posterior({group})"
        _require_posterior(adapter, posterior, source, len(x))
        _require_prior(adapter, adapter.group_prior(group, state), posterior.loc)
        z, log_determinant = adapter.flow(group, posterior.loc) or (
            posterior.loc,
            x.new_zeros(len(x)),
        )
        if z.shape != posterior.loc.shape or log_determinant.shape != (len(x),):
            _refuse(adapter, "flow() must keep the shape of u and add a (batch,) tensor.")
        found.posteriors.append(posterior)
        found.states.append(state)
        return state, z

    with users_code(f"Adapter {name}: the top-down pass"):
        descend(adapter, adapter.top(len(x)), checked)
    return found


def _require_posterior(adapter: Adapter, posterior: object, source: str, batch: int) -> None:
    if not isinstance(posterior, Normal):
        _refuse(
            adapter,
            f"{source} returned a {type(posterior).__name__}. Return "
            "torch.distributions.Normal(mean, standard_deviation).",
        )
    if posterior.loc.ndim < 2 or len(posterior.loc) != batch:
        _refuse(
            adapter,
            f"{source} gave a posterior of shape {tuple(posterior.loc.shape)} for a batch of "
            f"{batch}. Give mean and standard deviation the shape (batch, latents), batch first.",
        )


def _require_prior(adapter: Adapter, prior: object, z: Tensor) -> None:
    if not isinstance(prior, Distribution):
        _refuse(adapter, f"the prior is a {type(prior).__name__}. Return a torch Distribution.")
    shape = prior.batch_shape + prior.event_shape
    if not _broadcasts(shape, z.shape):
        _refuse(
            adapter,
            f"the prior has the shape {tuple(shape)}, but the latents have {tuple(z.shape[1:])}. "
            "Give it their shape, or scalar parameters.",
        )


def _broadcasts(shape: tuple[int, ...], target: tuple[int, ...]) -> bool:
    sides = zip(reversed(shape), reversed(target), strict=False)
    return len(shape) <= len(target) and all(side in (1, full) for side, full in sides)


def _is_count(value: object) -> bool:
    return isinstance(value, Integral) and int(value) > 0


def _refuse(adapter: Adapter, fault: str) -> NoReturn:
    raise AdapterError(f"Adapter {type(getattr(adapter, '_model', adapter)).__name__}: {fault}")
