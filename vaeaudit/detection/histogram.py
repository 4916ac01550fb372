"""The distributions of anomaly scores, in bins that never straddle the threshold."""

import math

import numpy as np

from vaeaudit.result.scoring import Histogram

_BINS = 40


def histogram(sets: dict[str, np.ndarray], threshold: float) -> Histogram:
    finite = {name: scores[np.isfinite(scores)] for name, scores in sets.items() if len(scores)}
    # A few huge scores would squeeze all the others into one bin.
    low, high = np.quantile(np.concatenate([*finite.values(), [threshold]]), [0, 0.98])
    width = max((max(high, threshold) - low) / _BINS, 1e-6 * abs(threshold)) or 1.0
    # Each side keeps a bin, so that the scores beyond the ends stay on their own side.
    below, above = (
        max(1, math.ceil(reach / width)) for reach in (threshold - low, high - threshold)
    )
    edges = threshold + width * np.arange(-below, above + 1)
    # A bin holds its upper edge: a score that equals the threshold raises no alarm.
    counts = {
        name: np.bincount(np.searchsorted(edges[1:-1], scores), minlength=below + above).tolist()
        for name, scores in finite.items()
    }
    return Histogram(edges=edges.tolist(), counts=counts)
