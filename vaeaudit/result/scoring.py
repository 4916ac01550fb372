"""The result of `vaeaudit score`, and its files."""

import os
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from vaeaudit.common.text import counted, spreadsheet_cell
from vaeaudit.result.folder import publish, require_free
from vaeaudit.result.page import WithPage
from vaeaudit.result.record import (
    FORMAT_VERSION,
    DetectorInfo,
    Estimate,
    ModelInfo,
    Part,
    StoredSettings,
)

RECORD = "scores.json"
SCORES = "scores.csv"
#: The `outcome` of a labelled input. A normal one that raised no alarm has none.
CAUGHT, MISSED, FALSE_ALARM = "caught", "missed", "false alarm"


class Histogram(Part):
    #: One more than each list of counts. A bin holds its upper edge, and scores beyond the ends
    #: count in the outer bins.
    edges: list[float]
    #: By set: `calibration`, and `normal` and `anomalous` with labels or else `test`.
    counts: dict[str, list[int]]


class Evaluation(Part):
    """The detector on labelled inputs. A figure is None if the labels lack a kind it needs."""

    normal_labels: list[str]
    normal: int
    anomalous: int
    auroc: Estimate | None
    auprc: Estimate | None
    #: Share of the anomalous, and of the normal, inputs above the threshold.
    detection_rate: Estimate | None
    false_alarm_rate: Estimate | None
    #: (false-alarm rate, detection rate) from (0, 0) to (1, 1).
    roc: list[tuple[float, float]]


class Scoring(Part):
    """What scores.json holds."""

    format_version: int = FORMAT_VERSION
    created: str
    settings: StoredSettings
    model: ModelInfo
    #: As given to --data (None with the user's own threshold) and --test.
    data: str | None
    test: str
    notes: list[str]
    detector: DetectorInfo
    #: Test inputs, those above the threshold, and those whose score is not finite, which count
    #: as above it.
    inputs: int
    flagged: int
    not_finite: int
    #: The names of the first few whose score is not finite.
    unscored: tuple[str, ...] = ()
    #: The inputs are windows of a series, in its order.
    windows: bool = False
    #: None without labels, or if any score is not finite.
    evaluation: Evaluation | None
    histogram: Histogram
    #: Name and score of the highest-scoring test inputs.
    highest: list[tuple[str, float]]


@dataclass(frozen=True, repr=False)
class Scores(WithPage):
    record: Scoring
    #: scores.csv: `source`, `score`, `anomalous`, and where they apply `time`, `label`, `outcome`
    #: and `columns`.
    table: pd.DataFrame
    _drawn_by = "vaeaudit.report.scores.page:render_scores_page"

    def __repr__(self) -> str:
        record, inputs = self.record, counted(self.record.inputs, "input")
        doubt = ", inconclusive" if record.not_finite else ""
        return f"<Scores of {record.model.name!r}: {record.flagged:,} of {inputs} flagged{doubt}>"

    def save(self, folder: str | os.PathLike[str], *, checked: bool = False) -> Path:
        """Write scores.csv and scores.json to a new or empty folder, and return its path."""
        if not checked:
            require_free(Path(folder))
        names = [name for name in ("source", "label", "columns") if name in self.table]
        safe = {name: self.table[name].map(spreadsheet_cell, na_action="ignore") for name in names}

        def write(staging: Path) -> None:
            self.table.assign(**safe).to_csv(staging / SCORES, index=False, lineterminator="\n")
            (staging / RECORD).write_text(self.record.model_dump_json(indent=1), encoding="utf-8")

        return publish(Path(folder), write, last=RECORD)
