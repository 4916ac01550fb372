"""Use a VAE as an anomaly detector."""

import math
import time
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

import numpy as np
import pandas as pd
from torch import nn

from vaeaudit.adapters.identity import describe_model
from vaeaudit.adapters.plain import fitted, with_conventions
from vaeaudit.catalog.settings import DetectionSettings
from vaeaudit.common.text import counted
from vaeaudit.common.validation import validated
from vaeaudit.data.dataset import Dataset
from vaeaudit.data.normal import Normality
from vaeaudit.data.sets import open_sets
from vaeaudit.data.source import listed
from vaeaudit.detection.detector import calibrated
from vaeaudit.detection.evaluation import evaluate, histogram
from vaeaudit.detection.scores import AnomalyScore
from vaeaudit.errors import InputError, Unfinished
from vaeaudit.model.setup import set_up
from vaeaudit.result.record import StoredSettings
from vaeaudit.result.scoring import Evaluation, Scores, Scoring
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
        scorer = AnomalyScore.chosen(pipeline, chosen, scale, some, ResumableWork(pipeline.device))
        # Too few calibration inputs are refused before they are scored.
        planned = calibrated(scorer, chosen, np.zeros(len(rows)))
        if planned.threshold is None:
            raise InputError(planned.notes[0])
        stream = _Stream(scorer, len(rows) + len(tested), progress)
        calibration = stream.scores(normal, rows) if normal else np.zeros(0)
        if normal and len(broken := rows[~np.isfinite(calibration)]):
            raise Unfinished(
                f"The score is not finite for {counted(len(broken), 'normal input')}, such as "
                f"{normal.source.name(broken[0])}. Mend the model or those inputs."
            )
        detector = calibrated(scorer, chosen, calibration)
        assert detector.threshold is not None
        scores = stream.scores(tested, np.arange(len(tested)))
        model = describe_model(adapter, pipeline)

    finite = np.isfinite(scores)
    # An input that breaks the model must not pass as normal.
    alarms = ~finite | (scores > detector.threshold)
    notes = [*(normal.notes if normal else ()), *(f"Test inputs: {n}" for n in tested.notes)]
    evaluation, sets = None, {"test": scores}
    if finite.all():
        usual = (calibration > detector.threshold).mean() if len(rows) else None
        found = _borne_out(opened.normality, tested, alarms, usual, notes)
        evaluation, sets = _evaluated(found, tested, scores, detector.threshold, notes)
    labels = tested.source.labels
    table = pd.DataFrame(
        {
            "source": [tested.source.name(row) for row in range(len(tested))],
            "score": np.where(finite, scores, np.nan),
            "anomalous": alarms,
        }
        | ({"time": times} if (times := tested.source.times) else {})
        | ({"label": [labels[row] for row in range(len(tested))]} if labels else {})
    )
    highest = table.nlargest(_HIGHEST, "score").dropna(subset="score")
    record = Scoring(
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        settings=StoredSettings.model_validate(
            chosen.model_dump()
            | {"score": detector.score, "anomaly_samples": detector.samples, "calibration": count}
        ),
        model=model,
        data=normal.name if normal else None,
        test=tested.name,
        notes=notes,
        detector=detector,
        inputs=len(tested),
        flagged=int(table["anomalous"].sum()),
        not_finite=int((~finite).sum()),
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


class _Stream:
    """Scores a piece at a time, so that only the scores are kept."""

    def __init__(
        self,
        scorer: AnomalyScore,
        total: int,
        progress: Callable[[Progress], None] | None,
    ) -> None:
        self._scorer, self._device, self._progress = scorer, scorer.pipeline.device, progress
        self._piece = max(
            1, min(scorer.piece, 2**24 // math.prod(scorer.pipeline.spec.input_shape))
        )
        self._total, self._done, self._began = total, 0, time.monotonic()

    def scores(self, dataset: Dataset, rows: np.ndarray) -> np.ndarray:
        scores = np.empty(len(rows))
        for first in range(0, len(rows), self._piece):
            part = slice(first, first + self._piece)
            inputs = dataset.take(rows[part])
            x, y = inputs.values.to(self._device), inputs.y.to(self._device)
            scores[part] = self._scorer(x, y).cpu().numpy()
            self._done += len(x)
            if self._progress:
                share = self._done / self._total
                left = (time.monotonic() - self._began) * (1 / share - 1)
                self._progress(Progress("scoring", share, left))
        return scores
