"""Judge weights on held-out inputs: what they cost on clean ones, and what they withstand."""

import math
from dataclasses import dataclass
from functools import partial

from torch import Tensor

from vaeaudit.catalog import hardening as tuning
from vaeaudit.catalog.hardening import TrainingSettings
from vaeaudit.data.inputs import Inputs, Space
from vaeaudit.errors import InputError
from vaeaudit.model.clean import CleanPass
from vaeaudit.model.codes import Code, GaussianCode
from vaeaudit.model.pipeline import Pipeline
from vaeaudit.model.similarity import squared_error
from vaeaudit.result.hardened import Cost
from vaeaudit.runtime.batching import Columns, flat
from vaeaudit.runtime.randomness import normal_rows
from vaeaudit.search.fast_msssim import fast_msssim
from vaeaudit.search.objective import with_gradient
from vaeaudit.search.threat import Region


@dataclass(frozen=True)
class Threat:
    region: type[Region]
    radius: float
    #: The user chose the radius. Otherwise it only says where to begin.
    fixed: bool
    #: The MS-SSIM below which, or the RMSE above which, a reconstruction is broken.
    broken_at: float


class Watch:
    """Build it while the model has its original weights."""

    def __init__(
        self,
        pipeline: Pipeline,
        space: Space,
        inputs: Inputs,
        threat: Threat,
        settings: TrainingSettings,
        attacked: int,
    ) -> None:
        self._again = partial(CleanPass.of, pipeline, space, [inputs])
        self.original = original = self._again()
        self.threat, self._settings = threat, settings
        self._attacked = min(attacked, len(inputs.values))
        codes = original.codes
        if not codes.is_sound.all() or not original.variance.any():
            raise InputError(
                "The model's codes are not finite, or the same for every input, so there is "
                "nothing to keep. Check the model and its data with `vaeaudit run`."
            )
        self._before = self._quality(original)
        self._floor = settings.max_shift**2 * codes.mean.square().mean()
        # A latent that is all noise carries nothing, and so adds nothing to the allowance.
        noise = codes.std.square().mean(dim=0) if isinstance(codes, GaussianCode) else 0
        self._latents = float((original.variance / (original.variance + noise)).nansum())

    def drift(self, code: Code, original: Code) -> Tensor:
        """Return the squared distance of each code from the original's, 1 at the allowance.

        This is SKL to second order, with a floor under σ. It thus also serves for points and
        for sharp posteriors, and does not explode where an attack narrows one.
        """
        shift = (code.mean - original.mean).square()
        if not (isinstance(code, GaussianCode) and isinstance(original, GaussianCode)):
            return shift.sum(dim=1) / (self._floor * self._latents)
        now, before = (each.std.square() + self._floor for each in (code, original))
        terms = shift / before + (now / before).log().square() / 2
        return terms.sum(dim=1) / self._latents

    def change(self, decoded: Tensor, original: Tensor) -> Tensor:
        """Return how far each reconstruction is from the original's, about 1 at the allowance."""
        likeness = self._likeness(decoded, original)
        if self.original.of_images:
            return (1 - likeness) / self._settings.max_loss
        # An independent error adds to the squared one.
        allowed = 2 * tuning.RMSE_PER_MSSSIM * self._settings.max_loss
        return (likeness / self._before.mean()).square() / allowed

    def cost(self) -> Cost:
        """Return what the weights that the model holds now have cost on clean inputs."""
        old, new = self.original, self._again()
        before, after = self._before, self._quality(new)
        # Also on images, whose MS-SSIM can be so near 1 that a hundredth of it is a great loss.
        was, error = (
            self._rmse(p.reconstructions[p.pipeline.groups], p.inputs) for p in (old, new)
        )
        factor = tuning.IMAGE_RMSE_PER_MSSSIM if old.of_images else tuning.RMSE_PER_MSSSIM
        losses = [(error - was) / was.mean() / factor]
        losses += [(before - after) / before.mean()] * old.of_images
        shares = [loss / self._settings.max_loss for loss in losses]
        # With a standard error on top, since the weights are chosen on these very inputs.
        spent = [
            float(values.mean() + values.std() / math.sqrt(len(values)))
            for values in (*shares, self.drift(new.codes, old.codes))
        ]
        length = old.codes.mean.square().sum()
        return Cost(
            inputs=len(before),
            before=float(before.mean()),
            after=float(after.mean()),
            shift=float((new.codes.squared_shift(old.codes).sum() / length).sqrt()),
            spent=max(spent) if math.isfinite(sum(spent)) else math.inf,
        )

    def strength(self, radius: float) -> float:
        """Return the typical radius that breaks an input, searching from `radius`.

        If that is fixed, return the mean damage at it, negated.
        """
        found = self.original.pipeline.model_batches.columns(
            lambda part: self._attack(part, radius), self._attacked
        )
        typical = (
            -found["damage"].mean() if self.threat.fixed else found["radii"].log().mean().exp()
        )
        return float(typical.nan_to_num(-math.inf))

    def _attack(self, part: slice, radius: float) -> Columns:
        clean, threat = self.original, self.threat
        x, y, space = clean.inputs[part], clean.y[part], clean.space
        limit = 1 - threat.broken_at if clean.of_images else threat.broken_at
        wanted = clean.pipeline.infer(x, y=y).reconstruction()

        def damage(inputs: Tensor) -> Tensor:
            likeness = self._likeness(clean.pipeline.infer(inputs, y=y).reconstruction(), wanted)
            return 1 - likeness if clean.of_images else likeness

        radii, worst = x.new_full((len(x), 1), radius), x.new_zeros(len(x))
        noise = normal_rows(range(part.start, part.stop), x[0].numel(), "watch").to(x.device)
        ball = threat.region.around(x, space, radii)
        delta = ball.furthest(noise)
        for step in range(tuning.WATCH_STEPS):
            done, slope = with_gradient(damage, ball.inputs(delta))
            heat, worst = 1 - step / tuning.WATCH_STEPS, worst.maximum(done)
            # The first steps only find the way, and their damage says nothing of the radius.
            if not threat.fixed and step >= 3:
                lack = (limit / done.clamp_min(1e-9)).log().clamp(-1, 1)[:, None]
                radii = radii * (tuning.WATCH_GROWTH * lack).exp()
                ball = threat.region.around(x, space, radii)
            uphill = ball.furthest(flat(slope * space.scale).nan_to_num())
            delta = ball.project(delta + heat * uphill)
        return {"damage": worst, "radii": radii}

    def _quality(self, passed: CleanPass) -> Tensor:
        x, decoded = passed.inputs, passed.reconstructions[passed.pipeline.groups]
        batches = passed.pipeline.model_batches
        return batches.map(lambda part: self._likeness(decoded[part], x[part]), len(x))

    def _likeness(self, a: Tensor, b: Tensor) -> Tensor:
        """Return MS-SSIM for images, and else the standardised RMSE."""
        clean = self.original
        if clean.of_images:
            return fast_msssim(clean.in_unit_range(a), clean.in_unit_range(b))
        return self._rmse(a, b)

    def _rmse(self, a: Tensor, b: Tensor) -> Tensor:
        return squared_error(a, b, self.original.space.scale).clamp_min(1e-20).sqrt()
