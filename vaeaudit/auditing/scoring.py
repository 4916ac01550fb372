"""Use a VAE as an anomaly detector."""

import math
import time
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

import numpy as np
import pandas as pd
from torch import Tensor, nn

from vaeaudit.adapters.identity import describe_model
from vaeaudit.adapters.plain import fitted, with_conventions
from vaeaudit.catalog.settings import DetectionSettings
from vaeaudit.common.text import counted
from vaeaudit.common.validation import validated
from vaeaudit.data.dataset import Dataset
from vaeaudit.data.normal import Normality
from vaeaudit.data.sets import open_sets
from vaeaudit.data.source import listed
from vaeaudit.data.tables.rows import Windows
from vaeaudit.detection.detector import calibrated
from vaeaudit.detection.drivers import drivers
from vaeaudit.detection.evaluation import evaluate
from vaeaudit.detection.histogram import histogram
from vaeaudit.detection.scores import AnomalyScore
from vaeaudit.detection.screen import Screen
from vaeaudit.errors import InputError, Unfinished
from vaeaudit.model.setup import set_up
from vaeaudit.result.record import StoredSettings
from vaeaudit.result.scoring import CAUGHT, FALSE_ALARM, MISSED, Evaluation, Scores, Scoring
from vaeaudit.runtime.batching import Columns, joined
from vaeaudit.runtime.progress import Progress
from vaeaudit.runtime.work import ResumableWork

#: Here the threshold is the point, so it rests on more inputs than an audit's.
_CALIBRATION_FACTOR = 10
_HIGHEST = 10


def score(
    adapter: nn.Module,
    data: Any = None,
    test: Any = None,
    *,
    progress: Callable[[Progress], None] | None = None,
    **settings: Any,
) -> Scores:
    """Score the inputs `test`, with a threshold that is set on the normal inputs `data`.

    Both are given as for `vaeaudit.audit`. `settings` are the options of `vaeaudit score`.
    """
    adapter = with_conventions(adapter, settings)
    chosen = validated(DetectionSettings, settings)
    if test is None:
        raise InputError("Say which inputs to score with --test.")
    if data is None and chosen.threshold is None:
        raise InputError("Give normal inputs with --data, or your own --threshold and --score.")
    adapter = fitted(adapter, test if data is None else data, chosen)
    with set_up(adapter, chosen, chosen.device) as pipeline:
        opened = open_sets(pipeline.spec, data, test, chosen)
        normal, tested = opened.normal, opened.second
        assert tested is not None
        if chosen.label_column and tested.source.labels is None:
            raise InputError(
                f"{tested.name} has no column {chosen.label_column!r}. Check the name."
            )
        count = chosen.calibration
        if count is None:
            count = max(
                _CALIBRATION_FACTOR * pipeline.effort.calibration, int(1 / chosen.false_alarm)
            )
        rows = np.zeros(0, int)
        if normal:
            rows = np.sort(normal.shuffled(np.random.PCG64(chosen.seed))[:count])

        some = (
            normal.take(rows[:256])
            if normal and len(rows)
            else tested.take(range(min(len(tested), 256)))
        )
        pipeline.defend(tested.space, some.values)
        scale = tested.space.scale.to(pipeline.device)
        work = ResumableWork(pipeline.device)
        scorer = AnomalyScore.chosen(pipeline, chosen, scale, some, work)
        # Too few calibration inputs are refused before they are scored.
        planned = calibrated(Screen(scorer), chosen, np.zeros(len(rows)))
        if planned.threshold is None:
            raise InputError(planned.notes[0])
        # Test inputs cannot show how far normal scores spread.
        screens = chosen.screens and len(rows) > 0
        screen = Screen.fitted(scorer, some, work) if screens else Screen(scorer)
        stream = _Stream(screen, len(rows) + len(tested), progress)
        calibration = np.zeros(0)
        if normal and len(rows):
            calibration = stream.calibration(normal, rows, chosen.false_alarm)
        if normal and len(broken := rows[~np.isfinite(calibration)]):
            raise Unfinished(
                f"The score is not finite for {counted(len(broken), 'normal input')}, such as "
                f"{normal.source.name(broken[0])}. Mend the model or those inputs."
            )
        detector = calibrated(screen, chosen, calibration)
        assert detector.threshold is not None
        scores = stream.scores(tested, detector.threshold)
        finite = np.isfinite(scores)
        # An input that breaks the model must not pass as normal.
        alarms = ~finite | (scores > detector.threshold)
        columns = drivers(scorer, tested, np.flatnonzero(alarms & finite))
        model = describe_model(adapter, pipeline)

    notes = [*(normal.notes if normal else ()), *(f"Test inputs: {n}" for n in tested.notes)]
    labels = tested.source.labels
    evaluation, sets, outcomes = None, {"test": scores}, None
    if finite.all():
        usual = (calibration > detector.threshold).mean() if len(rows) else None
        found = _borne_out(opened.normality, tested, alarms, usual, notes)
        evaluation, sets = _evaluated(found, tested, scores, detector.threshold, notes)
        # Learning which labels are normal may have changed those of windows.
        labels = tested.source.labels
        if evaluation and labels:
            outcomes = _outcomes(alarms, *found.split(labels))
    table = pd.DataFrame(
        {
            "source": [tested.source.name(row) for row in range(len(tested))],
            "score": np.where(finite, scores, np.nan),
            "anomalous": alarms,
        }
        | ({"time": times} if (times := tested.source.times) else {})
        | ({"label": [labels[row] for row in range(len(tested))]} if labels else {})
        | ({} if outcomes is None else {"outcome": outcomes})
        | ({} if columns is None else {"columns": columns})
    )
    highest = table.nlargest(_HIGHEST, "score").dropna(subset="score")
    record = Scoring(
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        settings=StoredSettings.model_validate(
            chosen.model_dump()
            | {"score": detector.score, "anomaly_samples": detector.samples, "calibration": count}
            | {"screening": screens}
        ),
        model=model,
        data=normal.name if normal else None,
        test=tested.name,
        notes=notes,
        detector=detector,
        inputs=len(tested),
        flagged=int(table["anomalous"].sum()),
        not_finite=int((~finite).sum()),
        unscored=tuple(table["source"][~finite].head(_HIGHEST)),
        windows=isinstance(tested.source, Windows),
        evaluation=evaluation,
        histogram=histogram({"calibration": calibration} | sets, detector.threshold),
        highest=list(zip(highest["source"], highest["score"], strict=True)),
    )
    return Scores(record, table)


