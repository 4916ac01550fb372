"""One hardening, from settings to a new model and its audits."""

import os
import tempfile
import time
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from torch import nn

from vaeaudit.adapters.identity import describe_model
from vaeaudit.adapters.plain import fitted, with_conventions
from vaeaudit.adapters.writing import Copy, copy_of
from vaeaudit.auditing.forecast import forecast
from vaeaudit.auditing.run import AnyPath, Job, _draw, _fingerprint
from vaeaudit.catalog.hardening import COURSES, TrainingSettings
from vaeaudit.catalog.settings import Settings
from vaeaudit.common.validation import validated
from vaeaudit.data.inputs import Draw
from vaeaudit.data.sets import open_sets
from vaeaudit.errors import InputError, Unfinished
from vaeaudit.hardening.delivery import Delivery
from vaeaudit.hardening.folder import Folder
from vaeaudit.hardening.inputs import Lessons, separate_inputs
from vaeaudit.hardening.proof import audit_settings
from vaeaudit.hardening.training import Trainer
from vaeaudit.hardening.watch import Threat, Watch
from vaeaudit.model.adapter import Adapter
from vaeaudit.model.clean import CleanPass
from vaeaudit.model.pipeline import Pipeline
from vaeaudit.model.setup import set_up
from vaeaudit.result.folder import REPORT_PAGE
from vaeaudit.result.hardened import Audits, Hardened, Training
from vaeaudit.runtime.progress import Phase, Progress, ProgressTracker
from vaeaudit.runtime.ranks import Ranks
from vaeaudit.runtime.store import Fingerprint
from vaeaudit.search.plan import cases_of, completed
from vaeaudit.search.threat import NORMS

_STAGES = ("before", "after")
_AUDITS = [stage + end for stage in _STAGES for end in ("", *(f"-{norm}" for norm in NORMS))]
#: Seconds of training that a kill may lose.
_SAVE_EVERY = 30.0


def harden(
    model: nn.Module,
    data: Any,
    *,
    anomalies: Any = None,
    out: AnyPath | None = None,
    time_limit: float | None = None,
    progress: Callable[[Progress], None] | None = None,
    **settings: Any,
) -> Hardened:
    """Return a stronger copy of `model`, with its audits. `model` is left as it was.

    Args:
        model: A plain module, or an adapter such as `vaeaudit.load_adapter` gives.
        data: Training data, given as to `vaeaudit.audit`. Some is held out for the audits.
        anomalies: Real anomalies, on which the model is also tested as a detector.
        out: A folder for model and audits, in which a stopped run goes on. None keeps nothing.
        time_limit: Seconds after which to raise `Unfinished`.
        progress: Called now and then with the share done and the seconds left.
        settings: The options of `vaeaudit harden`, such as `norm="linf"` or `max_loss=0.02`.
    """
    adapter = with_conventions(model, settings)
    if out is None and time_limit is not None:
        raise InputError("With a time_limit and no folder, the work would be lost. Give out.")
    temporary = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
    with temporary:
        folder = Path(temporary.name if out is None else out)
        hardened = Hardening(settings, data, anomalies, folder, time_limit, progress).run(
            adapter, model
        )
    assert hardened
    return replace(hardened, files=()) if out is None else hardened


