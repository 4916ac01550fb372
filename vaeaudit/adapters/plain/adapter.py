"""The adapter of a plain `nn.Module`."""

import copy
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.distributions import Bernoulli, Distribution, Normal
from torch.nn.functional import one_hot

from vaeaudit.adapters.plain.calls import JOINED, LAYOUTS, copied
from vaeaudit.adapters.plain.conventions import UNIT, Conventions, Output, Range
from vaeaudit.adapters.plain.graph import Unreadable
from vaeaudit.adapters.plain.network import Network
from vaeaudit.adapters.plain.ranges import Reading, code_size, range_of_data, settle
from vaeaudit.adapters.plain.shapes import network_for, opened, spread_over
from vaeaudit.catalog.settings import DataSettings
from vaeaudit.catalog.shapes import is_image
from vaeaudit.data.spec import UnitBounds
from vaeaudit.errors import AdapterError, InputError
from vaeaudit.model.adapter import Adapter
from vaeaudit.runtime.torch_state import plain_torch
from vaeaudit.runtime.user_code import users_code

#: Units are proved on at most this many inputs, and on fewer if they hold more values than this.
_MOST_INPUTS, _MOST_VALUES = 128, 2**18


def as_adapter(
    module: nn.Module,
    *,
    input_shape: Any = None,
    input_range: Any = None,
    output: str | None = None,
    posterior: Any = None,
) -> Adapter:
    """Return an adapter of a copy of `module`, or `module` itself if it is an adapter.

    The options are those of the command line, for what `fitted_to` cannot prove.
    """
    conventions = Conventions.of(input_shape, input_range, output, posterior)
    if isinstance(module, Adapter):
        if conventions != Conventions():
            raise InputError("An adapter describes its own model. Drop the options for a module.")
        return module
    if not isinstance(module, nn.Module) or isinstance(module, torch.jit.ScriptModule):
        raise AdapterError(
            f"Expected a torch.nn.Module or a vaeaudit.Adapter, not a {type(module).__name__}. "
            "Build the model from its class, or call vaeaudit.load_adapter(model)."
        )
    while isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel):
        module = module.module
    module = getattr(module, "_orig_mod", module)
    with users_code(f"Copying {type(module).__name__}"), plain_torch():
        return PlainModule(copied(module), conventions).eval()


def fitted(model: nn.Module, data: Any, settings: DataSettings) -> Adapter:
    """Return the adapter of `model`, with all that a plain module leaves open proved on `data`."""
    adapter = as_adapter(model)
    return adapter.fitted_to(data, settings) if isinstance(adapter, PlainModule) else adapter


def with_conventions(model: nn.Module, keywords: dict[str, Any]) -> Adapter:
    """Return `as_adapter` of `model`, taking its options out of `keywords`."""
    names = ("input_shape", "input_range", "output", "posterior")
    return as_adapter(model, **{name: keywords.pop(name) for name in names if name in keywords})


class PlainModule(Adapter):
    """Any autoencoder, read from its own code. It needs `fitted_to` unless the options say all."""

    conditional = False

    def __init__(self, module: nn.Module, conventions: Conventions) -> None:
        super().__init__()
        self.net = module.float().cpu().eval()
        self.conventions = conventions
        self._fit: tuple[Network, Range, Output] | None = None
        if conventions.input_shape and conventions.input_range and conventions.output:
            self._settle(None, DataSettings())

    def fitted_to(self, data: Any = None, settings: DataSettings | None = None) -> PlainModule:
        """Return this adapter with its shape and units proved on `data`, which may be None."""
        if self._fit:
            return self
        fitted = copy.copy(self)
        fitted._settle(data, settings or DataSettings())
        return fitted

    def encode(self, x: Tensor, y: Tensor | None = None) -> Any:
        network, inputs, _ = self._fitted()
        mean, slope = network.encode(self.net, inputs.from_unit(x), _condition(network, y, x))
        return mean if slope is None else Normal(mean, slope.abs(), validate_args=False)

    def decode(self, z: Tensor, y: Tensor | None = None) -> Tensor | Distribution:
        network, inputs, output = self._fitted()
        values, *spread = network.decode(self.net, z, _condition(network, y, z), output.index)
        if output.kind == "logits":
            # Grey values are outside Bernoulli's support.
            return Bernoulli(logits=values, validate_args=False)
        mean = output.mean(values, inputs)
        if not spread:
            return mean
        width = inputs.ends(values)[1] if output.kind == "mean" and inputs != UNIT else 1
        return Normal(
            mean, spread[0] / (2 if output.kind == "tanh" else width), validate_args=False
        )

    def _fitted(self) -> tuple[Network, Range, Output]:
        if self._fit is None:
            raise AdapterError(
                f"{type(self.net).__name__} has not met its data. Call adapter.fitted_to(data)."
            )
        return self._fit

    def _settle(self, data: Any, settings: DataSettings) -> None:
        name = type(self.net).__name__
        with _seeded(), users_code(f"Reading {name}"):
            # A forward pass may count steps or update averages.
            scratch = copied(self.net)
            network = network_for(scratch, self.conventions, data, settings)
            x, y, units = None, None, None
            if data is not None:
                x, y, units = _examples(name, network, data, settings, self.conventions.input_range)
            reading = settle(
                name,
                network.heads,
                self.conventions,
                lambda batch, head: network.reconstruct(scratch, batch, y, head),
                lambda batch: code_size(*network.encode(scratch, batch, y)),
                x,
                images=is_image(network.shape),
            )
            if units and units != reading.inputs:
                raise InputError(
                    f"The images are in the range {units.text}, but {name} seems trained on "
                    f"{reading.inputs.text}. Give them in [0, 1], or give --input-range."
                )
            if x is not None:
                try:
                    few = reading.inputs.from_unit(x[:4])
                    network.prove(scratch, few, None if y is None else y[:4])
                except Unreadable as fault:
                    raise fault.refusal(name) from None
                except RuntimeError, ValueError:
                    # Its own loss refuses these values, as BCE does outside [0, 1].
                    pass
        self._fit = network, reading.inputs, reading.output
        self.input_shape = network.shape
        self.conditional = network.conditional
        self.bounds = (0.0, 1.0) if reading.output.kind == "logits" else None
        if is_image(network.shape) and reading.inputs != UNIT:
            self.bounds = UnitBounds.of(reading.inputs.to_unit)
        self.notes = _notes(self.net, network, reading, self.conventions)
        self.conventions = replace(
            self.conventions,
            input_shape=network.shape,
            input_range=reading.inputs,
            output=reading.output,
        )
        if network.code.tokens:
            self.__class__ = QuantisedModule


