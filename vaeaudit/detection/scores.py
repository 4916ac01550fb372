"""Anomaly scores from the model's likelihood, in nats. Every input gets the same seeded noise,
so a score depends on the input alone and differences between inputs hold little of that noise."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import torch
from torch import Tensor

from vaeaudit.catalog.settings import ScoreSettings
from vaeaudit.data.inputs import Inputs
from vaeaudit.detection.draws import orthogonal_noise
from vaeaudit.detection.settle import Settled, settle
from vaeaudit.errors import InputError
from vaeaudit.model.pipeline import Pipeline
from vaeaudit.model.readings import GaussianReading
from vaeaudit.runtime.batching import Batches
from vaeaudit.runtime.randomness import generator_for
from vaeaudit.runtime.work import ResumableWork

#: bfloat16 is used only if it moves no probed score by more than this share of the score,
#: nor by more than a hundredth of the scores' spread.
BFLOAT16_TOLERANCE = 5e-4
_PROBED_INPUTS = 8
_PROBED_SAMPLES = 16


@dataclass(frozen=True)
class AnomalyScore:
    """The score called `name` (see `ScoreSettings.score`), from `samples` draws of the latents."""

    pipeline: Pipeline
    samples: int
    #: What the noise is seeded by.
    seed: object
    #: Batches of draws.
    batches: Batches
    name: str = "elbo"
    #: The unit of the reconstruction error.
    scale: Tensor | float = 1.0
    likelihood: Settled = field(default_factory=lambda: Settled(GaussianReading()))
    #: For the top-down pass.
    bfloat16: bool = False
    #: Pair each draw with its negative, which cancels the error that is linear in the noise.
    mirrored: bool = False
    #: For `orthogonal_noise`, the order of each group's latents. None draws them independently.
    orders: Sequence[Tensor] | None = None

    @classmethod
    def chosen(
        cls,
        pipeline: Pipeline,
        settings: ScoreSettings,
        scale: Tensor,
        normal: Inputs,
        work: ResumableWork,
    ) -> Self:
        """Return the score that `settings` name, in bfloat16 if `normal` inputs show no harm."""
        samples = settings.anomaly_samples or pipeline.effort.anomaly_samples
        batches = pipeline.batches(pipeline.footprint.model, gradients=False)
        settings = settings.model_copy(update={"score": pipeline.score_name(settings)})
        x, y = normal.values.to(pipeline.device), normal.y.to(pipeline.device)
        with pipeline.undefended():
            likelihood = settle(pipeline, settings, scale, x, y, work)
        score = cls(pipeline, samples, settings.seed, batches, settings.score, scale, likelihood)
        if (
            not pipeline.may_use_bfloat16
            or score.name in ("reconstruction", "adapter")
            or samples < 8
        ):
            return score
        probe, quick = (x[:_PROBED_INPUTS], y[:_PROBED_INPUTS]), score.at_most(_PROBED_SAMPLES)

        def harmless(_: Tensor) -> dict[str, Tensor]:
            exact = quick(*probe)
            try:
                error = (replace(quick, bfloat16=True)(*probe) - exact).abs()
            except RuntimeError, TypeError:
                # Some layers have no bfloat16 kernel.
                error = torch.full_like(exact, torch.inf)
            allowed = (BFLOAT16_TOLERANCE * exact.abs()).clamp_max(0.01 * exact.std(correction=0))
            return {"harmless": (error <= allowed).all()[None]}

        return replace(score, bfloat16=bool(work.rows("score precision", 1, harmless)["harmless"]))

    def __call__(self, x: Tensor, y: Tensor | None = None) -> Tensor:
        pipeline, y = self.pipeline, x.new_zeros(len(x), 0) if y is None else y
        if self.name == "log-px":
            costs = self._costs(x, y, (0,), analytic=False)[:, :, 0]
            return math.log(self.samples) - torch.logsumexp(-costs, dim=1)
        if self.name == "reconstruction":
            return self.batches.map(
                lambda part: pipeline.reconstruction_error(x[part], y[part], self.scale), len(x)
            )
        if self.name == "adapter":
            return self.batches.map(lambda part: pipeline.own_score(x[part], y[part]), len(x))
        return self.of_each_draw(x, y).mean(dim=1)

    @property
    def is_a_mean(self) -> bool:
        """Whether the score is the mean of `of_each_draw`."""
        return self.name not in ("log-px", "reconstruction", "adapter")

    def of_each_draw(self, x: Tensor, y: Tensor) -> Tensor:
        """Return the cost of each input under each draw, shape (batch, samples)."""
        pipeline = self.pipeline
        skip = 0 if self.name == "elbo" else int(self.name.removeprefix("skip-"))
        if skip >= pipeline.groups:
            raise InputError(
                f"The score {self.name} skips more groups than this model can. Choose K from 0 to "
                f"{pipeline.groups - 1}."
            )
        return self._costs(x, y, (skip,), analytic=True)[:, :, 0]

    def negative_elbo(self, x: Tensor, skips: Sequence[int] = (0,)) -> Tensor:
        """Return −L^{>k} for each k in the ascending `skips`, shape (batch, skips)."""
        return self._costs(x, x.new_zeros(len(x), 0), skips, analytic=True).mean(dim=1)

    def at_most(self, samples: int) -> Self:
        return replace(self, samples=min(self.samples, samples))

    @property
    def piece(self) -> int:
        """Inputs to score between two saves."""
        return max(4, 64 * self.batches.size // self.samples)

    def stored(self, work: ResumableWork, key: str, x: Tensor, y: Tensor) -> Tensor:
        if not len(x):
            return x.new_zeros(0)
        return work.rows(key, len(x), lambda rows: {"": self(x[rows], y[rows])}, piece=self.piece)[
            ""
        ]

    def _costs(self, x: Tensor, y: Tensor, skips: Sequence[int], *, analytic: bool) -> Tensor:
        how = self._noise, skips, self.likelihood.reading.log_prob, self.batches

        def of_inputs(part: slice) -> Tensor:
            return self.pipeline.costs(
                x[part], y[part], *how, analytic=analytic, bfloat16=self.bfloat16
            )

        # The bottom-up pass runs once for all draws, so it can take more inputs at a time.
        return self.batches.map(of_inputs, len(x), cost=min(self.samples, 4))

    @cached_property
    def _noise(self) -> list[Tensor]:
        groups = []
        for group, shape in enumerate(self.pipeline.footprint.shapes):
            generator = generator_for(self.seed, "latents", group)
            if self.orders:
                noise = orthogonal_noise(self.samples, self.orders[group], generator)
                noise = noise.view(-1, *shape)
            else:
                noise = torch.randn(self.samples, *shape, generator=generator)
            if self.mirrored:
                noise[1::2] = -noise[:-1:2]
            groups.append(noise.to(self.pipeline.device))
        return groups
