"""How well scores tell anomalous inputs from normal ones, and where to set the alarm."""

import math
from typing import Any

import numpy as np

from vaeaudit.stats.intervals import SHARE, Design, Error, Interval, Z, around, error_of, wilson

#: A sample that lacks the rare hard anomaly shows too little spread. So an independent row never
#: counts for more yes-or-no answers than it is worth with normal scores and an AUROC of 0.97.
_MOST_WORTH = 5


class Ranking:
    """How scores order anomalous inputs against normal ones. Ties count as in scikit-learn."""

    def __init__(self, scores: np.ndarray, anomalous: np.ndarray) -> None:
        self._anomalous = anomalous
        #: Equal scores share a level, and the highest is level 0.
        self._level = np.unique(-scores, return_inverse=True)[1]
        self._hits, self._alarms = (np.bincount(self._level, of) for of in (anomalous, ~anomalous))

    def roc(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the false-alarm and the detection rate at every threshold, from (0, 0)."""
        alarms, hits = (np.append(0, n.cumsum() / n.sum()) for n in (self._alarms, self._hits))
        return alarms, hits

    def auroc(self, design: Design) -> Interval:
        """Return the area under the ROC curve. A reference has at most one normal row."""
        anomalous, level = self._anomalous, self._level
        positives, negatives = self._hits.sum(), self._alarms.sum()
        # DeLong's placements: against how many rows of the other kind a row is in the right order.
        normal_below = negatives - self._alarms.cumsum() + self._alarms / 2
        anomalous_above = self._hits.cumsum() - self._hits / 2
        right = np.where(anomalous, normal_below[level], anomalous_above[level])
        value = float(right[anomalous].sum() / (positives * negatives))

        # Any rise puts an attacked input above its own reference, which says nothing of how it
        # ranks among normal inputs at large. So the interval also covers the other pairs' area.
        own_right, own_pairs = self._against_own_reference(design.references)
        right, pairs = right - own_right, np.where(anomalous, negatives, positives) - own_pairs
        units = min(len(np.unique(design.references[of])) for of in (anomalous, ~anomalous))
        if units < 2:
            return Interval(value)
        total = pairs[anomalous].sum()
        centre = float(right[anomalous].sum() / total)
        error = error_of((right - centre * pairs) / total, design)
        assert error is not None
        # References are ranked in steps, so a few can agree exactly where many would not.
        step = 1 / (units * (units - 1))
        error = error._replace(reach=math.hypot(error.reach, Z * step))
        return _area(value, error, units, centre if own_pairs.any() else None)

    def auprc(self) -> Interval:
        """Return the average precision of independent rows."""
        anomalous, level, positives = self._anomalous, self._level, self._hits.sum()
        flagged = (self._hits + self._alarms).cumsum()
        precision = self._hits.cumsum() / flagged
        value = min(1.0, float(self._hits @ precision / positives))
        if (units := min(positives, self._alarms.sum())) < 2:
            return Interval(value)

        def from_here_down(terms: np.ndarray) -> np.ndarray:
            return (terms * self._hits / flagged)[::-1].cumsum()[::-1][level]

        # A row changes the precision at every anomaly that scores no higher.
        as_hit = precision[level] - value + from_here_down(1 - precision)
        influence = np.where(anomalous, as_hit, -from_here_down(precision)) / positives
        error = error_of(influence, Design.of(np.arange(len(level))))
        assert error is not None
        return _area(value, error, units, None)

    def _against_own_reference(self, references: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's pairs within its reference: those in the right order, and all."""
        anomalous, unit = self._anomalous, np.unique(references, return_inverse=True)[1]
        clean = np.full(unit.max() + 1, np.nan)
        clean[unit[~anomalous]] = self._level[~anomalous]
        paired = anomalous & ~np.isnan(clean[unit])
        right = np.where(paired, (1 + np.sign(clean[unit] - self._level)) / 2, 0)
        right, pairs = (np.where(anomalous, n, np.bincount(unit, n)[unit]) for n in (right, paired))
        return right, pairs


def _area(value: float, error: Error, units: float, unpaired: float | None) -> Interval:
    """Return the interval of an area, which is `unpaired` without the pairs within a reference."""
    ends: list[Any] = []
    if unpaired is None:
        ends += wilson(value, _MOST_WORTH * units)
    for centre in (value, value if unpaired is None else unpaired):
        if centre in SHARE:
            # A perfect order shows no spread, which is not the same as certainty.
            ends += wilson(centre, units)
            continue
        # Near 1 the spread shrinks with the distance to 1, so a sample that is too near understates
        # it. The logit scale allows for that.
        odds, factor = centre / (1 - centre), math.exp(min(3, error.reach / centre / (1 - centre)))
        ends += [odds / (odds + factor), odds / (odds + 1 / factor), *around(centre, error, SHARE)]
    return Interval(value, min(ends), max(ends))


def threshold_at(normal_scores: np.ndarray, false_alarm: float) -> float | None:
    """Return the lowest threshold that new normal inputs exceed at most at the given rate.

    A new score is equally likely to take any of the n + 1 places among n others, so fewer than
    1 / rate − 1 scores give no such threshold.
    """
    allowed = _allowed_above(len(normal_scores), false_alarm)
    return float(np.sort(normal_scores)[-allowed]) if allowed else None


def threshold_range(normal_scores: np.ndarray, false_alarm: float) -> tuple[float, float]:
    """Return the 95% interval of `threshold_at`, from the ranks that its quantile may have."""
    count = len(normal_scores)
    rank = _allowed_above(count, false_alarm)
    reach = Z * math.sqrt(rank * (1 - rank / (count + 1)))
    ranks, highest_first = np.arange(1, count + 1), np.sort(normal_scores)[::-1]
    low, high = np.interp([rank + reach, rank - reach], ranks, highest_first)
    return float(low), float(high)


def _allowed_above(count: int, false_alarm: float) -> int:
    return int((count + 1) * false_alarm + 1e-9)
