"""One audit, from settings to a stored result."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from torch import nn

from vaeaudit import __version__
from vaeaudit.adapters.identity import describe_model
from vaeaudit.adapters.plain import fitted, with_conventions
from vaeaudit.adapters.source_files import source_sha256
from vaeaudit.auditing.assemble import assemble
from vaeaudit.auditing.baseline import draw_like, drawing_settings, settings_like, stored_references
from vaeaudit.auditing.cases import Auditor, roles_of
from vaeaudit.auditing.forecast import forecast
from vaeaudit.auditing.originals import Original, read_originals
from vaeaudit.catalog.command import command_line
from vaeaudit.catalog.registry import ATTACKS
from vaeaudit.catalog.settings import DataSettings, Settings
from vaeaudit.common.hashing import hash_arrays, hash_path
from vaeaudit.common.validation import validated
from vaeaudit.data.draw import draw
from vaeaudit.data.inputs import Draw
from vaeaudit.data.spec import InputSpec
from vaeaudit.errors import InputError, Unfinished
from vaeaudit.model.adapter import Adapter
from vaeaudit.model.pipeline import Pipeline
from vaeaudit.model.setup import set_up
from vaeaudit.result import Result, load_result
from vaeaudit.result.change import paired_change
from vaeaudit.result.record import SEARCH_VERSION, Case, ModelInfo, Undefended
from vaeaudit.runtime.deadline import Deadline, OutOfTime
from vaeaudit.runtime.progress import Phase, Progress, ProgressTracker
from vaeaudit.runtime.ranks import Ranks
from vaeaudit.runtime.store import Fingerprint, Store, default_folder, opened_store, require_usable
from vaeaudit.runtime.work import ResumableWork
from vaeaudit.search.plan import cases_of, completed

AnyPath = str | os.PathLike[str]
_UNDEFENDED = "undefended "


def audit(
    adapter: nn.Module,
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
        adapter: A plain module, or an adapter such as `vaeaudit.load_adapter` gives.
        data: A path, a tensor, an array, a DataFrame, a pair of inputs and labels, a Dataset
            or a DataLoader. None audits samples from the model's prior.
        anomalies: Real anomalies, given like `data`, for an attack that hides them.
        baseline: A result whose settings and inputs are reused. `data` must then give the same.
        out: A folder for the result, in which a stopped run goes on. None writes nothing.
        time_limit: Seconds after which to raise `Unfinished`.
        progress: Called now and then with the share done and the seconds left.
        settings: The options of `vaeaudit run`, such as `radius=3` or `k_a=[1, 2]`.
    """
    if baseline is not None and not isinstance(baseline, Result):
        baseline = load_result(baseline)
    adapter = with_conventions(adapter, settings)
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
    #: On the clock of `time.monotonic`, when the time limit began to run.
    began: float = field(default_factory=lambda: time.monotonic())

    def __post_init__(self) -> None:
        self._saved_in: Store | None = None
        if self.baseline:
            self.settings = settings_like(self.baseline, self.given)
        else:
            self.settings = validated(Settings, self.given)
            if _any(self.settings, "on_anomalies") != (self.anomalies is not None):
                names = " or ".join(n for n, a in ATTACKS.items() if a.on_anomalies and a.control)
                raise InputError(f"--attack {names} and --anomalies go together. Give both.")
        if self.time_limit is not None and not self.time_limit > 0:
            raise InputError("--time-limit must be a number of seconds above 0.")
        if self.out and self.ranks.rank == 0:
            require_usable(self.out)

    def run(self, adapter: Adapter) -> tuple[Result | None, Path | None]:
        """Return the result and its folder. Of several processes, only the first need have them.

        Until `finish`, the same job takes that result up again.
        """
        examples = (
            stored_references(self.baseline) if self.baseline and self.data is None else self.data
        )
        adapter = fitted(
            adapter, examples, self.settings if examples is self.data else DataSettings()
        )
        with set_up(adapter, self.settings, self.ranks.device(self.settings.device)) as pipeline:
            settings = completed(self.settings, pipeline)
            drawn, originals = self._inputs(pipeline, settings)
            pipeline.defend(drawn.space, drawn.references.values)
            model = describe_model(adapter, pipeline)
            fingerprint = _fingerprint(adapter, model, drawn, settings)
            if any(other != fingerprint for other in self.ranks.gather(fingerprint)):
                raise InputError(
                    "The processes have different models, data or settings. Match them."
                )
            with self._store(model, fingerprint) as store:
                self._saved_in = store
                if self.ranks.gather(bool(store and store.result))[0]:
                    return (store.result, store.folder) if store else (None, None)
                deadline = Deadline(self.began + self.time_limit) if self.time_limit else None
                work = ResumableWork(
                    pipeline.device, ProgressTracker(self.progress), self.ranks, store, deadline
                )
                work.progress.timings["setup"] = time.monotonic() - self.began
                try:
                    with _until(deadline):
                        result = self._result(pipeline, settings, drawn, originals, model, work)
                    return result, _saved(result, store) if store else None
                except (Unfinished, KeyboardInterrupt) as stop:
                    if not store:
                        raise
                    stop.add_note(f"The same command goes on with the work in {store.folder}.")
                    raise

    @property
    def resumed(self) -> bool:
        """Whether `run` took up the work of an earlier attempt."""
        return bool(self._saved_in and self._saved_in.resumed)

    def finish(self) -> None:
        """Drop the saved work, once all that is made from the result has been written."""
        if self._saved_in:
            self._saved_in.discard()

    def _inputs(self, pipeline: Pipeline, settings: Settings) -> tuple[Draw, list[Original]]:
        if not self.baseline:
            drawn = _draw(pipeline.spec, settings, self.data, self.anomalies)
            return drawn, read_originals(pipeline.spec, drawn)
        as_before = partial(_draw, pipeline.spec, drawing_settings(self.baseline))
        drawn, originals = draw_like(self.baseline, pipeline, self.data, self.anomalies, as_before)
        lacks_targets = _any(settings, "targeted") and not drawn.targets.names
        if lacks_targets or (_any(settings, "on_anomalies") and not drawn.anomalies):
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
        pipeline: Pipeline,
        settings: Settings,
        drawn: Draw,
        originals: list[Original],
        model: ModelInfo,
        work: ResumableWork,
    ) -> Result:
        cases = cases_of(settings, pipeline.groups)
        try:
            with work.progress.phase("setup"):
                auditor = Auditor(pipeline, drawn, settings, work)
                if self.progress or work.deadline:
                    work.progress.expect(self._forecast(auditor, cases))
            if settings.anomaly:
                auditor.calibrate()
        except InputError:
            # These settings can never get further, so nothing is kept for them to go on with.
            if work.store:
                work.store.discard()
            raise
        outcomes = auditor.run(cases)
        plain = _undefended(pipeline, drawn, settings, model, work) if pipeline.defences else None
        command = self.command or self._as_command(model)
        result = assemble(auditor, originals, model, outcomes, command)
        return _beside(result, plain) if plain else result

    def _forecast(self, auditor: Auditor, cases: list[Case]) -> dict[Phase, float]:
        context, settings, processes = auditor.context, auditor.settings, self.ranks.count
        expected = forecast(context, settings, cases, processes)
        if auditor.clean.pipeline.defences:
            with auditor.clean.pipeline.undefended():
                expected |= forecast(
                    context, _for_undefended(settings), cases, processes, _UNDEFENDED
                )
        return expected

    def _as_command(self, model: ModelInfo) -> str:
        options = {"model": model.name, "adapter": model.adapter, **model.options}
        for name, source in (("data", self.data), ("anomalies", self.anomalies)):
            if source is not None:
                options[name] = str(source) if isinstance(source, str | Path) else name.upper()
        return command_line(options | self.settings.model_dump(exclude_unset=True))


