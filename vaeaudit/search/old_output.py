"""The attack on the reconstruction: the one that sees a change to the decoder alone."""

from dataclasses import replace

import torch
from torch import Tensor

from vaeaudit.catalog.shapes import is_image
from vaeaudit.model.pipeline import infer
from vaeaudit.model.similarity import msssim, squared_error
from vaeaudit.runtime.batching import Batches
from vaeaudit.search.ascent import Found, search, strongest
from vaeaudit.search.schedules import StepSchedule
from vaeaudit.search.task import Attack


class Output(Attack):
    """Maximise the squared change of the reconstruction; on images, then minimise its MS-SSIM."""

    OPENING_STEPS = 3

    def choose_pace(self) -> StepSchedule:
        if self.sharp:
            return StepSchedule(
                first_step=0.9, shrink=0.8, cooling=40, annealing=90, momentum=0.6, tolerance=0.005
            )
        # This objective has many local optima, and long steps for longer find better ones.
        return StepSchedule(
            first_step=2.5,
            shrink=0.7,
            cooling=6,
            momentum=0.4,
            sideways=0.5,
            tolerance=0.005,
            first_heat=2,
        )

    @property
    def batches(self) -> Batches:
        return self.scene.model_batches

    def gain(self, x: Tensor, rows: Tensor) -> Tensor:
        if not is_image(x.shape[1:]):
            return self.smooth_gain(x, rows)
        return 1 - msssim(*map(self.scene.in_unit_range, self._reconstructions(x, rows)))

    def find(self, rows: Tensor) -> Found:
        # MS-SSIM is flat where two images are alike, so the squared change leads the way out.
        # Which way it goes is a matter of luck, so the opposite way runs against it.
        squared = replace(self.objective(self.half), gain=self.smooth_gain)
        steps = torch.full_like(rows, min(self.OPENING_STEPS, self.max_steps // 2))
        start = self.noise(rows, "start")
        found = search(squared, self.region(rows), rows, start, steps=steps, pace=StepSchedule())

        both = rows.repeat_interleave(2)
        region = self.region(both)
        starts = region.furthest(torch.stack([found.delta, -found.delta], dim=1).flatten(0, 1))
        steps = (self.first_steps - found.steps).repeat_interleave(2)
        pace = replace(self.pace, rivals=2)
        raced = search(self.objective(self.half), region, both, starts, steps=steps, pace=pace)
        places = torch.arange(len(rows), device=rows.device)
        found.improve(places, raced[strongest(raced.gain, 2)])
        return found

    def smooth_gain(self, x: Tensor, rows: Tensor) -> Tensor:
        return squared_error(*self._reconstructions(x, rows), self.scene.space.scale)

    def _reconstructions(self, x: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
        clean = self.scene.reconstructions[self.case.k_a][self.reference[rows]]
        return infer(self.scene.adapter, x).reconstruction(), clean
