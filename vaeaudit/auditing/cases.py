"""Take the cases of an audit from search to rows, checks and curves."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from vaeaudit.auditing.latent_map import LatentMap
from vaeaudit.auditing.summary import Sampling, derived, spread_range
from vaeaudit.catalog.metric import Terms
from vaeaudit.catalog.registry import ATTACKS, METRICS
from vaeaudit.catalog.settings import Settings
from vaeaudit.checks.search import search_checks
from vaeaudit.data.inputs import Draw, Inputs
from vaeaudit.detection import curves
from vaeaudit.detection.detector import Detector
from vaeaudit.errors import InputError
from vaeaudit.model.clean import CleanPass
from vaeaudit.model.observation import Observation
from vaeaudit.model.pipeline import Pipeline
from vaeaudit.result.record import Case, CheckResult, Estimate
from vaeaudit.runtime.batching import Columns
from vaeaudit.runtime.work import ResumableWork
from vaeaudit.search.ascent import strongest
from vaeaudit.search.context import SearchContext
from vaeaudit.search.mending import MendedSearch
from vaeaudit.search.task import Task


@dataclass
class CaseResult:
    """Everything found for one case."""

    case: Case
    #: Which row is which, and what was measured on it.
    labels: pd.DataFrame
    scores: pd.DataFrame
    adversarial: Tensor
    reconstruction: Tensor
    #: For each row, whether its search met only finite values.
    finite: Tensor
    checks: list[CheckResult]
    sampling: Sampling
    auroc: Estimate | None = None
    points: list[curves.Point] = field(default_factory=list)


def label_of(case: Case) -> str:
    return f"{case.attack}, radius {case.radius:.3g}, k_A {case.k_a}"


def roles_of(draw: Draw) -> dict[str, Inputs]:
    """Return the sets that make up the clean inputs, in their order."""
    roles = {"reference": draw.references, "target": draw.targets}
    return roles | ({"anomaly": draw.anomalies} if draw.anomalies else {})


class Auditor:
    def __init__(
        self, pipeline: Pipeline, draw: Draw, settings: Settings, work: ResumableWork
    ) -> None:
        self.draw, self.settings, self.work = draw, settings, work
        roles = list(roles_of(draw).values())
        self.clean = CleanPass.of(pipeline, draw.space, roles, settings.k_a or ())
        self.context, self.latent_map = SearchContext(self.clean, settings), LatentMap(self.clean)
        self.detector: Detector | None = None
        #: −L^{>k} of the clean inputs of a hierarchical model.
        self._clean_depths: np.ndarray | None = None
        #: Anomaly scores and −L^{>k} by case. A control's inputs are the same at every k_A.
        self._scored: dict[str, tuple[Tensor, np.ndarray | None]] = {}

    def calibrate(self) -> None:
        with self.work.progress.phase("detector", self.work.scope.strip(), bulk="clean anomaly"):
            self._calibrate()

    def _calibrate(self) -> None:
        clean, settings, work = self.clean, self.settings, self.work
        self.detector = detector = Detector.of(clean, self.draw, settings, work)
        if informed := [name for name in settings.attack if ATTACKS[name].needs_alarm]:
            if detector.info.threshold is None:
                raise InputError(f"{min(informed)} needs a threshold. {detector.info.notes[0]}")
            surrogate = detector.surrogate(clean, settings.search_seed, work)
            self.context = replace(self.context, detector=surrogate)
        self._clean_depths = curves.depth_scores(detector.score, work, "clean depth", clean.inputs)

    def run(self, cases: list[Case]) -> list[CaseResult]:
        """Attacks that borrow come last, so that they overlook no harm that another has done."""
        ordered = sorted(cases, key=lambda case: ATTACKS[case.attack].borrows)
        results = {case: self._run(case) for case in ordered}
        return [results[case] for case in cases]

    def _run(self, case: Case) -> CaseResult:
        task, phase, checks = Task(self.context, case), self.work.progress.phase, []
        label = self.work.scope + label_of(case)
        with phase("attack", label, bulk=" search"):
            search = MendedSearch(task, self.work)
        with phase("checks", label):
            if search.searched:
                on_encoder = task.attack.through == "encoder"
                checks = list(search_checks(search.mend(), case, on_encoder=on_encoder))
        result = self.score(search, checks)
        if search.searched and not task.attack.borrows:
            self.context.earlier[task.attack.on_anomalies].append(
                self._most_harmful(search, result)
            )
        return result

    def _most_harmful(self, search: MendedSearch, result: CaseResult) -> Tensor:
        """Return for each attacked input the δ that changed its reconstruction most."""
        scores, count = result.scores, len(search.task.attacked)
        harm = -scores["msssim_recon"] if self.clean.of_images else scores["rmse_recon"]
        rows = strongest(torch.tensor(harm.to_numpy()), len(harm) // count)
        return search.found.delta[rows.to(self.work.device)]

    def score(self, search: MendedSearch, checks: Sequence[CheckResult] = ()) -> CaseResult:
        task, case = search.task, search.task.case
        with self.work.progress.phase("scoring", self.work.scope + label_of(case), bulk=" anomaly"):
            result = self._measured(search, list(checks))
            if self.detector:
                self._detect(self.detector, result)
            threshold = self.detector.info.threshold if self.detector else None
            terms = Terms(task.attack, threshold, self.settings.broken_at or math.nan)
            result.scores = scores = result.scores.assign(**derived(result.scores, terms))
            if task.attack.minimises:
                # The valid range may have held the change short, but it holds up to the cap.
                scores["distance"] = scores["distance"].where(scores["broken"] == 1, case.radius)
        return result

    def _measured(self, search: MendedSearch, checks: list[CheckResult]) -> CaseResult:
        task, found, pipeline = search.task, search.found, self.clean.pipeline
        rows, k_a = torch.arange(len(task.reference), device=self.work.device), task.case.k_a

        def observed(some: Tensor) -> Columns:
            region, target = task.region(some), None if task.target is None else task.target[some]
            x_a = region.adversarial(found.delta[some])
            seen = Observation(self.clean, x_a, task.reference[some], target, k_a, region.order)
            columns = seen.measured(METRICS.values()) | self.latent_map(seen.inference.code())
            if pipeline.groups > 1 and seen.divergence is not None:
                for group, terms in enumerate(seen.divergence.split(pipeline.latents[:k_a], dim=1)):
                    columns[f"omega_group_{group}"] = terms.sum(dim=1)
            return columns | {"adversarial": x_a, "reconstruction": seen.recon_a}

        def in_batches(some: Tensor) -> Columns:
            return pipeline.model_batches.columns(lambda part: observed(some[part]), len(some))

        columns = {name: t.cpu() for name, t in search.on("scores", rows, in_batches).items()}
        adversarial, reconstruction = columns.pop("adversarial"), columns.pop("reconstruction")
        scores = pd.DataFrame({name: values.double().numpy() for name, values in columns.items()})
        counted = search.counted
        if task.starts > 1 and search.searched:
            # The search ranked the starts in its own precision.
            exact = search.on(
                "ranks", rows, lambda some: {"": task.gain_at(some, found.delta[some])}
            )
            counted = replace(found, gain=exact[""]).strongest(task.starts)
        labels = pd.DataFrame(
            task.case.model_dump()
            | {
                "reference": task.reference.cpu().numpy(),
                "target": None if task.target is None else task.target.cpu().numpy(),
                "start": (rows % task.starts).cpu().numpy() if task.attack.rival_starts else None,
                "counted": torch.isin(rows, counted).cpu().numpy(),
                "steps": found.steps.cpu().numpy(),
            }
        )
        parts = labels, scores, adversarial, reconstruction, found.finite, checks
        return CaseResult(task.case, *parts, self._sampling(k_a))

    def _sampling(self, k_a: int) -> Sampling:
        # Anomalies are drawn on their own, whatever their labels are called.
        strata = [
            f"{role == 'anomaly'} {label}"
            for role, inputs in roles_of(self.draw).items()
            for label in inputs.labels
        ]
        thresholds = self.detector.threshold_interval if self.detector else None
        sampling = Sampling(np.unique(strata, return_inverse=True)[1], thresholds)
        normal = self.clean.normal.cpu().numpy()
        means = self.clean.top_codes(k_a).mean.cpu().double().numpy()[normal]
        return replace(sampling, spread=spread_range(means, sampling.design(normal)))

    def _detect(self, detector: Detector, result: CaseResult) -> None:
        case, clean, score, work = result.case, self.clean, detector.score, self.work
        x_a, is_control = result.adversarial.to(work.device), ATTACKS[case.attack].is_control
        counted, reference = (
            np.flatnonzero(result.labels["counted"]),
            result.labels["reference"].to_numpy(copy=True),
        )
        key = f"{case.attack} {case.radius}" if is_control else repr(case)
        if key not in self._scored:
            scores = detector.stored(work, f"{key} anomaly", x_a, clean.y[reference])
            self._scored[key] = (
                scores,
                curves.depth_scores(score, work, f"{key} depth", x_a[counted.tolist()]),
            )
        scores, depths = self._scored[key]
        after, before = (values.cpu().double().numpy() for values in (scores, detector.clean))
        result.scores = result.scores.assign(
            anomaly_score=after, anomaly_score_before=before[reference]
        )

        sampling, references = result.sampling, clean.references.cpu().numpy()
        design, unattacked = sampling.design_of(result.labels), sampling.design(references)
        sources = design[counted]
        if found := curves.separation((before[references], unattacked), (after[counted], sources)):
            result.auroc = found[1]
            result.points += curves.roc_points(found[0])
        if not is_control:
            effort = clean.pipeline.effort
            few = counted[np.unique(np.linspace(0, len(counted) - 1, effort.pilot).astype(int))]
            ends = (
                clean.inputs[reference[few].tolist()],
                x_a[few.tolist()],
                clean.y[reference[few].tolist()],
            )
            result.points += curves.path_points(
                detector.screen.few or score, work, f"{key} path", *ends, design[few], effort.points
            )
        if depths is not None and (of_clean := self._clean_depths) is not None:
            roles = {
                "reference": np.unique(sources.references),
                "target": clean.targets.cpu().numpy(),
            }
            series = {name: (of_clean[rows], sampling.design(rows)) for name, rows in roles.items()}
            series["adversarial"] = depths, sources
            result.points += curves.depth_points(series, (of_clean[references], unattacked))
