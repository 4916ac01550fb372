"""Attacks on the code."""

from dataclasses import replace

import torch
from torch import Tensor

from vaeaudit.attacks.attack import Attack
from vaeaudit.attacks.directions import leading_directions
from vaeaudit.attacks.scene import Scene
from vaeaudit.attacks.search import Found, Pace, search, strongest
from vaeaudit.metrics.divergence import skl, skl_terms
from vaeaudit.passes import infer
from vaeaudit.result.record import Case


class Supervised(Attack):
    """Move the code of each reference to that of each target: the paper's eq. 3."""

    target: Tensor
    #: On a smooth objective over a round ball, a step that cools early gets as far in fewer steps.
    BRISK = Pace(first_step=2, shrink=0.7, cooling=4, tolerance=0.004, momentum=0.65)

    def __init__(self, scene: Scene, case: Case) -> None:
        super().__init__(scene, case)
        self.target = scene.targets.repeat(len(scene.references))
        self.before = torch.cat(
            [skl(self.codes[r[None]], self.codes[scene.targets]) for r in scene.references]
        )
        if (case.attack, case.norm) == ("supervised", "l2") and not scene.is_sharp(case.k_a):
            self.pace = self.BRISK

    @property
    def rows_per_input(self) -> int:
        return len(self.scene.targets)

    def gain(self, x: Tensor, rows: Tensor) -> Tensor:
        code = infer(self.scene.adapter, x, self.case.k_a).code()
        return self.before[rows] - skl(code, self.codes[self.target[rows]])


class Unsupervised(Attack):
    """Move the code as far as it goes, from ± the solutions of the paper's eq. 4."""

    pace = Pace(first_step=2, shrink=0.7, cooling=8, momentum=0.7)
    #: Rounds of subspace iteration for a start, and for eq. 4 as the final answer.
    ROUGH, EXACT = 2, 30
    SHARP_PACE = Pace(first_step=0.5, shrink=0.85, cooling=60, momentum=0.7)
    OPENING_PACE = Pace(first_step=0.7, shrink=0.85, cooling=60, tolerance=0)
    OPENING_STEPS = 10
    TEMPER = 0.3

    def __init__(self, scene: Scene, case: Case) -> None:
        super().__init__(scene, case)
        self.sharp = scene.is_sharp(case.k_a)
        if self.sharp:
            self.pace = self.SHARP_PACE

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
        return self._terms(x, rows).sum(dim=1)

    def start(self, rows: Tensor) -> Tensor:
        firsts = rows[:: self.starts]
        values = self.scene.inputs[0].numel()
        pairs = (self.starts + 1) // 2
        guesses = self.random(firsts, "start", min(pairs, values)).view(len(firsts), -1, values)
        vectors = leading_directions(
            lambda x, _: infer(self.scene.adapter, x, self.case.k_a).code().mean,
            self.region(firsts),
            guesses,
            self.objective(),
            rounds=self.ROUGH if self.scene.settings.refine else self.EXACT,
        )
        order = torch.arange(self.starts, device=rows.device)
        signed = vectors[:, order // 2 % vectors.shape[1]] * (1 - 2 * (order % 2))[:, None]
        return self.region(rows).furthest(signed.flatten(0, 1))

    def climb(self, rows: Tensor, start: Tensor) -> Found:
        objective, region = self.objective(self.half), self.region(rows)
        steps = torch.full_like(rows, self.first_steps)
        if not self.sharp or self.max_steps < 2 * self.OPENING_STEPS:
            pace = replace(self.pace, rivals=self.starts)
            return search(objective, region, rows, start, steps=steps, pace=pace)

        # Ω of a sharp posterior soon sits in one or two latents, and its gradient then sees no
        # other. A concave sum first lets many grow, so that the most promising ones take over.
        tempered = replace(objective, gain=self._tempered)
        # Under a low cap, the steps are better spent on the winner than on choosing it.
        heat = min(self.OPENING_PACE.first_heat, max(1, self.max_steps // 50))
        pace = replace(self.OPENING_PACE, rivals=self.starts, first_heat=heat)
        opening = self.OPENING_STEPS
        found = search(tempered, region, rows, start, steps=steps.clamp_max(opening), pace=pace)
        best = strongest(found.gain, self.starts)
        found.gain = objective.values(region.inputs(found.delta), rows)
        start, steps = found.delta[best], steps[best] - opening
        final = search(objective, region[best], rows[best], start, steps=steps, pace=self.pace)
        found.improve(best, final)
        return found

    def _tempered(self, x: Tensor, rows: Tensor) -> Tensor:
        return ((1 + self._terms(x, rows)) ** self.TEMPER - 1).sum(dim=1)

    def _terms(self, x: Tensor, rows: Tensor) -> Tensor:
        code = infer(self.scene.adapter, x, self.case.k_a).code()
        return skl_terms(code, self.codes[self.reference[rows]])