@contextmanager
def _until(deadline: Deadline | None) -> Iterator[None]:
    try:
        with deadline.watched() if deadline else nullcontext():
            yield
    except OutOfTime:
        raise Unfinished("The time limit was reached.") from None


def _for_undefended(settings: Settings) -> Settings:
    """Without its defences, the model is scored only for the attacks that need an alarm."""
    return settings.model_copy(update={"anomaly": _any(settings, "needs_alarm")})


def _undefended(
    pipeline: Pipeline, drawn: Draw, settings: Settings, model: ModelInfo, work: ResumableWork
) -> Result:
    """Audit the model again without its defences, to show what they cost and gain."""
    with pipeline.undefended():
        settings = _for_undefended(settings)
        auditor = Auditor(pipeline, drawn, settings, replace(work, scope=_UNDEFENDED))
        if settings.anomaly:
            auditor.calibrate()
        return assemble(auditor, [], model, auditor.run(cases_of(settings, pipeline.groups)), "")


def _beside(defended: Result, plain: Result) -> Result:
    record = plain.record
    measured = [s for s in record.summaries if "broken" in s.figures]
    undefended = Undefended(
        clean=record.clean,
        summaries=record.summaries,
        conclusive=record.conclusive,
        helped=[s.case() for s in measured if paired_change(plain, defended, s, "broken") > 0],
    )
    return replace(defended, record=defended.record.model_copy(update={"undefended": undefended}))


def _any(settings: Settings, trait: str) -> bool:
    """Say whether any of the chosen attacks has this trait of `AttackInfo`."""
    return any(getattr(ATTACKS[name], trait) for name in settings.attack)


def _draw(spec: InputSpec, settings: Settings, data: Any, anomalies: Any) -> Draw:
    assert settings.references and settings.targets and settings.calibration is not None
    return draw(
        spec,
        data,
        settings,
        references=settings.references,
        targets=settings.targets if _any(settings, "targeted") else 0,
        calibration=settings.calibration if settings.anomaly else 0,
        anomalies=anomalies,
    )


def _fingerprint(
    adapter: Adapter, model: ModelInfo, drawn: Draw, settings: Settings
) -> Fingerprint:
    sets = {**roles_of(drawn), "calibration": drawn.calibration}
    limits = {name: getattr(drawn.space, name) for name in ("low", "high", "scale", "frozen")}
    tensors = limits | {role: inputs.values for role, inputs in sets.items()}
    tensors |= {f"{role} conditions": inputs.y for role, inputs in sets.items()}
    return {
        "vaeaudit's version": [__version__, SEARCH_VERSION],
        "model": [model.weights_sha256, model.file_sha256, model.options],
        "adapter source": source_sha256(adapter),
        "defence source": [
            hash_path(Path(d.rpartition(":")[0])) for d in settings.defence if ".py:" in d.lower()
        ],
        "data": hash_arrays({name: values.numpy() for name, values in tensors.items()}),
        **settings.model_dump(mode="json", exclude=Settings.names_where(local=True)),
    }


def _saved(result: Result, store: Store) -> Path:
    try:
        return result.save(store.folder, checked=True)
    except InputError as error:
        raise Unfinished(str(error)) from error
