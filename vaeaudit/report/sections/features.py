"""Which features of a table or a series the attacker leaned on."""

import numpy as np

from vaeaudit.report.document import Bars, Charts, Paragraph, Section
from vaeaudit.report.pens import pen_of
from vaeaudit.report.sections import cases
from vaeaudit.result import Result
from vaeaudit.result.record import Record

SHOWN_FEATURES = 6


def leaned_on(result: Result) -> Section:
    record = result.record
    if record.is_image or not (shown := cases.worst_settings(result) + cases.minimisers(record)):
        return Section("", [])
    names, charts = feature_names(record), []
    for summary in shown:
        change = change_by_feature(result, result.rows(summary).index.to_numpy()).mean(axis=0)
        rows = [(names[index], float(change[index])) for index in largest(change)]
        charts.append(Bars(cases.title(record, summary), pen_of(record, summary.attack), rows))
    meaning = "The mean size of the change to each feature, in standardised units; largest first."
    frozen = np.broadcast_to(result.tensors()["frozen"], record.model.input_shape)
    if count := int(frozen.reshape(len(names), -1).all(axis=1).sum()):
        meaning += f" The attacker could not change {count} of the {len(names)} features."
    return Section("What the attacker leaned on", [Charts(charts), Paragraph(meaning, aside=True)])


def feature_names(record: Record) -> list[str]:
    return record.data.features or [f"feature {i}" for i in range(record.model.input_shape[0])]


def change_by_feature(result: Result, rows: np.ndarray) -> np.ndarray:
    """Return the mean |x_a − x_r| / scale of those rows of `samples`, shape (rows, features)."""
    tensors = result.tensors()
    references = tensors["clean"][result.samples["reference"].to_numpy()[rows]]
    change = np.abs(tensors["adversarial"][rows] - references) / tensors["scale"]
    return np.nan_to_num(change).reshape(*change.shape[:2], -1).mean(axis=2)


def largest(change: np.ndarray) -> list[int]:
    """Return the features that changed most, in that order."""
    return np.argsort(-change, kind="stable")[:SHOWN_FEATURES].tolist()