def _borne_out(
    guess: Normality, tested: Dataset, alarms: np.ndarray, usual: float | None, notes: list[str]
) -> Normality:
    """Test a guess at the normal label against the `usual` share of alarms on normal data."""
    if usual is None or tested.source.labels is None:
        return guess
    found = guess.tested(tested.source.labels, alarms, usual)
    if found != guess:
        share = alarms[guess.split(tested.source.labels)[0]].mean()
        notes.append(
            f"The label {listed(sorted(found.normal))} means normal: those inputs raise the alarm "
            f"about as rarely as the normal data, and {share:.0%} of the others do."
        )
        tested.source.mark(found.normal)
    return found


def _evaluated(
    found: Normality, tested: Dataset, scores: np.ndarray, threshold: float, notes: list[str]
) -> tuple[Evaluation | None, dict[str, np.ndarray]]:
    """Return the detector's figures if the labels allow any, and the scores by kind of input."""
    if (labels := tested.source.labels) is None:
        return None, {"test": scores}
    normal, anomalous = found.split(labels)
    if not (normal.any() and anomalous.any()):
        notes.append("AUROC needs normal and anomalous test inputs: see --normal-label.")
    if not normal.any():
        return None, {"test": scores}
    known = labels.known
    evaluation = evaluate(scores[known], anomalous[known], threshold, labels.spelled(normal))
    if found.rival and (auroc := evaluation.auroc) and (auroc.high or auroc.mean) < 0.5:
        raise found.doubted("those inputs score higher than the others")
    return evaluation, {"normal": scores[normal], "anomalous": scores[anomalous]}


def _outcomes(alarms: np.ndarray, normal: np.ndarray, anomalous: np.ndarray) -> np.ndarray:
    outcomes = np.full(len(alarms), None)
    outcomes[anomalous & alarms] = CAUGHT
    outcomes[anomalous & ~alarms] = MISSED
    outcomes[normal & alarms] = FALSE_ALARM
    return outcomes


class _Stream:
    """Scores a piece at a time, so that only the scores are kept."""

    def __init__(
        self, screen: Screen, total: int, progress: Callable[[Progress], None] | None
    ) -> None:
        pipeline = screen.full.pipeline
        self._screen, self._device, self._progress = screen, pipeline.device, progress
        self._piece = max(1, min(screen.piece, 2**24 // math.prod(pipeline.spec.input_shape)))
        self._total, self._done, self._began = total, 0, time.monotonic()

    def calibration(self, normal: Dataset, rows: np.ndarray, false_alarm: float) -> np.ndarray:
        def in_full(near: np.ndarray) -> np.ndarray:
            self._total += len(near)
            found = self._columns(normal, rows[near], lambda x, y: {"": self._screen.full(x, y)})
            return found[""].numpy()

        first = self._columns(normal, rows, self._screen.first)
        return self._screen.calibration(first, false_alarm, in_full).astype(float)

    def scores(self, tested: Dataset, threshold: float) -> np.ndarray:
        rows = np.arange(len(tested))
        found = self._columns(tested, rows, lambda x, y: {"": self._screen(x, y, threshold)})
        return found[""].double().numpy()

    def _columns(
        self, dataset: Dataset, rows: np.ndarray, compute: Callable[[Tensor, Tensor], Columns]
    ) -> Columns:
        parts = []
        for first in range(0, len(rows), self._piece):
            inputs = dataset.take(rows[first : first + self._piece])
            x, y = inputs.values.to(self._device), inputs.y.to(self._device)
            parts.append({name: values.cpu() for name, values in compute(x, y).items()})
            self._done += len(x)
            if self._progress:
                share = self._done / self._total
                left = (time.monotonic() - self._began) * (1 / share - 1)
                self._progress(Progress("scoring", share, left))
        return joined(parts)
