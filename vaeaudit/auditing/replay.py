"""Score a stored result's adversarial inputs on another model. See docs/replay.md."""

from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from vaeaudit.adapters.plain import with_conventions
from vaeaudit.auditing.assemble import assemble
from vaeaudit.auditing.baseline import draw_like, drawing_settings
from vaeaudit.auditing.cases import Auditor
from vaeaudit.auditing.originals import Original
from vaeaudit.auditing.run import AnyPath, Job, _draw
from vaeaudit.catalog.command import flag_of
from vaeaudit.catalog.replay import REPLAY_SETTINGS, replay_line
from vaeaudit.catalog.settings import Settings
from vaeaudit.common.hashing import hash_array
from vaeaudit.data.inputs import Draw
from vaeaudit.errors import InputError
from vaeaudit.model.pipeline import Pipeline
from vaeaudit.result import Result, load_result
from vaeaudit.result.record import Case, CheckResult, ModelInfo, Record
from vaeaudit.result.result import rows_of
from vaeaudit.runtime.store import Fingerprint, Store
from vaeaudit.runtime.work import ResumableWork
from vaeaudit.search.ascent import Found
from vaeaudit.search.mending import MendedSearch
from vaeaudit.search.task import Task


def replay(
    result: Result | AnyPath,
    adapter: nn.Module,
    data: Any = None,
    *,
    anomalies: Any = None,
    out: AnyPath | None = None,
    **settings: Any,
) -> Result:
    """Score the adversarial inputs of `result` on `adapter`, with no search.

    Args:
        data: The result's data, and `anomalies` its anomalies, if it kept no originals.
        out: A folder for the replay's result. None writes nothing.
        settings: Those of the defence, the detector and the machine.
    """
    source = result if isinstance(result, Result) else load_result(result)
    adapter = with_conventions(adapter, settings)
    job = ReplayJob(settings, data, anomalies, source, None if out is None else Path(out))
    replayed, _ = job.run(adapter)
    job.finish()
    assert replayed
    return replayed


@dataclass
class ReplayJob(Job):
    """Its `baseline` is the result whose inputs are replayed."""

    def __post_init__(self) -> None:
        assert self.baseline
        self.source = self.baseline
        if fixed := self.given.keys() - REPLAY_SETTINGS:
            raise InputError(f"A replay runs no search, and takes no {flag_of(min(fixed))}.")
        super().__post_init__()
        # This model may have fewer groups than were attacked.
        self.settings = self.settings.model_copy(update={"k_a": None})

    def _inputs(self, pipeline: Pipeline, settings: Settings) -> tuple[Draw, list[Original]]:
        as_before = partial(_draw, pipeline.spec, drawing_settings(self.source))
        return draw_like(
            self.source, pipeline, self.data, self.anomalies, as_before, any_groups=True
        )

    def _store(self, model: ModelInfo, mark: Fingerprint) -> AbstractContextManager[Store | None]:
        # An audit of this model has the same settings and inputs, and must not pass for this.
        replayed = hash_array(self.source.tensors()["adversarial"])
        return super()._store(model, {**mark, "replayed inputs": replayed})

    def _result(
        self,
        pipeline: Pipeline,
        settings: Settings,
        drawn: Draw,
        originals: list[Original],
        model: ModelInfo,
        work: ResumableWork,
    ) -> Result:
        stored = self.source.record
        k_a = tuple(sorted({min(k, pipeline.groups) for k in stored.settings.k_a}))
        auditor = Auditor(pipeline, drawn, settings.model_copy(update={"k_a": k_a}), work)
        if settings.anomaly:
            with work.progress.phase("detector"):
                auditor.calibrate()
        outcomes = [
            auditor.score(_StoredSearch(Task(auditor.context, case), work, self.source, theirs))
            for case, theirs in _cases(stored, pipeline.groups).items()
        ]
        options = {"model": model.name, "adapter": model.adapter, **model.options, **self.given}
        command = self.command or replay_line(self.source.folder or "RESULT", options)
        result = assemble(auditor, originals, model, outcomes, command)
        # As a failed check, it marks each figure as a lower bound wherever that is shown.
        unsearched = CheckResult(
            name="replay",
            status="failed",
            detail=f"This is a replay of inputs that were made for {stored.model.name}, and no "
            "audit. An attack on this model may do far more: `vaeaudit run` makes one.",
        )
        marks = {"replay_of": stored.model.name, "checks": [unsearched, *result.record.checks]}
        return replace(result, record=result.record.model_copy(update=marks))


def _cases(record: Record, groups: int) -> dict[Case, Case]:
    """Return the cases of a model with so many groups, each with the stored one that it replays.

    Of several that reach beyond its groups, the deepest is taken.
    """
    cases: dict[Case, Case] = {}
    for theirs in (summary.case() for summary in record.summaries):
        on_all = record.attack(theirs.attack).all_groups
        depths = {groups if on_all else min(theirs.k_a, groups)}
        # A control also serves the attacks on all groups that are held against it.
        if theirs.k_a == len(record.model.latents) and any(
            attack.all_groups and attack.control == theirs.attack
            for attack in record.attacks.values()
        ):
            depths.add(groups)
        cases |= {theirs.model_copy(update={"k_a": k_a}): theirs for k_a in sorted(depths)}
    return cases


class _StoredSearch(MendedSearch):
    """What the search of a stored case found."""

    def __init__(self, task: Task, work: ResumableWork, source: Result, case: Case) -> None:
        self.task, self.work, self.effort, self.searched = task, work, task.pipeline.effort, False
        # A smallest change may be as large as the cap.
        task.radii = None
        rows, tensors = rows_of(source.samples, case), source.tensors()
        references = rows["reference"].to_numpy(dtype=int)
        targets = rows["target"].dropna().tolist()
        if references.tolist() != task.reference.tolist() or targets != (
            [] if task.target is None else task.target.tolist()
        ):
            raise InputError(
                f"The result's rows of {case.attack} are not laid out as this vaeaudit makes "
                "them. Audit its model again, and replay that result."
            )
        attacked = tensors["adversarial"][source.samples.index.get_indexer(rows.index)]
        # In the budget's units, a change also fits a model that takes images in another range.
        delta = (attacked.astype(float) - tensors["clean"][references]) / tensors["scale"]
        self.found = Found.at(torch.tensor(delta, device=work.device).flatten(1))
        self.counted = torch.tensor(np.flatnonzero(rows["counted"]), device=work.device)
