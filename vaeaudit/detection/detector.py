"""The anomaly detector: a score, and a threshold that is given or set on normal inputs."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from vaeaudit.catalog import tuning
from vaeaudit.catalog.settings import ScoreSettings
from vaeaudit.data.inputs import Draw, Inputs
from vaeaudit.detection.scores import AnomalyScore
from vaeaudit.detection.screen import Screen
from vaeaudit.model.clean import CleanPass
from vaeaudit.result.record import DetectorInfo
from vaeaudit.runtime.batching import Batches
from vaeaudit.runtime.work import ResumableWork
from vaeaudit.stats.ranking import threshold_at, threshold_range


@dataclass(frozen=True)
class SurrogateDetector:
    """The detector as an attacker knows it: the same score, but never the judge's noise."""

    #: A cheap, differentiable estimate of the score, and that estimate for each clean input.
    score: AnomalyScore
    clean: Tensor
    #: For each clean input, the estimate under which inputs near it are safely undetected.
    safe: Tensor
    #: Of normal inputs' scores.
    spread: float
    #: For its gradients.
    batches: Batches
    #: For the judge alone.
    real: Detector


@dataclass(frozen=True)
class Detector:
    """The detector of an audit, and what it makes of inputs that nobody attacked."""

    screen: Screen
    info: DetectorInfo
    calibration: Tensor
    clean: Tensor

    @classmethod
    def of(
        cls, clean: CleanPass, drawn: Draw, settings: ScoreSettings, work: ResumableWork
    ) -> Self:
        normal = Inputs.joined([drawn.references, drawn.targets, drawn.calibration])
        score = AnomalyScore.chosen(clean.pipeline, settings, clean.space.scale, normal, work)
        screen = Screen.fitted(score, normal, work) if settings.screens else Screen(score)
        x, y = drawn.calibration.values.to(work.device), drawn.calibration.y.to(work.device)

        def in_full(rows: np.ndarray) -> np.ndarray:
            return score.stored(work, "calibration in full", x[rows], y[rows]).cpu().numpy()

        scores = np.zeros(0, np.float32)
        if len(x):
            first = work.rows(
                "calibration", len(x), lambda r: screen.first(x[r], y[r]), piece=screen.piece
            )
            scores = screen.calibration(first, settings.false_alarm, in_full)
        info = calibrated(screen, settings, scores)
        of_clean = screen.stored(work, "clean anomaly", clean.inputs, clean.y, info.threshold)
        return cls(screen, info, torch.from_numpy(scores).to(work.device), of_clean)

    @property
    def score(self) -> AnomalyScore:
        """The score from all its draws, which decides every alarm."""
        return self.screen.full

    def stored(self, work: ResumableWork, key: str, x: Tensor, y: Tensor) -> Tensor:
        return self.screen.stored(work, key, x, y, self.info.threshold)

    @property
    def threshold_interval(self) -> tuple[float, float] | None:
        """The 95% interval of the threshold, unless the user gave it."""
        if self.info.threshold is None or self.info.false_alarm is None:
            return None
        scores = self.calibration.cpu().double().numpy()
        return threshold_range(scores[np.isfinite(scores)], self.info.false_alarm)

    def surrogate(self, clean: CleanPass, seed: int, work: ResumableWork) -> SurrogateDetector:
        """Return the detector with few samples, and a margin for the error that those bring."""
        pipeline, threshold = clean.pipeline, self.info.threshold
        assert threshold is not None
        samples = pipeline.effort.search_samples
        cheap = replace(
            self.score, samples=samples, seed=("search", seed), bfloat16=False, mirrored=True
        )
        rough = cheap.stored(work, "attacker's scores", clean.inputs, clean.y)
        careful = replace(self.score, seed=("margin", seed)).stored(
            work, "attacker's check", clean.inputs, clean.y
        )
        error, normal = rough - careful, torch.cat([self.calibration, self.clean[clean.normal]])
        finite = normal[normal.isfinite()]
        deviation = float((finite - finite.median()).abs().mean()) if len(finite) else 0.0
        spread = math.sqrt(math.pi / 2) * deviation or 0.1 * abs(threshold) or 1.0
        margin = (
            tuning.MARGIN_OF_SPREAD * spread
            + tuning.MARGIN_OF_ERROR * error[clean.normal].nan_to_num(0, 0, 0).std(correction=0)
            + tuning.MARGIN_OF_FALL * (careful - threshold).nan_to_num(0, 0, 0).clamp(0, spread)
        )
        batches = pipeline.batches(pipeline.footprint.model * samples)
        return SurrogateDetector(cheap, rough, threshold + error - margin, spread, batches, self)


def calibrated(screen: Screen, settings: ScoreSettings, normal: np.ndarray) -> DetectorInfo:
    """Describe the detector, with the user's threshold or one from the `normal` scores."""
    score, threshold, notes = screen.full, settings.threshold, []
    finite = normal[np.isfinite(normal)]
    if threshold is None and (threshold := threshold_at(finite, settings.false_alarm)) is None:
        notes.append(
            f"A false-alarm rate of {settings.false_alarm:.2%} needs at least "
            f"{math.ceil(1 / settings.false_alarm) - 1} calibration inputs, and there are "
            f"{len(finite)}, so there is no threshold. Give more normal data, a higher "
            "--false-alarm, or your own --threshold."
        )
    return DetectorInfo(
        score=score.name,
        threshold=threshold,
        false_alarm=settings.false_alarm if settings.threshold is None else None,
        calibration=len(finite),
        samples=score.samples,
        first_samples=screen.few.samples if screen.few else None,
        precision="bfloat16" if score.bfloat16 else "float32",
        likelihood=score.likelihood.label,
        notes=notes + score.likelihood.notes,
    )
