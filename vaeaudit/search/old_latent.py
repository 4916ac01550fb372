"""Attacks on the code."""

from dataclasses import replace

import torch
from torch import Tensor

from vaeaudit.model.codes import Code, skl
from vaeaudit.model.pipeline import infer
from vaeaudit.result.record import Case
from vaeaudit.search.ascent import Found, search, strongest
from vaeaudit.search.context import AuditContext
from vaeaudit.search.directions import leading_directions
from vaeaudit.search.schedules import StepSchedule
from vaeaudit.search.task import Attack


class Supervised(Attack):
    """Move the code of each reference to that of each target: the paper's eq. 3."""

    target: Tensor

    def __init__(self, scene: AuditContext, case: Case) -> None:
        super().__init__(scene, case)
        self.target = scene.targets.repeat(len(scene.references))
        self.before = torch.cat(
            [skl(self.codes[r[None]], self.codes[scene.targets]) for r in scene.references]
        )

    def choose_pace(self) -> StepSchedule:
        if self.case.norm == "linf":
            return StepSchedule(momentum=0.4, promise=1)
        if self.sharp:
            return StepSchedule(first_step=0.6, shrink=0.8, cooling=30, annealing=50, momentum=0.6)
        # On a smooth objective over a round ball, a step that cools early gets as far sooner.
        return StepSchedule(
            first_step=2,
            shrink=0.7,
            cooling=4,
            momentum=0.55,
            sideways=0.3,
            tolerance=0.005,
            promise=1,
        )

    @property
    def rows_per_input(self) -> int:
        return len(self.scene.targets)

    def gain(self, x: Tensor, rows: Tensor) -> Tensor:
        code = infer(self.scene.adapter, x, self.case.k_a).code()
        return self.before[rows] - skl(code, self.codes[self.target[rows]])


class Unsupervised(Attack):
    """Move the code as far as it goes, from ± the solutions of the paper's eq. 4."""

    #: Rounds of subspace iteration for a start, and for eq. 4 as the final answer.
    ROUGH, EXACT = 2, 30
    OPENING_PACE = StepSchedule(
        first_step=0.7, shrink=0.85, cooling=60, momentum=0.7, tolerance=0, first_heat=8
    )
    OPENING_STEPS = 30
    #: The power of the posterior's precision that weights a shift in the opening. In Ω it is 1.
    TEMPER = 0.2

    def choose_pace(self) -> StepSchedule:
        if self.sharp:
            return StepSchedule(
                first_step=0.3, shrink=0.8, cooling=30, annealing=40, tolerance=0.01
            )
        return StepSchedule(
            first_step=2, shrink=0.7, cooling=8, momentum=0.6, sideways=0.5, first_heat=3
        )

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
        return skl(*self._codes(x, rows))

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
        opening = min(self.OPENING_STEPS, self.max_steps // 2) if self.sharp else 0
        if not opening:
            pace = replace(self.pace, rivals=self.starts)
            return search(objective, region, rows, start, steps=steps, pace=pace)

        # On a sharp posterior, Ω's gradient only narrows the variance of whichever latents lead,
        # until the model's floor stops it. What then counts is how far their means have moved,
        # so the opening looks for latents that move far.
        tempered = replace(objective, gain=self._tempered)
        pace = replace(self.OPENING_PACE, rivals=self.starts)
        found = search(tempered, region, rows, start, steps=steps.clamp_max(opening), pace=pace)
        best = strongest(found.gain, self.starts)
        found.gain = objective.values(region.inputs(found.delta), rows)
        start, steps = found.delta[best], steps[best] - opening
        final = search(objective, region[best], rows[best], start, steps=steps, pace=self.pace)
        found.improve(best, final)
        return found

    def _tempered(self, x: Tensor, rows: Tensor) -> Tensor:
        code, clean = self._codes(x, rows)
        return ((code.mean - clean.mean) / code.std**self.TEMPER).square().sum(dim=1)

    def _codes(self, x: Tensor, rows: Tensor) -> tuple[Code, Code]:
        return infer(self.scene.adapter, x, self.case.k_a).code(), self.codes[self.reference[rows]]
