"""A module's own call, cut into encoder and decoder, and proved against another call."""

import math
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.distributions import Bernoulli, ContinuousBernoulli, Normal

from vaeaudit.adapters.plain.calls import Call
from vaeaudit.adapters.plain.codes import Code, learned
from vaeaudit.adapters.plain.graph import Graph, Unreadable
from vaeaudit.adapters.plain.recording import Recording, X, Y

# σ is the draw's slope in the noise. With noise this large, the mean costs it no digits.
_LOUD = 2.0**30


@dataclass(frozen=True)
class Head:
    """A step that may be the reconstruction."""

    step: int
    #: "sigmoid" or "tanh" if it ends in one, "logits" if the module uses it so, or None.
    form: str | None
    #: The step with its standard deviation, if the module returns a Normal.
    spread: int | None = None


def heads(graph: Graph, recording: Recording, among: set[int], size: int) -> list[Head]:
    """Return the steps `among` these that the call returns, or else compares with the input."""
    fitting = {at for at in among & graph.floats if graph.size(at) == size}
    found: list[tuple[int | None, bool, int | None]] = []
    for part in recording.returned:
        if isinstance(part, Tensor):
            found.append((recording.step_of(part), False, None))
        elif isinstance(part, Normal):
            found.insert(0, (recording.step_of(part.loc), False, recording.step_of(part.scale)))
        elif isinstance(part, Bernoulli | ContinuousBernoulli):
            logits = part._param is vars(part).get("logits")
            found.insert(0, (recording.step_of(part._param), logits, None))
    if not any(at in fitting for at, _, _ in found):
        raw = graph.after([X]) - learned(graph)
        losses = [
            at for at, needs in enumerate(graph.needs) if raw & {*needs} and fitting & {*needs}
        ]
        fitting -= graph.after(losses)
        compared = [need for at in losses for need in graph.needs[at] if need in fitting]
        found = [(*_before_logarithm(graph, at), None) for at in compared]
    as_logits = graph.named("binary_cross_entropy_with_logits")
    logit_steps = {graph.origin(graph.needs[at][0]) for at in as_logits}
    chosen: dict[int, Head] = {}
    for at, logits, spread in found:
        if at in fitting:
            origin = graph.origin(at)
            clamped = graph.steps[origin].name.removesuffix("_") in ("clamp", "clip")
            last = graph.origin(graph.needs[origin][0]) if clamped else origin
            name = graph.steps[last].name.removesuffix("_")
            form = name if name in ("sigmoid", "tanh") else None
            form = "logits" if logits or origin in logit_steps else form
            chosen.setdefault(origin, Head(at, form, spread))
    # Of logits and their probabilities, the logits say more.
    for origin, head in list(chosen.items()):
        if head.form == "sigmoid" and (inner := graph.origin(graph.needs[origin][0])) in chosen:
            chosen[inner] = Head(chosen[inner].step, "logits")
            del chosen[origin]
    return list(chosen.values())


def _before_logarithm(graph: Graph, step: int) -> tuple[int, bool]:
    """Return the output behind a term of a written-out cross-entropy, and whether it is logits."""
    at, logged = step, None
    while len(graph.needs[at]) == 1 and not graph.weights[at]:
        name = graph.steps[at].name
        if name == "sigmoid" and logged:
            return at, False
        logged = name if name in ("log", "log1p", "log_sigmoid") else logged
        at = graph.needs[at][0]
    return (at, logged == "log_sigmoid") if logged else (step, False)


