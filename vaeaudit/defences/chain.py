"""The defences of one audit, in their order."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

from torch import Tensor

from vaeaudit.catalog.shapes import is_image
from vaeaudit.data.inputs import Space
from vaeaudit.defences import pixels
from vaeaudit.defences.custom import custom
from vaeaudit.defences.draws import Draws
from vaeaudit.defences.filter import Filter
from vaeaudit.errors import InputError
from vaeaudit.runtime.user_code import function_in

_FILTERS = {"jpeg": pixels.jpeg, "bits": pixels.bits, "blur": pixels.blur, "noise": pixels.noise}


@dataclass
class Defences:
    filters: list[Filter]
    hmc_steps: int
    #: Of the judge's draws.
    seed: int
    #: What the draws are for while an attacker makes them. None is the judge.
    attacker: object = None
    #: Which slope is lent where there is a choice: 1, or the defence's own.
    straight: bool = True

    @classmethod
    def of(
        cls,
        names: Sequence[str],
        own: Callable[[Tensor], Tensor] | None,
        space: Space,
        examples: Tensor,
        seed: int,
    ) -> Self:
        """Build those that --defence `names`, and after them the adapter's `own`."""
        filters, hmc_steps = [], 0
        for name in names:
            kind, _, argument = name.rpartition(":")
            if kind == "hmc":
                hmc_steps += int(float(argument))
            elif kind not in _FILTERS:
                filters.append(custom(function_in(kind, argument), name, examples))
            elif kind == "noise" or is_image(examples.shape[1:]):
                filters.append(_FILTERS[kind](float(argument), space))
            else:
                raise InputError(
                    f"--defence {kind} is for images. Give your own as file.py:function."
                )
        filters += [custom(own, "defend()", examples)] if own else []
        return cls(filters, hmc_steps, seed)

    @property
    def random(self) -> bool:
        return bool(self.hmc_steps) or any(each.random for each in self.filters)

    @property
    def stepped(self) -> bool:
        return any(each.slope != "exact" for each in self.filters)

    @property
    def has_two_slopes(self) -> bool:
        return bool(self.hmc_steps) or any(each.slope == "unknown" for each in self.filters)

    def draws(self, x: Tensor) -> Draws:
        if self.attacker is None and self.random:
            return Draws.for_judge(x, self.seed)
        return Draws.for_attacker(self.attacker)

    def filtered(self, x: Tensor, draws: Draws) -> Tensor:
        for each in self.filters:
            x = each(x, draws, straight=self.straight)
        return x
