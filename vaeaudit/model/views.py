"""Show a conditional model, or one without a posterior, as the adapter that passes expect."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any, Literal

import torch
from torch import Tensor
from torch.distributions import Distribution, Normal

from vaeaudit.errors import AdapterError
from vaeaudit.model.adapter import Adapter

CodeKind = Literal["gaussian", "point", "quantised"]
#: What a quantiser is to a pass: itself with its own slope or with a slope of 1, or left out.
QuantiserUse = Literal["own slope", "straight through", "left out"]


def takes_condition(member: Callable[..., Any], beside: int) -> bool:
    """Say whether `member` needs one more argument than the `beside` that it always gets."""
    kinds = inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD
    given = [p for p in inspect.signature(member).parameters.values() if p.kind in kinds][beside:]
    return bool(given) and (given[0].default is given[0].empty or given[0].name == "y")


def conditional_members(adapter: Adapter) -> frozenset[str]:
    if adapter.conditional is False:
        return frozenset()
    members = {"encode": 1, "decode": 1, "score": 1, "prior": 0}
    return frozenset(
        n for n, usual in members.items() if takes_condition(getattr(adapter, n), usual)
    )


class View(Adapter):
    """A single-level model under the conditions of one batch. A point is a Gaussian with σ = 0, and
    a quantiser is its flow."""

    def __init__(
        self, model: Adapter, y: Tensor | None, members: frozenset[str], use: QuantiserUse
    ) -> None:
        super().__init__()
        # Not as a submodule, which would cost more than a small model's pass.
        vars(self).update(_model=model, _y=y, _members=members, _use=use)

    _model: Adapter
    _y: Tensor | None
    _members: frozenset[str]
    _use: QuantiserUse

    def _call(self, member: str, *arguments: Tensor) -> Any:
        condition = [self._y] if member in self._members else []
        return getattr(self._model, member)(*arguments, *condition)

    def encode(self, x: Tensor) -> Any:
        return self._call("encode", x)

    def decode(self, z: Tensor) -> Tensor | Distribution:
        return self._call("decode", z)

    def prior(self) -> Distribution:
        return self._call("prior")

    def score(self, x: Tensor) -> Tensor | None:
        return self._call("score", x)

    def bottom_up(self, x: Tensor) -> Sequence[Tensor]:
        code = self.encode(x)
        if isinstance(code, Tensor):
            code = Normal(code, torch.zeros_like(code), validate_args=False)
        return self.features_of(code, type(self._model).__name__)

    def top(self, batch: int) -> Tensor:
        return self._model.top(batch)

    def flow(self, group: int, u: Tensor) -> tuple[Tensor, Tensor] | None:
        if self._model.quantise is None or self._use == "left out":
            return self._model.flow(group, u)
        z = quantised(self._model, u if self._use == "own slope" else u.detach())[0]
        return z if self._use == "own slope" else z + (u - u.detach()), u.new_zeros(len(u))


def quantised(adapter: Adapter, h: Tensor) -> tuple[Tensor, Tensor]:
    """Return what the adapter's quantiser gives. Its cuts are known, so nothing watches them."""
    assert adapter.quantise
    with torch._C.DisableTorchFunction(), torch.autocast(h.device.type, enabled=False):
        found = adapter.quantise(h.float())
    whole = isinstance(found, Sequence) and len(found) == 2 and all(map(torch.is_tensor, found))
    if not whole or found[0].shape != h.shape or found[1].numel() % len(h):
        raise AdapterError(
            f"Adapter {type(adapter).__name__}: quantise(h) must return (z, tokens), with z in the "
            "shape of h and tokens of shape (batch, ...). Put any projection in encode or decode."
        )
    return found[0], found[1].reshape(len(h), -1)