class Network:
    """Tensors go in and out with the batch first, and inputs in the audit's shape."""

    def __init__(
        self, call: Call, graph: Graph, code: Code, heads: list[Head], shape: tuple[int, ...]
    ) -> None:
        self.call, self.graph, self.code, self.heads, self.shape = call, graph, code, heads, shape
        if graph.batch_axis(code.z) is None:
            raise Unreadable("it does not give one code for each input", found_code=False)
        noise = [] if code.noise is None else [code.noise]
        self._encoded = code.z if code.h is None else code.h
        encoder, noisy = graph.plan([self._encoded], [X, *noise]), graph.after(noise)
        self._encoder = [at for at in encoder if at not in noisy]
        self._draw = [at for at in encoder if at in noisy and at not in graph.branches]
        self._quantiser = [] if code.h is None else graph.plan([code.z], [code.h])
        self._decoders = [graph.plan(_steps_of(head), [code.z]) for head in heads]
        if not all(graph.weights_of(plan) for plan in self._decoders):
            raise Unreadable("it samples only after its last layer", found_code=False)
        steps = [*encoder, *self._quantiser, *(at for plan in self._decoders for at in plan)]
        self.conditional = any(Y in graph.needs[at] for at in steps)
        self.weights = graph.weights_of(steps)
        #: A module that calls squeeze() cannot take a batch of one, so that is doubled.
        self._doubles = False

    def encode(
        self, module: nn.Module, x: Tensor, y: Tensor | None
    ) -> tuple[Tensor, Tensor | None]:
        """Return the code and, if it is Gaussian, its slope in the noise."""
        count, (x, y) = len(x), self._padded(x, y)
        graph, z, noise = self.graph, self._encoded, self.code.noise
        keep = {z, *(need for at in self._draw for need in graph.needs[at])}
        values = graph.run(module, self._encoder, {X: self.call.arranged(x), Y: y}, len(x), keep)
        if noise is None:
            return self._batch_first(z, values[z])[:count], None
        ones = torch.ones(graph.shape(noise, len(x)), device=x.device)
        mean, loud = (
            graph.run(module, self._draw, {noise: level * ones} | values, len(x), {z})[z]
            for level in (0, _LOUD)
        )
        slope = (loud - mean) / _LOUD
        return self._batch_first(z, mean)[:count], self._batch_first(z, slope)[:count]

    def quantise(self, module: nn.Module, h: Tensor) -> tuple[Tensor, Tensor]:
        count, (h, _), code = len(h), self._padded(h, None), self.code
        given = {self._encoded: self._as_step(self._encoded, h)}
        values = self.graph.run(module, self._quantiser, given, len(h), {code.z, *code.tokens})
        tokens = [self._batch_first(at, values[at]).reshape(len(h), -1) for at in code.tokens]
        z = self._batch_first(code.z, values[code.z])
        return z[:count], torch.cat(tokens, dim=1).long()[:count]

    def decode(self, module: nn.Module, z: Tensor, y: Tensor | None, head: int) -> list[Tensor]:
        """Return that head's values, and then its standard deviation if it has one."""
        count, (z, y), steps = len(z), self._padded(z, y), _steps_of(self.heads[head])
        given = {self.code.z: self._as_step(self.code.z, z), Y: y}
        values = self.graph.run(module, self._decoders[head], given, len(z), set(steps))
        return [self._as_input(at, values[at], len(z))[:count] for at in steps]

    def prove(self, module: nn.Module, x: Tensor, y: Tensor | None) -> None:
        """Raise Unreadable unless the parts give what the module itself gives for `x`."""
        seen, code = self.call.record(module, x, y), self.code
        last = max(head.step for head in self.heads) + 1
        names = zip(seen.steps[:last], self.graph.steps, strict=False)
        if len(seen.steps) < last or any(b.function and a.name != b.name for a, b in names):
            raise Unreadable("it takes other steps for another batch")
        z, slope = self.encode(module, x, y)
        if slope is not None and code.noise is not None:
            noise, drawn = seen.values[code.noise], seen.values[code.z]
            fits = noise.numel() == drawn.numel()
            if not fits and noise.shape != drawn.shape[drawn.ndim - noise.ndim :]:
                raise Unreadable("its code is not drawn with one noise value for each latent")
            noise = noise.reshape(drawn.shape) if fits else noise.expand_as(drawn)
            z = z + slope * self._batch_first(code.z, noise)
        elif code.h is not None:
            z = self.quantise(module, z)[0]
        own = self._batch_first(code.z, seen.values[code.z])
        if not agree(z, own):
            raise Unreadable("its code is not mean + σ × noise, with a σ for each latent")
        for index, head in enumerate(self.heads):
            expected = self._as_input(head.step, seen.values[head.step], len(x))
            if not agree(self.decode(module, own, y, index)[0], expected):
                raise Unreadable("its decoder gives another result when it is run alone")
        self._doubles, whole = False, self.reconstruct(module, x, y, 0)[:1]
        doubles = True
        with suppress(RuntimeError, IndexError, ValueError):
            doubles = not agree(self.reconstruct(module, x[:1], _first(y), 0), whole)
        self._doubles = doubles

    def reconstruct(self, module: nn.Module, x: Tensor, y: Tensor | None, head: int) -> Tensor:
        z = self.encode(module, x, y)[0]
        z = z if self.code.h is None else self.quantise(module, z)[0]
        return self.decode(module, z, y, head)[0]

    def _padded(self, x: Tensor, y: Tensor | None) -> tuple[Tensor, Any]:
        if len(x) > 1 or not self._doubles:
            return x, y
        return torch.cat([x, x]), None if y is None else torch.cat([y, y])

    def _batch_first(self, step: int, values: Tensor) -> Tensor:
        axis = self.graph.batch_axis(step) or 0
        # rsample((1,)) and recurrent layers put an axis of one before the batch.
        values = values.movedim(axis, 0).squeeze(tuple(range(1, axis + 1))) if axis else values
        return values[:, None] if values.ndim == 1 else values

    def _as_step(self, step: int, values: Tensor) -> Tensor:
        shape, axis = self.graph.shape(step, len(values)), self.graph.batch_axis(step) or 0
        return values.reshape(len(values), *shape[:axis], *shape[axis + 1 :]).movedim(0, axis)

    def _as_input(self, step: int, values: Tensor, batch: int) -> Tensor:
        values = self._batch_first(step, values)
        if self.call.layout == "with the channels last" and math.prod(self.shape[1:]) > 1:
            return values.reshape(batch, *self.shape[1:], self.shape[0]).movedim(-1, 1)
        return values.reshape(batch, *self.shape)


def agree(one: Tensor, other: Tensor) -> bool:
    slack = 1e-5 * float(other.nan_to_num(0, 0, 0).abs().max())
    return one.shape == other.shape and torch.allclose(one, other, 1e-4, slack, equal_nan=True)


def _steps_of(head: Head) -> list[int]:
    return [head.step] if head.spread is None else [head.step, head.spread]


def _first(y: Tensor | None) -> Tensor | None:
    return None if y is None else y[:1]