class QuantisedModule(PlainModule):
    """The audit tells a quantised code by the member `quantise`."""

    def quantise(self, h: Tensor) -> tuple[Tensor, Tensor]:
        return self._fitted()[0].quantise(self.net, h)


@contextmanager
def _seeded() -> Iterator[None]:
    with plain_torch():
        torch.default_generator.manual_seed(0)
        yield


def _condition(network: Network, y: Tensor | None, batch: Tensor) -> Tensor | None:
    """Return the audit's labels or columns as the module takes them."""
    columns = network.call.condition
    if not network.conditional:
        return network.call.blank_condition(len(batch))
    if y is None:
        raise AdapterError("The model is conditional. Give data with labels, or --condition.")
    if not columns:
        if y.is_floating_point():
            raise InputError("The model takes a label, and not columns. Drop --condition.")
        return y
    if y.is_floating_point() or columns == 1:
        if y[0].numel() != columns:
            raise InputError(f"The model takes {columns} columns. Name as many with --condition.")
        return y.float().reshape(-1, columns)
    if not 0 <= int(y.min()) <= int(y.max()) < columns:
        raise InputError(f"The model knows {columns} classes. Give labels from 0 to {columns - 1}.")
    return one_hot(y, columns).float()


def _examples(
    name: str, network: Network, data: Any, settings: DataSettings, given: Range | None
) -> tuple[Tensor, Tensor | None, Range | None]:
    """Return some of the data, their conditions, and their range if that is not [0, 1]."""
    bounds = UnitBounds.of(UNIT.to_unit) if is_image(network.shape) else None
    dataset = opened(name, network.shape, data, settings, None, network.conditional, bounds)
    count = min(_MOST_INPUTS, max(4, _MOST_VALUES // math.prod(network.shape)))
    chosen, units = spread_over(dataset, count), None
    if bounds and dataset.source.in_model_units:
        ends = [x.nan_to_num(0, 0, 0).aminmax() for x, _ in dataset.source.read(chosen)]
        least, most = min(float(low) for low, _ in ends), max(float(high) for _, high in ends)
        units = range_of_data(name, least, most, given)
        bounds.from_model_units = units.to_unit
    inputs = dataset.take(chosen)
    x, y = inputs.values, inputs.conditions
    y = network.call.blank_condition(len(x)) if y is None else _condition(network, y, x)
    return x, y, units


def _notes(module: nn.Module, network: Network, reading: Reading, given: Conventions) -> list[str]:
    call, code = network.call, network.code
    latents = network.graph.size(code.z)
    if code.noise is None:
        kind = "a quantised code" if code.tokens else "a point code"
        found = f"{kind} of {latents:,} values"
    else:
        stated = given.posterior and call.method == JOINED
        proof = "as --posterior says" if stated else "proved to be drawn as mean + σ × noise"
        found = f"{latents:,} Gaussian latents, {proof}. Their prior is taken to be N(0, I)"
    notes = [f"{type(module).__name__} was read from {call.name}: {found}."]
    handed = "" if call.layout == LAYOUTS[0] else f", {call.layout}"
    units = f", in the range {reading.inputs.text}" if is_image(network.shape) else ""
    if given.output and (given.input_range or not units):
        basis = "as the options say"
    elif math.isfinite(reading.error):
        basis = f"with which it reconstructs the data to an RMSE of {reading.error**0.5:.3g}"
    else:
        basis = "as its last layer implies; there was no data to check that on"
    output = {"mean": "in the same units", "tanh": "in [-1, 1]"}.get(
        reading.output.kind, reading.output.kind
    )
    notes.append(
        f"It takes inputs of shape {network.shape}{handed}{units}, and its output is {output}, "
        f"{basis}."
    )
    if network.conditional:
        form = f"{call.condition} columns, or a one-hot label" if call.condition else "a label"
        notes.append(f"It is conditional on {form}.")
    if len(network.heads) > 1:
        notes.append(f"Of its {len(network.heads)} outputs of that size, only one is used.")
    if unused := [name for name, _ in module.named_parameters() if name not in network.weights]:
        notes.append(
            f"Neither encoder nor decoder uses the weight {unused[0]}"
            f"{f' and {len(unused) - 1} more' * (len(unused) > 1)}. A learned prior or likelihood "
            "needs an adapter."
        )
    return notes