@dataclass
class Hardening:
    """What to harden a model with. Building one checks all that can be checked without it."""

    given: dict[str, Any]
    data: Any
    anomalies: Any
    out: Path
    time_limit: float | None = None
    progress: Callable[[Progress], None] | None = None
    ranks: Ranks = field(default_factory=Ranks)

    def __post_init__(self) -> None:
        own = {n: value for n, value in self.given.items() if n in TrainingSettings.model_fields}
        self._training = validated(TrainingSettings, own)
        self._given = {name: value for name, value in self.given.items() if name not in own}
        self._settings = validated(Settings, self._given)
        if self.data is None:
            raise InputError("Hardening needs the model's training data. Give --data.")
        if self.time_limit is not None and not self.time_limit > 0:
            raise InputError("--time-limit must be a number of seconds above 0.")
        self._deadline = time.monotonic() + (self.time_limit or float("inf"))
        self._tracker = ProgressTracker(self.progress)
        self._folder = Folder(self.out) if self.ranks.rank == 0 else None
        #: By the name of each audit's folder.
        self._jobs: dict[str, Job] = {}

    def run(self, adapter: Adapter, given: nn.Module | None = None) -> Hardened | None:
        """Harden `adapter`, which was made of `given`. Only the first process gets the result."""
        adapter = fitted(adapter, self.data, self._settings)
        copy, name = (
            copy_of(adapter if given is None else given, adapter),
            describe_model(adapter).name,
        )
        if os.path.isdir(name) and self.out.resolve().is_relative_to(Path(name).resolve()):  # noqa: PTH112 (never raises)
            raise InputError(f"{self.out} is inside the model's folder. Choose another --out.")
        folder = self._folder
        with folder.claimed([*copy.names, *_AUDITS, REPORT_PAGE]) if folder else nullcontext():
            training, proved = self._trained(adapter, copy)
            new = copy.loaded(self.out, proved[0]) if proved else None
            audits = self._audited(adapter, new) if new else []
            if not folder:
                return None
            files = dict.fromkeys([*proved, *copy.names] if proved else [])
            hardened = Hardened(
                name,
                datetime.now(UTC).isoformat(timespec="seconds"),
                training,
                audits,
                new and copy.module(new),
                tuple(self.out / file for file in files),
            )
            hardened.write_page(self.out / REPORT_PAGE)
            folder.finish()
            for job in self._jobs.values():
                job.finish()
        return hardened

    def _trained(self, original: Adapter, copy: Copy) -> tuple[Training, list[str]]:
        """Train, write the model, and return the names of its files that load."""
        adapter, ranks = copy.trainable(original), self.ranks
        with set_up(adapter, self._settings, ranks.device(self._settings.device)) as pipeline:
            dataset = open_sets(
                pipeline.spec, self.data, self.anomalies, self._settings, anomalies=True
            ).normal
            assert dataset
            self._plan_audits(pipeline, separate_inputs(dataset))
            settings = completed(self._jobs["before"].settings, pipeline)
            drawn = _draw(pipeline.spec, settings, self.data, self.anomalies)
            course = COURSES[pipeline.effort]
            course = replace(course, updates=self._training.updates or course.updates)
            lessons = Lessons(dataset, drawn, course, settings.seed)
            fingerprint = {
                **_fingerprint(original, describe_model(original), drawn, settings),
                **self._training.model_dump(),
                "training data": lessons.mark(),
            }
            if any(other != fingerprint for other in ranks.gather(fingerprint)):
                raise InputError(
                    "The processes have different models, data or settings. Match them."
                )

            assert settings.radius and settings.broken_at
            radius, fixed = max(settings.radius), self._settings.radius is not None
            if not radius:
                raise InputError("There is nothing to train against at --radius 0. Drop it.")
            threat = Threat(NORMS[settings.norm], radius, fixed, settings.broken_at)
            watch = Watch(
                pipeline, drawn.space, lessons.watched, threat, self._training, course.attacked
            )
            delivery = Delivery.of(copy, adapter, pipeline, settings, lessons.watched)
            state = ranks.gather(self._folder and self._folder.load(fingerprint))[0]
            if self._folder and not state:
                with self._folder.staging() as staging:
                    delivery.try_out(staging)
            expected = self._forecast(pipeline, drawn) if self.progress else {}
            trainer = Trainer(
                delivery.weights, delivery.stored_as, watch, lessons, course, settings.seed, ranks
            )
            trainer.restore(state) if state else trainer.begin()
            del state
            self._train(trainer, course.updates, fingerprint, expected)
            proved = self._written(delivery, trainer) if trainer.cost else []
        steering = trainer.steering
        return Training(
            inputs=len(lessons),
            batch=lessons.batch_size,
            updates=course.updates,
            kept_at=steering.kept_at,
            weights=sum(weight.numel() for weight in trainer.best),
            norm=settings.norm,
            radius=steering.radius,
            clean_weight=steering.clean_weight,
            rate=steering.rate,
            cost=trainer.cost,
        ), proved

    def _plan_audits(self, pipeline: Pipeline, inputs: int) -> None:
        pairs = audit_settings(self._given, pipeline, inputs, anomalies=self.anomalies is not None)
        for ending, settings in pairs.items():
            for name in (stage + ending for stage in _STAGES):
                self._jobs[name] = Job(
                    settings,
                    self.data,
                    None if ending else self.anomalies,
                    out=self.out / name,
                    progress=self.progress and (lambda done: self._tracker.advance(done.share)),
                    ranks=self.ranks,
                )

    def _forecast(self, pipeline: Pipeline, drawn: Draw) -> dict[Phase, float]:
        expected = {}
        for ending in {name.removeprefix("before") for name in self._jobs if "before" in name}:
            settings = completed(self._jobs["before" + ending].settings, pipeline)
            roles, cases = [drawn.references, drawn.targets], cases_of(settings, pipeline.groups)
            roles += [drawn.anomalies] if drawn.anomalies else []
            clean = CleanPass.of(pipeline, drawn.space, roles, settings.k_a or ())
            seconds = sum(forecast(clean, settings, cases, self.ranks.count).values())
            expected |= {("audit", stage + ending): seconds for stage in _STAGES}
        return expected

    def _train(
        self, trainer: Trainer, total: int, fingerprint: Fingerprint, audits: dict[Phase, float]
    ) -> None:
        first, began = trainer.steering.updates, time.monotonic()
        saved = began
        self._tracker.expect(audits)
        with self._tracker.phase("training"):
            while not trainer.done:
                trainer.update()
                now, made = time.monotonic(), trainer.steering.updates - first
                # The first few updates are slower than the rest.
                if made >= min(5, total - first):
                    seconds = (now - began) / made * (total - first)
                    self._tracker.expected["training", ""] = seconds
                    self._tracker.advance(made / (total - first))
                late = any(self.ranks.gather(now > self._deadline))
                if self._folder and (late or trainer.done or now - saved > _SAVE_EVERY):
                    self._folder.save(fingerprint, trainer.state())
                    saved = time.monotonic()
                if late:
                    raise Unfinished(
                        f"The time limit was reached after {first + made:,} of {total:,} updates."
                    )

    def _written(self, delivery: Delivery, trainer: Trainer) -> list[str]:
        delivery.fill(trainer.best)
        proved = []
        if self._folder:
            with self._folder.staging() as staging:
                delivery.copy.write(staging)
                for name in delivery.copy.names:
                    # What is there already is an earlier attempt's, and is proved like the rest.
                    if not os.path.lexists(self.out / name):
                        (staging / name).rename(self.out / name)
            proved = delivery.proved(trainer.best, self.out)
        return self.ranks.gather(proved)[0]

    def _audited(self, original: Adapter, new: Adapter) -> list[Audits]:
        results = []
        for name, job in self._jobs.items():
            left = self._deadline - time.monotonic()
            job = replace(job, time_limit=self.time_limit and max(left, 1e-3))
            self._jobs[name] = job
            with self._tracker.phase("audit", name):
                result, _ = job.run(original if name.startswith("before") else new)
            if result and self._folder:
                result.write_page(self.out / name / REPORT_PAGE)
                results.append(result)
        return [Audits(*pair) for pair in zip(results[::2], results[1::2], strict=True)]
