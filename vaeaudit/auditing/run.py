"""One audit, from settings to a stored result."""

import os
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from vaeaudit import __version__
from vaeaudit.adapters.identity import describe_model
from vaeaudit.adapters.registry import origin_of
from vaeaudit.adapters.source_files import source_sha256
from vaeaudit.auditing.assemble import assemble
from vaeaudit.auditing.baseline import draw_like, settings_like
from vaeaudit.auditing.cases import Auditor
from vaeaudit.auditing.clean import LatentMap, roles_of, set_scene
from vaeaudit.auditing.forecast import forecast
from vaeaudit.auditing.originals import Original, read_originals
from vaeaudit.auditing.plan import cases_of, completed
from vaeaudit.catalog.command import command_line
from vaeaudit.catalog.settings import Settings
from vaeaudit.common.hashing import hash_arrays
from vaeaudit.common.validation import validated
from vaeaudit.data.draw import draw
from vaeaudit.data.inputs import Draw
from vaeaudit.errors import InputError, Unfinished
from vaeaudit.model.adapter import Adapter
from vaeaudit.model.setup import Subject, prepared
from vaeaudit.model.spec import input_spec
from vaeaudit.result import Result, load_result
from vaeaudit.result.catalog import TARGETED
from vaeaudit.result.files import save_result
from vaeaudit.result.record import SEARCH_VERSION, ModelInfo
from vaeaudit.runtime.progress import Progress, ProgressTracker
from vaeaudit.runtime.ranks import Ranks
from vaeaudit.runtime.store import Fingerprint, Store, default_folder, opened_store, require_usable
from vaeaudit.runtime.work import ResumableWork

AnyPath = str | os.PathLike[str]


def audit(
    adapter: Adapter,
    data: Any = None,
    *,
    anomalies: Any = None,
    baseline: Result | AnyPath | None = None,
    out: AnyPath | None = None,
    time_limit: float | None = None,
    progress: Callable[[Progress], None] | None = None,
    **settings: Any,
) -> Result:
    """Attack a model and return what `vaeaudit run` prints. `adapter` is left as it was.

    Args:
        adapter: The model, for example from `vaeaudit.load_adapter`.
        data: A path, a tensor, an array, a DataFrame, or a pair of inputs and labels. None
            audits samples from the model's prior.
        anomalies: Real anomalies, given like `data`, for the `conceal` attack.
        baseline: A result whose settings and inputs are reused. `data` must then give the same.
        out: A folder for the result, in which a stopped run goes on. None writes nothing.
        time_limit: Seconds after which to raise `Unfinished`.
        progress: Called now and then with the share done and the seconds left.
        settings: The options of `vaeaudit run`, such as `radius=3` or `k_a=[1, 2]`.
    """
    if baseline is not None and not isinstance(baseline, Result):
        baseline = load_result(baseline)
    folder = None if out is None else Path(out)
    job = Job(settings, data, anomalies, baseline, folder, time_limit=time_limit, progress=progress)
    result, _ = job.run(adapter)
    job.finish()
    assert result
    return result


