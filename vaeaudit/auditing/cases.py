"""Take the cases of an audit from search to rows, checks and curves."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from vaeaudit.auditing.clean import LatentMap
from vaeaudit.auditing.measure import measure
from vaeaudit.auditing.plan import effort_for
from vaeaudit.auditing.summary import Sampling, alarms, spread_range
from vaeaudit.checks.model import search_checks
from vaeaudit.detection import curves
from vaeaudit.detection.detector import Scorer, as_attacker_knows_it, calibrated, scorer_for
from vaeaudit.errors import InputError
from vaeaudit.model.setup import Subject
from vaeaudit.result.catalog import CONTROLS
from vaeaudit.result.record import Case, CheckResult, DetectorInfo, Estimate
from vaeaudit.runtime.work import ResumableWork
from vaeaudit.search.ascent import strongest
from vaeaudit.search.context import AuditContext
from vaeaudit.search.mending import MendedSearch
from vaeaudit.search.old_suite import ATTACKS
from vaeaudit.stats.ranking import threshold_range


@dataclass
class Outcome:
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


@dataclass(frozen=True)
class Alarm:
    """The detector, and what it makes of inputs that nobody attacked."""

    scorer: Scorer
    detector: DetectorInfo
    calibration: Tensor
    clean: Tensor
    #: −L^{>k} of the clean inputs of a hierarchical model.
    depth: np.ndarray | None

    @property
    def thresholds(self) -> tuple[float, float] | None:
        """The 95% interval of the threshold, unless the user gave it."""
        if self.detector.threshold is None or self.detector.false_alarm is None:
            return None
        scores = self.calibration.cpu().double().numpy()
        return threshold_range(scores[np.isfinite(scores)], self.detector.false_alarm)


def label_of(case: Case) -> str:
    return f"{case.attack}, radius {case.radius:.3g}, k_A {case.k_a}"


@dataclass
class Auditor:
    subject: Subject
    scene: AuditContext
    work: ResumableWork
    latent_map: LatentMap
    #: The label of each clean input, in the order of `scene.inputs`.
    labels: Sequence[str | None] = ()
    alarm: Alarm | None = None
    #: Anomaly scores of the controls, whose inputs are the same at every k_A.
    _known: dict[str, tuple[Tensor, np.ndarray | None]] = field(default_factory=dict)

    def set_alarm(self, calibration: Tensor) -> None:
        scene, work, settings = self.scene, self.work, self.scene.settings
        examples = torch.cat([scene.inputs[scene.normal], calibration.to(work.device)])
        scorer = scorer_for(self.subject, settings, scene.space, examples, work)
        normal = scorer.stored(work, "calibration", calibration.to(work.device))
        detector = calibrated(scorer, settings, normal.cpu().numpy())
        informed = {"stealth", "conceal"} & set(settings.attack)
        if informed and detector.threshold is None:
            raise InputError(f"{min(informed)} needs a threshold. {detector.notes[0]}")
        clean, depth = self._scored(scorer, "clean", scene.inputs, scene.inputs)
        self.alarm = Alarm(scorer, detector, normal, clean, depth)
        if informed and detector.threshold is not None:
            normal = torch.cat([normal, clean[scene.normal]])
            known = as_attacker_knows_it(
                scorer, detector.threshold, normal, self.subject, scene, work
            )
            self.scene = replace(scene, alarm=known)

    def run(self, case: Case) -> Outcome:
        attack, phase = ATTACKS[case.attack](self.scene, case), self.work.schedule.phase
        hunt = MendedSearch(attack, self.work, effort_for(self.subject), repr(case))
        with phase("attack", label_of(case)):
            hunt.run(may_use_half=self.subject.may_use_half)
        with phase("checks", label_of(case)):
            searched = case.attack not in CONTROLS and case.radius > 0
            checks = list(search_checks(hunt)) if searched else []
        with phase("scoring", label_of(case)):
            outcome = self._measured(hunt, checks)
            if self.alarm:
                self._detect(self.alarm, hunt, outcome)
        return outcome

    def _measured(self, hunt: MendedSearch, checks: list[CheckResult]) -> Outcome:
        attack, found = hunt.attack, hunt.found
        rows = torch.arange(len(attack.reference), device=self.work.device)

        def scored(some: Tensor) -> dict[str, Tensor]:
            x_a = attack.region(some).adversarial(found.delta[some])
            return {"adversarial": x_a, **measure(attack, some, x_a, self.latent_map)}

        columns = {name: values.cpu() for name, values in hunt.on("scores", rows, scored).items()}
        adversarial, reconstruction = columns.pop("adversarial"), columns.pop("reconstruction")
        scores = pd.DataFrame({name: values.double().numpy() for name, values in columns.items()})
        counted = hunt.counted.cpu().numpy()
        if attack.starts > 1:
            # The search ranked the starts in its own precision.
            counted = strongest(columns["omega"], attack.starts).numpy()
        numbers = np.arange(len(rows))
        labels = pd.DataFrame(
            attack.case.model_dump()
            | {
                "reference": attack.reference.cpu().numpy(),
                "target": None if attack.target is None else attack.target.cpu().numpy(),
                "start": numbers % attack.starts if attack.case.attack == "unsupervised" else None,
                "counted": np.isin(numbers, counted),
                "steps": found.steps.cpu().numpy(),
            }
        )
        sampling = self._sampling(attack.codes.mean)
        return Outcome(
            attack.case, labels, scores, adversarial, reconstruction, found.finite, checks, sampling
        )

    def _sampling(self, means: Tensor) -> Sampling:
        # Anomalies are drawn on their own, whatever their labels are called.
        anomalies = set(self.scene.anomalies.tolist())
        strata = [f"{row in anomalies} {label}" for row, label in enumerate(self.labels)]
        sampling = Sampling(
            labels=np.unique(strata, return_inverse=True)[1] if strata else None,
            thresholds=self.alarm.thresholds if self.alarm else None,
        )
        normal = self.scene.normal.cpu().numpy()
        spread = spread_range(means.cpu().double().numpy()[normal], sampling.design(normal))
        return replace(sampling, spread=spread)

    def _detect(self, alarm: Alarm, hunt: MendedSearch, outcome: Outcome) -> None:
        case, scene, table = outcome.case, self.scene, outcome.scores
        x_a = outcome.adversarial.to(self.work.device)
        counted = np.flatnonzero(outcome.labels["counted"])
        key = f"{case.attack} {case.radius}" if case.attack in CONTROLS else hunt.key
        if key not in self._known:
            self._known[key] = self._scored(alarm.scorer, key, x_a, x_a[counted])
        scores, depth = self._known[key]
        clean, reference = (
            alarm.clean.cpu().double().numpy(),
            outcome.labels["reference"].to_numpy(),
        )
        after, before = scores.cpu().double().numpy(), clean[reference]
        table["anomaly_score"], table["anomaly_score_before"] = after, before
        table["anomaly_rise"] = after - before
        if (threshold := alarm.detector.threshold) is not None:
            for name, column in alarms(table, threshold).items():
                table[name] = column

        sampling, references = outcome.sampling, scene.references.cpu().numpy()
        design, unattacked = sampling.design_of(outcome.labels), sampling.design(references)
        sources = design[counted]
        if found := curves.separation((clean[references], unattacked), (after[counted], sources)):
            outcome.auroc = found[1]
            outcome.points += curves.roc_points(found[0])
        if case.attack not in CONTROLS:
            effort = hunt.effort
            few = counted[np.unique(np.linspace(0, len(counted) - 1, effort.pilot).astype(int))]
            ends = scene.inputs[reference[few]], x_a[few]
            outcome.points += curves.path_points(
                alarm.scorer, self.work, f"{key} path", *ends, design[few], effort.points
            )
        if depth is not None and alarm.depth is not None:
            roles = {
                "reference": np.unique(sources.references),
                "target": scene.targets.cpu().numpy(),
            }
            series = {
                name: (alarm.depth[rows], sampling.design(rows)) for name, rows in roles.items()
            }
            normal = alarm.depth[references], unattacked
            outcome.points += curves.depth_points(
                series | {"adversarial": (depth, sources)}, normal
            )

    def _scored(
        self, scorer: Scorer, key: str, x: Tensor, for_curve: Tensor
    ) -> tuple[Tensor, np.ndarray | None]:
        scores = scorer.stored(self.work, f"{key} anomaly", x)
        if self.scene.adapter.groups == 1:
            return scores, None
        return scores, curves.depth_scores(scorer, self.work, f"{key} depth", for_curve)
