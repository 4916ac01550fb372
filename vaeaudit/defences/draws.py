"""The randomness that a defence gets."""

import hashlib
from collections.abc import Callable
from typing import Self

import torch
from torch import Tensor

from vaeaudit.runtime.randomness import generator_for


class Draws:
    """One generator for a whole batch, or one for each of its inputs."""

    def __init__(self, generators: list[torch.Generator]) -> None:
        self._generators = generators

    @classmethod
    def for_judge(cls, x: Tensor, seed: int) -> Self:
        """Each input's draws follow from its content. So they are new to the attacker, whose
        input they have never met, and yet the same in every batch and every run."""
        contents = (hashlib.sha256(row.tobytes()).digest() for row in x.detach().cpu().numpy())
        return cls([generator_for(seed, "judge", content) for content in contents])

    @classmethod
    def for_attacker(cls, purpose: object) -> Self:
        return cls([generator_for("attacker", purpose)])

    def normal(self, like: Tensor) -> Tensor:
        drawn = [torch.randn(like.shape[1:], generator=each) for each in self._generators]
        return torch.stack(drawn).to(like).expand_as(like)

    def through(self, function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
        """Return `function(x)`, where it draws from torch's own generator."""
        parts = []
        for generator, part in zip(self._generators, x.chunk(len(self._generators)), strict=True):
            with torch.random.fork_rng(devices=[x.device] if x.is_cuda else []):
                torch.manual_seed(int(torch.randint(2**62, (), generator=generator)))
                parts.append(function(part))
        return torch.cat(parts)
