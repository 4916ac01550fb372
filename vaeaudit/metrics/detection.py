"""What the anomaly detector makes of an attack. It fills in the two scores itself."""

import math
from functools import partial
from typing import TYPE_CHECKING

from vaeaudit.catalog.metric import Metric, Terms

if TYPE_CHECKING:
    from pandas import DataFrame, Series

_metric = partial(Metric, of="detector", main=False, order=60)


def _above(column: str, rows: DataFrame, terms: Terms) -> Series | None:
    if terms.threshold is None:
        return None
    # A score that is not finite is no evidence either way.
    return (rows[column] > terms.threshold).astype(float).where(rows[column].abs() < math.inf)


def _undetected(column: str, rows: DataFrame, terms: Terms) -> Series | None:
    detected = _above("anomaly_score", rows, terms)
    return None if detected is None or column not in rows else rows[column] * (1 - detected)


METRICS = [
    _metric("anomaly_score", "Anomaly score", "the detector's score of x_a", "low", "score"),
    _metric("anomaly_score_before", "Anomaly score, before", "the score of x_r", None, "score"),
    _metric(
        "anomaly_rise",
        "Rise in score",
        "score of x_a less that of x_r",
        "low",
        "score",
        derive=lambda rows, _: rows["anomaly_score"] - rows["anomaly_score_before"],
    ),
    _metric(
        "detected",
        "Detected",
        "share of x_a above the threshold",
        "low",
        "rate",
        derive=partial(_above, "anomaly_score"),
        main=True,
        tolerance={"absolute": 0.1},
    ),
    _metric(
        "detected_before",
        "Detected, before",
        "share of x_r above the threshold",
        "low",
        "rate",
        derive=partial(_above, "anomaly_score_before"),
    ),
    _metric(
        "undetected_omega",
        "Undetected Ω",
        "Ω, counted as 0 where x_a is detected",
        "high",
        derive=partial(_undetected, "omega"),
        tolerance={"by": "100%"},
    ),
    _metric(
        "undetected_shift",
        "Undetected shift",
        "the mean shift, counted as 0 where x_a is detected",
        "high",
        derive=partial(_undetected, "mean_shift"),
        tolerance={"by": "25%"},
    ),
    _metric(
        "auroc",
        "AUROC",
        "how well the anomaly score tells x_a from x_r",
        "low",
        "similarity",
        whole_set=True,
    ),
    _metric("anomaly_score", "Anomaly score", "the detector's score", None, "score", of="clean"),
]
