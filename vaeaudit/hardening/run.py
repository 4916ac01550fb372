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
from vaeaudit.adapters.writing import copy_of
from vaeaudit.auditing.run import AnyPath, _fingerprint
from vaeaudit.catalog.hardening import COURSES, Course, TrainingSettings
from vaeaudit.catalog.settings import Settings
from vaeaudit.common.validation import validated
from vaeaudit.data.sets import open_sets
from vaeaudit.errors import InputError, Unfinished
from vaeaudit.hardening.delivery import Delivery
from vaeaudit.hardening.folder import Folder
from vaeaudit.hardening.inputs import Lessons, separate_inputs
from vaeaudit.hardening.proof import AUDIT_FOLDERS, Proof
from vaeaudit.hardening.training import Trainer
from vaeaudit.hardening.watch import Threat, Watch
from vaeaudit.model.adapter import Adapter
from vaeaudit.model.pipeline import Pipeline
from vaeaudit.model.setup import set_up
from vaeaudit.result.folder import REPORT_PAGE
from vaeaudit.result.hardened import Hardened
from vaeaudit.result.record import ModelInfo
from vaeaudit.runtime.progress import Phase, Progress, ProgressTracker
from vaeaudit.runtime.ranks import Ranks
from vaeaudit.runtime.store import Fingerprint
from vaeaudit.search.plan import completed
from vaeaudit.search.threat import NORMS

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
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as temporary:
        folder = Path(temporary if out is None else out)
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
        if self._settings.radius == (0,):
            raise InputError("There is nothing to train against at --radius 0. Drop it.")
        if self.time_limit is not None and not self.time_limit > 0:
            raise InputError("--time-limit must be a number of seconds above 0.")
        self._deadline = time.monotonic() + (self.time_limit or float("inf"))
        self._tracker = ProgressTracker(self.progress)
        self._folder = Folder(self.out) if self.ranks.rank == 0 else None
        self._proof = Proof(
            self._given, self.data, self.anomalies, self.out, self._tracker, self.ranks
        )

    def run(self, adapter: Adapter, given: nn.Module | None = None) -> Hardened | None:
        """Harden `adapter`, which was made of `given`. Only the first process gets the result."""
        adapter, folder = fitted(adapter, self.data, self._settings), self._folder
        copy, model = copy_of(adapter if given is None else given, adapter), describe_model(adapter)
        if model.file_sha256 and self.out.resolve().is_relative_to(Path(model.name).resolve()):
            raise InputError(f"{self.out} is inside the model. Choose another --out.")
        with (
            folder.claimed([*copy.names, *AUDIT_FOLDERS, REPORT_PAGE]) if folder else nullcontext()
        ):
            device = self.ranks.device(self._settings.device)
            with set_up(trainable := copy.trainable(adapter), self._settings, device) as pipeline:
                lessons, course = self._lessons(pipeline)
                delivery = Delivery.of(copy, trainable, pipeline, self._settings, lessons.watched)
                mark = self._mark(adapter, model, lessons)
                trainer = self._trainer(delivery, lessons, course, mark)
                self._train(trainer, course.updates, mark, self._proof.forecast(pipeline))
                proved = self._written(delivery, trainer) if trainer.cost else []
            new = copy.loaded(self.out, proved[0]) if proved else None
            audits = self._proof.audits(adapter, new, self._deadline) if new else []
            if not folder:
                return None
            files = dict.fromkeys([*proved, *copy.names] if proved else [])
            hardened = Hardened(
                model.name,
                datetime.now(UTC).isoformat(timespec="seconds"),
                trainer.summary(self._settings.norm),
                audits,
                new and copy.module(new),
                tuple(self.out / file for file in files),
            )
            hardened.write_page(self.out / REPORT_PAGE)
            folder.finish()
            self._proof.finish()
        return hardened

    def _lessons(self, pipeline: Pipeline) -> tuple[Lessons, Course]:
        sets = open_sets(pipeline.spec, self.data, self.anomalies, self._settings, anomalies=True)
        assert sets.normal
        self._proof.plan(pipeline, separate_inputs(sets.normal))
        usual = COURSES[pipeline.effort.size]
        updates, batch = self._training.updates or usual.updates, max(usual.batch, self.ranks.count)
        course = replace(usual, updates=updates, batch=batch)
        return Lessons(sets.normal, self._proof.drawn, course, self._settings.seed), course

    def _mark(self, adapter: Adapter, model: ModelInfo, lessons: Lessons) -> Fingerprint:
        """Return what training depends on. An audit that asks for an option does not undo it."""
        of_audit = _fingerprint(adapter, model, self._proof.drawn, self._settings)
        unused = Settings.model_fields.keys() - {"norm", "radius", "broken_at", "seed", "precision"}
        mark = {name: value for name, value in of_audit.items() if name not in unused}
        mark |= self._training.model_dump() | {"training data": lessons.mark()}
        if any(other != mark for other in self.ranks.gather(mark)):
            raise InputError("The processes have different models, data or settings. Match them.")
        return mark

    def _trainer(
        self, delivery: Delivery, lessons: Lessons, course: Course, mark: Fingerprint
    ) -> Trainer:
        """Return the trainer where an earlier attempt left it, or else at the beginning."""
        settings, space = completed(self._settings, delivery.pipeline), self._proof.drawn.space
        assert settings.radius and settings.broken_at
        fixed = self._settings.radius is not None
        threat = Threat(NORMS[settings.norm], max(settings.radius), fixed, settings.broken_at)
        watch = Watch(
            delivery.pipeline, space, lessons.watched, threat, self._training, course.attacked
        )
        state = self.ranks.gather(self._folder and self._folder.load(mark))[0]
        if self._folder and not state:
            with self._folder.staging() as staging:
                delivery.try_out(staging)
        trainer = Trainer(
            delivery.weights, delivery.stored_as, watch, lessons, course, settings.seed, self.ranks
        )
        if state:
            trainer.restore(state)
        else:
            trainer.begin()
        return trainer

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
                    self._tracker.tell(made / (total - first))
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
