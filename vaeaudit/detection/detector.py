"""The anomaly detector: a score, and a threshold that is given or set on normal inputs."""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from vaeaudit.auditing.plan import effort_for
from vaeaudit.catalog.settings import ScoreSettings
from vaeaudit.data.inputs import Space
from vaeaudit.detection.scores import Sampler, anomaly_score
from vaeaudit.detection.settle import Settled, settle
from vaeaudit.model.setup import Subject
from vaeaudit.result.record import DetectorInfo
from vaeaudit.runtime.work import ResumableWork
from vaeaudit.search.context import AuditContext, KnownAlarm
from vaeaudit.stats.ranking import threshold_at

#: bfloat16 is used only if it moves no probed score by more than this share of the score,
#: nor by more than a hundredth of the scores' spread.
HALF_TOLERANCE = 5e-4
_PROBED_INPUTS = 8
_PROBED_SAMPLES = 16


@dataclass(frozen=True)
class Scorer:
    name: str
    sampler: Sampler
    scale: Tensor
    likelihood: Settled

    def __call__(self, x: Tensor) -> Tensor:
        return anomaly_score(self.name, self.sampler, x, self.scale)

    def but(self, **changes: object) -> "Scorer":
        """Return this score with another sampler."""
        return replace(self, sampler=replace(self.sampler, **changes))  # type: ignore[arg-type]

    @property
    def piece(self) -> int:
        """Inputs to score between two saves."""
        return max(4, 64 * self.sampler.batches.size // self.sampler.samples)

    def stored(self, work: ResumableWork, key: str, x: Tensor) -> Tensor:
        if not len(x):
            return x.new_zeros(0)
        scores = work.rows(key, len(x), lambda rows: {"score": self(x[rows])}, piece=self.piece)
        return scores["score"]


def scorer_for(
    subject: Subject, settings: ScoreSettings, space: Space, normal: Tensor, work: ResumableWork
) -> Scorer:
    """Return the score that `settings` name, in bfloat16 if `normal` inputs show no harm."""
    footprint = subject.footprint
    samples = settings.anomaly_samples or effort_for(subject).anomaly_samples
    batches = subject.batches(footprint.model, gradients=False)
    likelihood = settle(subject, settings, space.scale, normal, work)
    sampler = Sampler(subject.adapter, samples, settings.seed, batches, reading=likelihood.reading)
    scorer = Scorer(settings.score, sampler, space.scale, likelihood)
    if not subject.may_use_half or settings.score in ("reconstruction", "adapter") or samples < 8:
        return scorer
    probe = normal[:_PROBED_INPUTS]

    def harmless(_: Tensor) -> dict[str, Tensor]:
        quick = scorer.but(samples=min(samples, _PROBED_SAMPLES))
        exact = quick(probe)
        try:
            error = (quick.but(half=True)(probe) - exact).abs()
        except (RuntimeError, TypeError):
            # Some layers have no bfloat16 kernel.
            error = torch.full_like(exact, torch.inf)
        allowed = (HALF_TOLERANCE * exact.abs()).clamp_max(0.01 * exact.std(correction=0))
        return {"harmless": (error <= allowed).all()[None]}

    return scorer.but(half=bool(work.rows("score precision", 1, harmless)["harmless"]))


def calibrated(scorer: Scorer, settings: ScoreSettings, normal_scores: np.ndarray) -> DetectorInfo:
    """Describe the alarm, with the user's threshold or one from `normal_scores`."""
    threshold, notes = settings.threshold, []
    finite = normal_scores[np.isfinite(normal_scores)]
    if threshold is None and (threshold := threshold_at(finite, settings.false_alarm)) is None:
        notes.append(
            f"A false-alarm rate of {settings.false_alarm:.2%} needs at least "
            f"{math.ceil(1 / settings.false_alarm) - 1} calibration inputs, and there are "
            f"{len(finite)}, so there is no threshold. Give more normal data, a higher "
            "--false-alarm, or your own --threshold."
        )
    return DetectorInfo(
        score=scorer.name,
        threshold=threshold,
        false_alarm=settings.false_alarm if settings.threshold is None else None,
        calibration=len(finite),
        samples=scorer.sampler.samples,
        precision="bfloat16" if scorer.sampler.half else "float32",
        likelihood=scorer.likelihood.label,
        notes=notes + scorer.likelihood.notes,
    )


def as_attacker_knows_it(
    scorer: Scorer,
    threshold: float,
    normal: Tensor,
    subject: Subject,
    scene: AuditContext,
    work: ResumableWork,
) -> KnownAlarm:
    """Return the detector with few samples, and a margin for the error that those bring."""
    seed, samples = scene.settings.search_seed, effort_for(subject).search_samples
    batches = subject.batches(subject.footprint.model * samples)
    cheap = scorer.but(samples=samples, seed=("search", seed), half=False, mirrored=True)
    clean = cheap.stored(work, "attacker's scores", scene.inputs)
    careful = scorer.but(seed=("margin", seed)).stored(work, "attacker's check", scene.inputs)
    error = clean - careful
    finite = normal[normal.isfinite()]
    deviation = float((finite - finite.median()).abs().mean()) if len(finite) else 0.0
    spread = math.sqrt(math.pi / 2) * deviation or 0.1 * abs(threshold) or 1.0
    margin = 0.05 * spread + 1.5 * error[scene.normal].nan_to_num(0, 0, 0).std(correction=0)
    # The further a score has to fall, the less its error at the start says of that at the end.
    margin = margin + 0.2 * (careful - threshold).nan_to_num(0, 0, 0).clamp(0, spread)
    return KnownAlarm(cheap, clean, threshold + error - margin, spread, batches)
