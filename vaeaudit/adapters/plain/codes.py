"""Find the code in a module's graph: a Gaussian draw, a quantiser, or the narrowest point."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from vaeaudit.adapters.plain.graph import Graph, Unreadable
from vaeaudit.adapters.plain.recording import NOISE, OPAQUE, Recording, X

_CHOOSING = ("argmin", "argmax", "min", "max", "topk")
_ROUNDING = ("round", "round_")


@dataclass(frozen=True)
class Code:
    """Steps of a graph. The decoder starts from `z`."""

    z: int
    #: The standard normal noise that `z` is drawn with.
    noise: int | None = None
    #: What a quantiser takes, and its choices.
    h: int | None = None
    tokens: tuple[int, ...] = ()


def learned(graph: Graph) -> set[int]:
    """Return the steps that depend on the input through some weight."""
    from_input = graph.after([X])
    weighted = graph.after(at for at, names in enumerate(graph.weights) if names)
    return from_input & weighted


def drawn_code(graph: Graph, module: nn.Module, seen: Recording) -> Code | None:
    """Return the first step in which Gaussian noise meets a learned mean."""
    means = learned(graph)
    raw = graph.after([X]) - means
    # Noise on the input itself is no draw of the code.
    noises = [at for at in graph.named(NOISE) if raw.isdisjoint(graph.after([at]))]
    opaque = graph.after(at for at, step in enumerate(graph.steps) if step.name.startswith(OPAQUE))
    silent = dict(enumerate(seen.values)) | {at: 0 * seen.values[at] for at in noises}
    for at in sorted(graph.after(noises) - {*noises, *graph.branches} - opaque):
        silent = graph.run(module, [at], silent, seen.batch, set(silent))
        # σ × noise is a step too, but that is zero without noise.
        if at in means and at in graph.floats and silent[at].any():
            return Code(at, noise=min(graph.before([at]).intersection(noises)))
    return None


def bottlenecks(graph: Graph, output: int) -> list[int]:
    """Return the steps that every way from the input to `output` passes, in order."""
    path = sorted(graph.after([X]) & graph.before([output]))
    last_use = {need: at for at in path for need in graph.needs[at]}
    found, reach = [], X
    for at in path[:-1]:
        if reach <= at:
            found.append(at)
        reach = max(reach, last_use[at])
    usable = learned(graph) & graph.floats
    return [at for at in found if at in usable and graph.batch_axis(at) is not None]


def quantised_code(graph: Graph, output: int) -> Code | None:
    path = learned(graph) & graph.before([output])
    choices = graph.named(*_CHOOSING)
    tokens = [
        at
        for at in sorted(path & graph.shapes.keys())
        if graph.steps[at].name in _ROUNDING
        or (at not in graph.floats and not {at, *graph.needs[at]}.isdisjoint(choices))
    ]
    tokens = [at for at in tokens if not set(graph.needs[at]) & set(tokens)]
    if not tokens:
        return None
    # The codebook is the weight that is used both to choose and to look up.
    constant = set(range(len(graph.steps))) - graph.after([X])
    used = {
        at: graph.weights_of({at} | graph.before(set(graph.needs[at]) & constant)) for at in path
    }
    sides = [
        {name for at in path if (at > tokens[0]) == later for name in used[at]}
        for later in (False, True)
    ]
    span = [*tokens, *(at for at in path if used[at] & sides[0] & sides[1])]
    cuts = bottlenecks(graph, output)
    inputs = [at for at in cuts if at < min(span)]
    results = [at for at in cuts if at >= max(span)]
    for h in inputs:
        for z in reversed(results):
            outermost = graph.origin(h) == graph.origin(inputs[-1])
            outermost &= graph.origin(z) == graph.origin(results[0])
            if outermost and graph.shapes[h] == graph.shapes[z]:
                return Code(z, h=h, tokens=tuple(tokens))
    raise Unreadable("its quantiser does not give a code of the shape that it takes")


def point_code(graph: Graph, output: int, values: list[Tensor], encoded: list[Tensor]) -> Code:
    """Return the bottleneck that the module itself calls its code, or else the narrowest."""
    later = graph.before([output])
    cuts = [at for at in bottlenecks(graph, output) if graph.weights_of(later - graph.before([at]))]
    if not cuts:
        raise Unreadable("its decoder uses more of the input than one code, as a U-Net does")
    for code in encoded:
        for at in cuts:
            if values[at].shape == code.shape and torch.allclose(values[at], code):
                return Code(at)
    return Code(graph.origin(min(reversed(cuts), key=graph.size)))


def has_spare_head(graph: Graph, output: int, weights: set[str]) -> bool:
    """Say whether the encoder may give a spread that this call did not sample with."""
    needed = graph.before([output])
    if weights - graph.weights_of(needed):
        return True
    for at in needed & learned(graph):
        needs, name = graph.needs[at], graph.steps[at].name
        whole = graph.needs[needs[0]][:1] if name == "part" else needs[:1]
        taken = graph.steps[needs[0]].name if name == "part" else name
        if taken in ("chunk", "split", "__getitem__", "narrow", "unbind") and at in graph.shapes:
            users = [step for step in needed if needs[0] in graph.needs[step]]
            halved = whole[0] in graph.shapes and graph.size(whole[0]) == 2 * graph.size(at)
            if halved and len(users) == 1:
                return True
    return False
