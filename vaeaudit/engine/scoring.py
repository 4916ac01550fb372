"""Use a VAE as an anomaly detector."""

import time
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

import numpy as np
import pandas as pd
from torch import Tensor

from vaeaudit.adapter import Adapter
from vaeaudit.data.dataset import Dataset, open_dataset
from vaeaudit.data.normal import labelled_anomalous
from vaeaudit.engine.clean import on_device
from vaeaudit.engine.detector import Scorer, calibrated, scorer_for
from vaeaudit.engine.evaluation import evaluate, histogram
from vaeaudit.engine.identity import describe_model
from vaeaudit.engine.plan import effort_for
from vaeaudit.engine.schedule import Progress
from vaeaudit.engine.subject import prepared
from vaeaudit.engine.work import Work
from vaeaudit.errors import InputError
from vaeaudit.result.scoring import Scores, Scoring
from vaeaudit.settings import DetectionSettings
from vaeaudit.validation import validated

#: Here the threshold is the point, so it rests on more inputs than an audit's.
_CALIBRATION_FACTOR = 10
_HIGHEST = 10


def score(
    adapter: Adapter,
    data: Any = None,
    test: Any = None,
    *,
    progress: Callable[[Progress], None] | None = None,
    **settings: Any,
) -> Scores:
    """Score the inputs `test`, with a threshold that is set on the normal inputs `data`.

    Both are given as for `vaeaudit.audit`. `settings` are the options of `vaeaudit score`.
    """
    chosen = validated(DetectionSettings, settings)
    if test is None:
        raise InputError("Say which inputs to score with --test.")
    if data is None and chosen.threshold is None:
        raise InputError("Give normal inputs with --data, or your own --threshold and --score.")
    with prepared(adapter, chosen, chosen.device) as subject:
        normal = None if data is None else open_dataset(adapter, data, chosen)
        tested = open_dataset(adapter, test, chosen, space=normal.space if normal else None)
        if chosen.label_column and tested.source.labels is None:
            raise InputError(
                f"{tested.name} has no column {chosen.label_column!r}. Check the name."
            )
        count = chosen.calibration
        if count is None:
            count = max(
                _CALIBRATION_FACTOR * effort_for(subject).calibration, int(1 / chosen.false_alarm)
            )
        rows = _calibration_rows(normal, count, chosen) if normal else np.zeros(0, int)
        labels, normal_labels = _labels(tested, normal, chosen)

        some = (
            normal.take(rows[:256])
            if normal and len(rows)
            else tested.take(range(min(len(tested), 256)))
        )
        probe, space = some.values.to(subject.device), on_device(tested.space, subject.device)
        scorer = scorer_for(subject, chosen, space, probe, Work(subject.device))
        # Too few calibration inputs are refused before they are scored.
        planned = calibrated(scorer, chosen, np.zeros(len(rows)))
        if planned.threshold is None:
            raise InputError(planned.notes[0])
        stream = _Stream(scorer, probe, len(rows) + len(tested), progress)
        calibration = stream.scores(normal, rows) if normal else np.zeros(0)
        detector = calibrated(scorer, chosen, calibration)
        if detector.threshold is None:
            raise InputError(
                "The model's scores of normal inputs are not finite. Check the adapter."
            )
        scores = stream.scores(tested, np.arange(len(tested)))
        model = describe_model(adapter, subject.footprint.latents)

    finite = np.isfinite(scores)
    # An input that breaks the model is not a normal one.
    ranked = np.where(finite, scores, np.inf)
    table = pd.DataFrame(
        {
            "source": [tested.source.name(row) for row in range(len(tested))],
            "score": np.where(finite, scores, np.nan),
            "anomalous": ranked > detector.threshold,
        }
        | ({"label": labels} if labels else {})
    )
    notes = [*(normal.notes if normal else ()), *(f"Test inputs: {n}" for n in tested.notes)]
    evaluation, sets = None, {"test": scores}
    if labels and normal_labels:
        known, anomalous = labelled_anomalous(labels, normal_labels)
        evaluation = evaluate(ranked[known], anomalous[known], detector.threshold, normal_labels)
        sets = {"normal": scores[known & ~anomalous], "anomalous": scores[anomalous]}
    elif labels:
        notes.append(
            "The test inputs have labels. For AUROC, name the normal ones: --normal-label."
        )
    highest = table.nlargest(_HIGHEST, "score").dropna(subset="score")
    record = Scoring(
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        settings=chosen.model_copy(
            update={"anomaly_samples": detector.samples, "calibration": count}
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


def _labels_of(dataset: Dataset) -> list[str | None]:
    labels = dataset.source.labels
    return [labels[row] for row in range(len(dataset))] if labels else []


def _calibration_rows(normal: Dataset, count: int, settings: DetectionSettings) -> np.ndarray:
    order = np.random.PCG64(settings.seed).random_raw(len(normal)).argsort(kind="stable")
    if settings.normal_label and (labels := _labels_of(normal)):
        known, anomalous = labelled_anomalous(labels, settings.normal_label)
        # Labels of another kind than the test set's, such as classes, say nothing here.
        if (is_normal := known & ~anomalous).any():
            order = order[is_normal[order]]
    return np.sort(order[:count])


def _labels(
    tested: Dataset, normal: Dataset | None, settings: DetectionSettings
) -> tuple[list[str | None], list[str]]:
    """Return the test inputs' labels, and those among them that mean normal, if that is clear."""
    labels = _labels_of(tested)
    present = {label.casefold(): label for label in set(labels) if label is not None}
    if missing := [name for name in settings.normal_label if name.casefold() not in present]:
        found = ", ".join(sorted(present.values())[:20]) or "none"
        raise InputError(
            f"No test input has the label {missing[0]!r}. The labels are: {found}. Mend "
            "--normal-label."
        )
    in_normal_data = {n.casefold() for n in set(_labels_of(normal)) if n} if normal else set()
    for candidates in (
        {name.casefold() for name in settings.normal_label},
        in_normal_data,
        {"normal", "good", "ok", "benign"},
        {"0", "false"} if present.keys() <= {"0", "1", "false", "true"} else set(),
    ):
        if shared := candidates & present.keys():
            return labels, sorted(present[name] for name in shared)
    return labels, []


class _Stream:
    """Scores a piece at a time, so that only the scores are kept."""

    def __init__(
        self, scorer: Scorer, like: Tensor, total: int, progress: Callable[[Progress], None] | None
    ) -> None:
        self._scorer, self._device, self._progress = scorer, like.device, progress
        self._piece = max(1, min(scorer.piece, 2**24 // like[0].numel()))
        self._total, self._done, self._began = total, 0, time.monotonic()

    def scores(self, dataset: Dataset, rows: np.ndarray) -> np.ndarray:
        scores = np.empty(len(rows))
        for first in range(0, len(rows), self._piece):
            part = slice(first, first + self._piece)
            x = dataset.take(rows[part]).values.to(self._device)
            scores[part] = self._scorer(x).cpu().numpy()
            self._done += len(x)
            if self._progress:
                share = self._done / self._total
                left = (time.monotonic() - self._began) * (1 / share - 1)
                self._progress(Progress("scoring", share, left))
        return scores
