"""The audits that prove a hardening, and the inputs that they take."""

import math
import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from vaeaudit.auditing.forecast import forecast
from vaeaudit.auditing.run import Job, _draw
from vaeaudit.catalog.settings import Settings, attacks_that
from vaeaudit.common.validation import validated
from vaeaudit.errors import InputError
from vaeaudit.model.adapter import Adapter
from vaeaudit.model.clean import CleanPass
from vaeaudit.model.pipeline import Pipeline
from vaeaudit.result.folder import REPORT_PAGE
from vaeaudit.result.hardened import Audits
from vaeaudit.runtime.progress import Phase, Progress, ProgressTracker
from vaeaudit.runtime.ranks import Ranks
from vaeaudit.search.context import SearchContext
from vaeaudit.search.plan import cases_of, completed
from vaeaudit.search.threat import NORMS

_STAGES = ("before", "after")
AUDIT_FOLDERS = [stage + end for stage in _STAGES for end in ("", *(f"-{n}" for n in NORMS))]
#: By default the audits take at most these shares of the data, so that some is left to train on.
_SHARES = {"references": 0.15, "targets": 0.03, "calibration": 0.15}
#: Budgets, which mean nothing in another norm, and what only the detector's attacks need.
_OF_ONE_NORM = ("radius", "cap", "calibration")


@dataclass
class Proof:
    """`plan` it before training, which must then keep clear of `drawn`."""

    given: dict[str, Any]
    data: Any
    anomalies: Any
    out: Path
    tracker: ProgressTracker
    ranks: Ranks

    def plan(self, pipeline: Pipeline, inputs: int) -> None:
        self._pairs = _settings(self.given, pipeline, inputs, anomalies=self.anomalies is not None)
        self._jobs = {
            stage + ending: Job(
                settings,
                self.data,
                None if ending else self.anomalies,
                out=self.out / (stage + ending),
                progress=self._hear if self.tracker.listener else None,
                ranks=self.ranks,
            )
            for ending, settings in self._pairs.items()
            for stage in _STAGES
        }
        settings = completed(self._jobs["before"].settings, pipeline)
        self.drawn, again = (
            _draw(pipeline.spec, settings, self.data, self.anomalies) for _ in range(2)
        )
        if not torch.equal(self.drawn.references.values, again.references.values):
            raise InputError(
                "The data gives other inputs each time it is read, so none can be held out for the "
                "audits. Turn off its shuffling and random augmentation."
            )

    def forecast(self, pipeline: Pipeline) -> dict[Phase, float]:
        """Return the seconds that each audit is expected to take, if anyone listens."""
        drawn = self.drawn
        roles = [drawn.references, drawn.targets, *([drawn.anomalies] if drawn.anomalies else [])]
        expected: dict[Phase, float] = {}
        for ending in self._pairs if self.tracker.listener else ():
            settings = completed(self._jobs["before" + ending].settings, pipeline)
            clean = CleanPass.of(pipeline, drawn.space, roles, settings.k_a or ())
            cases = cases_of(settings, pipeline.groups)
            phases = forecast(SearchContext(clean, settings), settings, cases, self.ranks.count)
            expected |= {("audit", stage + ending): sum(phases.values()) for stage in _STAGES}
        return expected

    def audits(self, original: Adapter, new: Adapter, deadline: float) -> list[Audits]:
        """Run them all, or take them up again. Only the first process gets the results."""
        results = []
        for name, planned in self._jobs.items():
            left = max(deadline - time.monotonic(), 1e-3)
            limit = left if left < math.inf else None
            job = self._jobs[name] = replace(planned, time_limit=limit, began=time.monotonic())
            with self.tracker.phase("audit", name):
                result, _ = job.run(original if name.startswith("before") else new)
            if result and self.ranks.rank == 0:
                result.write_page(self.out / name / REPORT_PAGE)
                results.append(result)
        return [Audits(*pair) for pair in zip(results[::2], results[1::2], strict=True)]

    def finish(self) -> None:
        for job in self._jobs.values():
            job.finish()

    def _hear(self, progress: Progress) -> None:
        self.tracker.tell(progress.share)


def _settings(
    given: dict[str, Any], pipeline: Pipeline, inputs: int, *, anomalies: bool
) -> dict[str, dict[str, Any]]:
    """Return the settings of each pair of audits, by the ending of its folders' names.

    The first is in the norm of training, and the second is not.
    """
    asked = validated(Settings, given)
    attacks = [*(asked.attack if "attack" in given else [*attacks_that("default"), "breaking"])]
    attacks += ["output", *["conceal"] * anomalies]
    usual = completed(asked, pipeline)
    counts = {n: min(getattr(usual, n), max(2, int(s * inputs))) for n, s in _SHARES.items()}
    # Fewer could not set a threshold.
    counts["calibration"] = max(counts["calibration"], round(1 / asked.false_alarm))
    # A cap at --radius would hide every gain beyond it.
    wide = completed(asked.model_copy(update={"radius": None}), pipeline)
    caps = {"cap": max(usual.cap or 0, wide.cap or 0)} if asked.radius else {}
    main = counts | caps | given | {"attack": list(dict.fromkeys(attacks))}
    [norm] = NORMS.keys() - {asked.norm}
    other = {name: value for name, value in main.items() if name not in _OF_ONE_NORM}
    on_output = [name for name in ("output", "breaking") if name in attacks]
    return {"": main, f"-{norm}": other | {"norm": norm, "attack": on_output, "anomaly": False}}
