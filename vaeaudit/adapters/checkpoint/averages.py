"""Find the moving average (EMA) of the weights that many checkpoints hold beside the raw ones."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import dropwhile
from typing import Any

import torch
from torch import Tensor

from vaeaudit.adapters.checkpoint.pickles import StandIn

Weights = dict[str, Tensor]
Parts = tuple[str, ...]

#: Added to names by DataParallel, AveragedModel and torch.compile, at any depth.
WRAPPERS = ("module", "_orig_mod")
_MARK = re.compile(r"(?<![A-Za-z])(ema|swa|averaged)(?![a-z])|(?<![A-Z])(EMA|Ema|SWA)(?![a-z])")
# What an averager calls its copy, what a pickled module calls its parts, and what is no average.
_HOLDERS = ("model", "state_dict", "model_state_dict", "params", "shadow", "shadow_params")
_MODULE_PARTS = ("_modules", "_parameters", "_buffers")
_NOT_AVERAGED = {"online_model", "collected_params", "backup"}
# In a Stable Diffusion pipeline, the average is that of the denoiser, which is never audited.
_DENOISER = "model.diffusion_model."
_MAX_DEPTH = 32


@dataclass
class Averages:
    """A checkpoint's weights, with their averages set apart."""

    raw: Weights
    #: By the raw weights' names. Averagers often leave out buffers.
    ema: Weights = field(default_factory=dict)
    #: Where the averages lie.
    places: list[str] = field(default_factory=list)
    #: False if some cannot be given a raw weight's name, or two claim the same.
    usable: bool = True

    @property
    def differ(self) -> bool:
        return not self.usable or not all(same(t, self.raw[name]) for name, t in self.ema.items())

    def add(self, place: str, named: Weights, *, whole: bool) -> None:
        rivals = any(not same(t, self.ema.get(name, t)) for name, t in named.items())
        self.usable = self.usable and whole and not rivals
        self.places.append(place)
        self.ema.update(named)


def same(one: Tensor, other: Tensor) -> bool:
    return one is other or torch.equal(one.to(other.dtype), other)


def averages_in(checkpoint: Mapping[Any, Any], state: object, weights: Weights) -> Averages:
    """Set apart the averages among `weights`, read from `state`, and add those beside it."""
    among = _copies((tuple(name.split(".")), t) for name, t in weights.items())
    marked = {name for name in weights if _marked(tuple(name.split(".")[:-1])) is not None}
    raw = {name: t for name, t in weights.items() if name not in marked}
    found, copies = Averages(dict(weights)), set()
    for place, copy in among.items():
        named = _named(copy, raw, place)
        # Anything less is part of the model, such as the running sums of a codebook.
        if len(named) >= 2 and not all(name.startswith(_DENOISER) for name in named):
            found.add(".".join(place), named, whole=_is_whole(named, copy))
            copies.add(place)
    for name in marked:
        parts = tuple(name.split("."))
        if parts[: _marked(parts)] in copies:
            del found.raw[name]
    beside = {
        key: value
        for key, value in checkpoint.items()
        if value is not state and not isinstance(value, Tensor)
    }
    shapes = {t.shape for t in raw.values() if t.ndim > 1}
    for place, copy in _copies(_tensors_in(beside)).items():
        named = _named(copy, raw, place)
        if named or any(t.shape in shapes for t in copy.values()):
            found.add(".".join(place), named, whole=_is_whole(named, copy))
    return _without_averager(found)


def _without_averager(found: Averages) -> Averages:
    """Return the network's own names if the file is the state of ema-pytorch's averager."""
    prefix = "online_model."
    if found.ema and all(
        name.startswith(prefix) or t.numel() == 1 for name, t in found.raw.items()
    ):
        found.raw, found.ema = (
            {name.removeprefix(prefix): t for name, t in weights.items() if name.startswith(prefix)}
            for weights in (found.raw, found.ema)
        )
    return found


def _tensors_in(root: object) -> Iterator[tuple[Parts, Tensor]]:
    """Yield every tensor with its path, in the stored order. A pickle may hold cycles."""
    seen: set[int] = set()

    def walk(path: Parts, value: object) -> Iterator[tuple[Parts, Tensor]]:
        value = vars(value) if isinstance(value, StandIn) else value
        if isinstance(value, Tensor):
            yield path, value
        elif isinstance(value, Mapping | list | tuple) and id(value) not in seen:
            seen.add(id(value))
            members = value.items() if isinstance(value, Mapping) else enumerate(value)
            for key, member in members if len(path) < _MAX_DEPTH else ():
                parts = (p for p in str(key).split(".") if p not in WRAPPERS + _MODULE_PARTS)
                yield from walk((*path, *parts), member)

    return walk((), root)


def names_an_average(key: str) -> bool:
    return _MARK.search(key) is not None


def _marked(parts: Parts) -> int | None:
    """Return how many of `parts` lead to an average, or None if they lead to none."""
    return next((at + 1 for at, part in enumerate(parts) if _MARK.search(part)), None)


def _copies(tensors: Iterator[tuple[Parts, Tensor]]) -> dict[Parts, Weights]:
    """Group the averaged tensors by their place. Names lose their dots, as LDM's do."""
    copies: dict[Parts, Weights] = defaultdict(dict)
    for parts, tensor in tensors:
        if (depth := _marked(parts[:-1])) and _NOT_AVERAGED.isdisjoint(parts):
            inner = dropwhile(lambda p: p in _HOLDERS or _MARK.search(p), parts[depth:-1])
            copies[parts[:depth]]["".join((*inner, parts[-1]))] = tensor
    return copies


def _named(copy: Weights, raw: Weights, place: Parts) -> Weights:
    """Return the tensors of `copy` under the names of the raw weights that they average."""
    if listed := [t for name, t in copy.items() if name.isdigit()]:
        # A list follows model.parameters(), which leaves out the buffers.
        names = [n for n, t in raw.items() if t.is_floating_point() and ".running_" not in n]
        fits = [raw[name].shape for name in names] == [t.shape for t in listed]
        return dict(zip(names, listed, strict=True)) if fits else {}
    by_prefix: dict[Parts, Weights] = defaultdict(dict)
    for name, weight in raw.items():
        parts = tuple(name.split("."))
        for depth in range(min(len(parts), _MAX_DEPTH)):
            average = copy.get("".join(parts[depth:]))
            if average is not None and average.shape == weight.shape:
                by_prefix[parts[:depth]][name] = average
    # Of two networks of one build, `encoder_ema` averages the one called `encoder`.
    best = max(
        by_prefix,
        key=lambda prefix: (len(by_prefix[prefix]), sum(part in place[-1] for part in prefix)),
        default=(),
    )
    return by_prefix[best]


def _is_whole(named: Weights, copy: Weights) -> bool:
    """Say whether all of `copy` has a name, but for an averager's decay and step counts."""
    used = {id(t) for t in named.values()}
    return all(id(t) in used or t.numel() == 1 for t in copy.values())
