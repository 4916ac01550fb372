"""A user's own filter: a function of a batch of inputs."""

from collections.abc import Callable

import torch
from torch import Tensor

from vaeaudit.defences.draws import Draws
from vaeaudit.defences.filter import Filter
from vaeaudit.errors import AdapterError
from vaeaudit.runtime.user_code import users_code


def custom(function: Callable[[Tensor], Tensor], name: str, examples: Tensor) -> Filter:
    """Find out on `examples` whether `function` is random, and whether it has a slope."""

    def checked(x: Tensor) -> Tensor:
        with users_code(f"The defence {name}"):
            # A copy, since a filter may well work in place.
            filtered = torch.as_tensor(function(x.clone())).to(x)
        if filtered.shape != x.shape:
            raise AdapterError(
                f"The defence {name} turned a batch of shape {tuple(x.shape)} into "
                f"{tuple(filtered.shape)}. Return the shape that it gets."
            )
        return filtered

    first, *others = (Draws.for_attacker(n).through(checked, examples) for n in range(8))
    random = not all(torch.equal(first, other) for other in others)
    try:
        with torch.enable_grad():
            x = examples.clone().requires_grad_()
            slope = torch.autograd.grad(checked(x).square().sum(), x)[0]
        sloped = bool(slope.any() and slope.isfinite().all())
    except AdapterError, RuntimeError:
        # It goes through NumPy or Pillow.
        sloped = False
    return Filter(
        lambda x, draws: draws.through(checked, x) if random else checked(x),
        "unknown" if sloped else "none",
        random,
    )
