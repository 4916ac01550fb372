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
