"""Attacks on the code."""

from dataclasses import replace

import torch
from torch import Tensor

from vaeaudit.attacks.attack import Attack
from vaeaudit.attacks.directions import leading_directions
from vaeaudit.attacks.scene import Scene
from vaeaudit.attacks.search import Found, Pace, search
from vaeaudit.metrics.divergence import skl
from vaeaudit.passes import infer
from vaeaudit.result.record import Case


class Supervised(Attack):
    """Move the code of each reference to that of each target: the paper's eq. 3."""

    target: Tensor

    def __init__(self, scene: Scene, case: Case) -> None:
        super().__init__(scene, case)
        self.target = scene.targets.repeat(len(scene.references))
        self.before = torch.cat(
            [skl(self.codes[r[None]], self.codes[scene.targets]) for r in scene.references]
        )

    @property
    def rows_per_input(self) -> int:
        return len(self.scene.targets)

    def gain(self, x: Tensor, rows: Tensor) -> Tensor:
        code = infer(self.scene.adapter, x, self.case.k_a).code()
        return self.before[rows] - skl(code, self.codes[self.target[rows]])


class Unsupervised(Attack):
    """Move the code as far as it goes, from ± the solutions of the paper's eq. 4."""

    pace = Pace()
    #: Rounds of subspace iteration for a start, and for eq. 4 as the final answer.
    ROUGH, EXACT = 2, 30

    @property
    def rows_per_input(self) -> int:
        return self.starts

    @property
    def starts(self) -> int:
        return self.scene.settings.starts

    @property
    def max_steps(self) -> int:
        return super().max_steps if self.scene.settings.refine else 0

    def gain(self, x: Tensor, rows: Tensor) -> Tensor:
        code = infer(self.scene.adapter, x, self.case.k_a).code()
        return skl(code, self.codes[self.reference[rows]])

    def start(self, rows: Tensor) -> Tensor:
        firsts = rows[:: self.starts]
        values = self.scene.inputs[0].numel()
        pairs = (self.starts + 1) // 2
        guesses = self.random(firsts, "start", min(pairs, values)).view(len(firsts), -1, values)
        vectors = leading_directions(
            lambda x, _: infer(self.scene.adapter, x, self.case.k_a).code().mean,
            self.region(firsts),
            guesses,
            self.batches,
            rounds=self.ROUGH if self.scene.settings.refine else self.EXACT,
        )
        order = torch.arange(self.starts, device=rows.device)
        signed = vectors[:, order // 2 % vectors.shape[1]] * (1 - 2 * (order % 2))[:, None]
        return self.region(rows).furthest(signed.flatten(0, 1))

    def climb(self, rows: Tensor, start: Tensor) -> Found:
        steps = torch.full_like(rows, self.max_steps)
        pace = replace(self.pace, rivals=self.starts)
        return search(
            self.objective(self.half), self.region(rows), rows, start, steps=steps, pace=pace
        )
