"""The attack on the reconstruction: the one that sees a change to the decoder alone."""

import torch
from torch import Tensor

from vaeaudit.attacks.attack import Attack
from vaeaudit.attacks.objective import Objective
from vaeaudit.attacks.search import Found, Pace, search
from vaeaudit.batching import Batches
from vaeaudit.metrics.similarity import is_image, msssim, squared_error
from vaeaudit.passes import infer


class Output(Attack):
    """Maximise the squared change of the reconstruction; on images, then minimise its MS-SSIM."""

    #: MS-SSIM is flat where two images are alike, so the squared change leads the way out.
    opening = Pace()
    OPENING_STEPS = 6

    @property
    def batches(self) -> Batches:
        return self.scene.model_batches

    def gain(self, x: Tensor, rows: Tensor) -> Tensor:
        if not is_image(x.shape[1:]):
            return self._squared_change(x, rows)
        return 1 - msssim(*map(self.scene.in_unit_range, self._reconstructions(x, rows)))

    def start(self, rows: Tensor) -> Tensor:
        return self.noise(rows, "start")

    def find(self, rows: Tensor) -> Found:
        if not is_image(self.scene.inputs.shape[1:]):
            return super().find(rows)
        region = self.region(rows)
        steps = torch.full_like(rows, min(self.OPENING_STEPS, self.max_steps // 2))
        squared = Objective(self._squared_change, self.batches, self.half)
        first = search(squared, region, rows, self.start(rows), steps=steps, pace=self.opening)
        rest = self.max_steps - first.steps
        second = search(
            self.objective(self.half), region, rows, first.delta, steps=rest, pace=self.pace
        )
        first.improve(torch.arange(len(rows)), second)
        return first

    def _squared_change(self, x: Tensor, rows: Tensor) -> Tensor:
        return squared_error(*self._reconstructions(x, rows), self.scene.space.scale)

    def _reconstructions(self, x: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
        clean = self.scene.reconstructions[self.case.k_a][self.reference[rows]]
        return infer(self.scene.adapter, x).reconstruction(), clean
