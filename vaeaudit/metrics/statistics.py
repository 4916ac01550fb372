"""Bootstrap intervals and detector statistics, in NumPy alone."""

from collections.abc import Callable, Iterator

import numpy as np

RESAMPLES = 2000
_CHUNK_VALUES = 2**22


def resampled_weights(
    count: int, resamples: int = RESAMPLES, seed: int = 0
) -> Iterator[np.ndarray]:
    """Yield (some resamples, count) arrays: how often each unit is drawn, with replacement."""
    generator = np.random.default_rng(seed)
    chunk = max(1, _CHUNK_VALUES // count)
    for done in range(0, resamples, chunk):
        size = min(chunk, resamples - done)
        drawn = generator.integers(count, size=(size, count)) + count * np.arange(size)[:, None]
        yield np.bincount(drawn.ravel(), minlength=size * count).reshape(size, count)


def bootstrap(
    statistic: Callable[[np.ndarray], np.ndarray], count: int, resamples: int = RESAMPLES
) -> tuple[float, float | None, float | None]:
    """Return a statistic of `count` independent units and its 95% percentile interval.

    `statistic` maps weights (resamples, count) to values (resamples,). A single unit has no
    interval.
    """
    value = float(statistic(np.ones((1, count)))[0])
    if count < 2:
        return value, None, None
    draws = np.concatenate([statistic(w) for w in resampled_weights(count, resamples)])
    low, high = np.nanquantile(draws, [0.025, 0.975])
    return value, float(low), float(high)


def mean_interval(
    values: np.ndarray, units: np.ndarray
) -> tuple[float, float | None, float | None]:
    """Return the mean and its interval, resampling whole units: rows of one reference are alike."""
    _, unit = np.unique(units, return_inverse=True)
    sums, sizes = np.bincount(unit, values), np.bincount(unit)
    return bootstrap(lambda weights: (weights @ sums) / (weights @ sizes), len(sums))


def rate_interval(rate: float, count: int) -> tuple[float, float, float]:
    """Return a share of `count` independent units with Wilson's 95% interval."""
    pull = 1.96**2 / count
    centre = (rate + pull / 2) / (1 + pull)
    half = (pull * rate * (1 - rate) + pull**2 / 4) ** 0.5 / (1 + pull)
    return rate, max(0.0, min(rate, centre - half)), min(1.0, max(rate, centre + half))


class Ranking:
    """How scores order anomalous inputs against normal ones. Ties count as in scikit-learn.

    Each statistic takes weights (resamples, inputs) and returns one value for each resample.
    """

    def __init__(self, scores: np.ndarray, anomalous: np.ndarray) -> None:
        self._order = np.argsort(-scores, kind="stable")
        self._anomalous = anomalous[self._order]
        ranked = scores[self._order]
        self._last_of_tie = np.flatnonzero(np.append(ranked[1:] != ranked[:-1], True))

    def roc(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the false-alarm and the detection rate at every threshold, from (0, 0)."""
        hits, alarms = self._counts(np.ones((1, len(self._order))))
        return alarms[0] / alarms[0, -1], hits[0] / hits[0, -1]

    def auroc(self, weights: np.ndarray) -> np.ndarray:
        hits, alarms = self._counts(weights)
        return _ratio(np.trapezoid(hits, alarms, axis=1), hits[:, -1] * alarms[:, -1])

    def auprc(self, weights: np.ndarray) -> np.ndarray:
        """Return the average precision."""
        hits, alarms = self._counts(weights)
        precision = np.nan_to_num(_ratio(hits, hits + alarms))[:, 1:]
        return _ratio((np.diff(hits, axis=1) * precision).sum(axis=1), hits[:, -1])

    def _counts(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        ranked = weights[:, self._order]
        flagged, hits = (
            np.pad(w.cumsum(axis=1)[:, self._last_of_tie], ((0, 0), (1, 0)))
            for w in (ranked, ranked * self._anomalous)
        )
        return hits, flagged - hits


def threshold_at(normal_scores: np.ndarray, false_alarm: float) -> float | None:
    """Return the lowest threshold that new normal inputs exceed at most at the given rate.

    A new score is equally likely to take any of the n + 1 places among n others, so fewer than
    1 / rate − 1 scores give no such threshold.
    """
    allowed = int((len(normal_scores) + 1) * false_alarm + 1e-9)
    return float(np.sort(normal_scores)[-allowed]) if allowed else None


def _ratio(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    # A resample may miss one of the two kinds, and then has no value.
    return above / np.where(below == 0, np.nan, below)