@dataclass
class Job:
    """What to audit a model with. Building one checks all that can be checked without it."""

    given: dict[str, Any]
    data: Any = None
    anomalies: Any = None
    baseline: Result | None = None
    out: Path | None = None
    #: Without `out`, the result gets a folder of its own in here.
    out_parent: Path | None = None
    time_limit: float | None = None
    progress: Callable[[Progress], None] | None = None
    ranks: Ranks = field(default_factory=Ranks)
    #: The command to record, if the job came from one.
    command: str | None = None

    def __post_init__(self) -> None:
        self._began = time.monotonic()
        self._saved_in: Store | None = None
        if self.baseline:
            self.settings = settings_like(self.baseline, self.given)
        else:
            self.settings = validated(Settings, self.given)
            if ("conceal" in self.settings.attack) != (self.anomalies is not None):
                raise InputError("--attack conceal and --anomalies go together. Give both.")
        if self.time_limit is not None and not self.time_limit > 0:
            raise InputError("--time-limit must be a number of seconds above 0.")
        if self.out and self.ranks.rank == 0:
            require_usable(self.out)

    def run(self, adapter: Adapter) -> tuple[Result | None, Path | None]:
        """Return the result and its folder. Of several processes, only the first need have them.

        Until `finish`, the same job takes that result up again.
        """
        with prepared(adapter, self.settings, self.ranks.device(self.settings.device)) as subject:
            settings = completed(self.settings, subject)
            drawn, originals = self._inputs(adapter, settings)
            model = describe_model(adapter, subject.footprint.latents)
            fingerprint = _fingerprint(subject, model, drawn, settings)
            if any(other != fingerprint for other in self.ranks.gather(fingerprint)):
                raise InputError(
                    "The processes have different models, data or settings. Match them."
                )
            with self._store(model, fingerprint) as store:
                self._saved_in = store
                if self.ranks.gather(bool(store and store.result))[0]:
                    return (store.result, store.folder) if store else (None, None)
                deadline = self.time_limit and self._began + self.time_limit
                work = ResumableWork(
                    subject.device, ProgressTracker(self.progress), self.ranks, store, deadline
                )
                work.schedule.timings["setup"] = time.monotonic() - self._began
                try:
                    result = self._result(subject, settings, drawn, originals, model, work)
                    return result, _saved(result, store) if store else None
                except (Unfinished, KeyboardInterrupt) as stop:
                    if not store:
                        raise
                    stop.add_note(f"The same command goes on with the work in {store.folder}.")
                    raise

    def finish(self) -> None:
        """Drop the saved work, once all that is made from the result has been written."""
        if self._saved_in:
            self._saved_in.discard()

    def _inputs(self, adapter: Adapter, settings: Settings) -> tuple[Draw, list[Original]]:
        if not self.baseline:
            drawn = _draw(adapter, settings, self.data, self.anomalies)
            return drawn, read_originals(adapter, drawn)
        as_before = partial(_draw, adapter, self.baseline.record.settings)
        drawn, originals = draw_like(self.baseline, adapter, self.data, self.anomalies, as_before)
        lacks_targets = set(TARGETED) & set(settings.attack) and not drawn.targets.names
        if lacks_targets or ("conceal" in settings.attack and not drawn.anomalies):
            raise InputError("The baseline has no inputs for the added --attack. Drop it.")
        return drawn, originals

    def _store(self, model: ModelInfo, mark: Fingerprint) -> AbstractContextManager[Store | None]:
        if self.ranks.rank == 0 and self.out:
            return opened_store(self.out, mark)
        if self.ranks.rank == 0 and self.out_parent:
            return opened_store(default_folder(self.out_parent, model.name, mark), mark)
        return nullcontext()

    def _result(
        self,
        subject: Subject,
        settings: Settings,
        drawn: Draw,
        originals: list[Original],
        model: ModelInfo,
        work: ResumableWork,
    ) -> Result:
        cases = cases_of(settings, subject.adapter.groups)
        try:
            with work.schedule.phase("setup"):
                scene = set_scene(subject, drawn, settings)
                labels = [label for inputs in roles_of(drawn).values() for label in inputs.labels]
                auditor = Auditor(subject, scene, work, LatentMap(scene), labels=labels)
                if self.progress:
                    work.schedule.expect(forecast(subject, scene, cases, self.ranks.count))
            if settings.anomaly:
                with work.schedule.phase("detector"):
                    auditor.set_alarm(drawn.calibration.values)
        except InputError:
            # These settings can never get further, so nothing is kept for them to go on with.
            if work.store:
                work.store.discard()
            raise
        outcomes = [auditor.run(case) for case in cases]
        command = self.command or self._as_command(subject)
        return assemble(auditor, drawn, originals, model, outcomes, command)

    def _as_command(self, subject: Subject) -> str:
        origin = origin_of(subject.adapter)
        options = {"model": origin.model or "MODEL", "adapter": origin.adapter, **origin.options}
        for name, source in (("data", self.data), ("anomalies", self.anomalies)):
            if source is not None:
                options[name] = str(source) if isinstance(source, str | Path) else name.upper()
        return command_line(options | self.settings.model_dump(exclude_unset=True))


def _draw(adapter: Adapter, settings: Settings, data: Any, anomalies: Any) -> Draw:
    assert settings.references and settings.targets and settings.calibration is not None
    return draw(
        input_spec(adapter),
        data,
        settings,
        references=settings.references,
        targets=settings.targets if set(TARGETED) & set(settings.attack) else 0,
        calibration=settings.calibration if settings.anomaly else 0,
        anomalies=anomalies,
    )


def _fingerprint(
    subject: Subject, model: ModelInfo, drawn: Draw, settings: Settings
) -> Fingerprint:
    sets = {**roles_of(drawn), "calibration": drawn.calibration}
    limits = {name: getattr(drawn.space, name) for name in ("low", "high", "scale", "frozen")}
    tensors = limits | {role: inputs.values for role, inputs in sets.items()}
    return {
        "vaeaudit's version": [__version__, SEARCH_VERSION],
        "model": [model.weights_sha256, model.file_sha256, model.options],
        "adapter source": source_sha256(subject.adapter),
        "data": hash_arrays({name: values.numpy() for name, values in tensors.items()}),
        **settings.model_dump(mode="json", exclude={"batch_size", "device"}),
    }


def _saved(result: Result, store: Store) -> Path:
    try:
        return save_result(result, store.folder, checked=True)
    except InputError as error:
        raise Unfinished(str(error)) from error
