"""How good a detector is on labelled inputs."""

import numpy as np

from vaeaudit.detection.curves import thinned_roc
from vaeaudit.result.record import Estimate
from vaeaudit.result.scoring import Evaluation, Histogram
from vaeaudit.stats.intervals import Design, wilson
from vaeaudit.stats.ranking import Ranking

_BINS = 40


def evaluate(
    scores: np.ndarray, anomalous: np.ndarray, threshold: float, normal_labels: list[str]
) -> Evaluation:
    ranking = Ranking(scores, anomalous)
    both = anomalous.any() and not anomalous.all()

    def rate(of: np.ndarray) -> Estimate | None:
        return _estimate(*wilson((of > threshold).mean(), len(of))) if len(of) else None

    return Evaluation(
        normal_labels=normal_labels,
        normal=int((~anomalous).sum()),
        anomalous=int(anomalous.sum()),
        auroc=_estimate(*ranking.auroc(Design.of(np.arange(len(scores))))) if both else None,
        auprc=_estimate(*ranking.auprc()) if both else None,
        detection_rate=rate(scores[anomalous]),
        false_alarm_rate=rate(scores[~anomalous]),
        roc=thinned_roc(ranking) if both else [],
    )


def histogram(sets: dict[str, np.ndarray], threshold: float) -> Histogram:
    finite = {name: scores[np.isfinite(scores)] for name, scores in sets.items() if len(scores)}
    # A few huge scores would squeeze all the others into one bin.
    ends = np.quantile(np.concatenate([*finite.values(), [threshold]]), [0, 0.98])
    edges = np.histogram_bin_edges([*ends, threshold], _BINS)
    counts = {
        name: np.histogram(scores.clip(edges[0], edges[-1]), edges)[0].tolist()
        for name, scores in finite.items()
    }
    return Histogram(edges=edges.tolist(), counts=counts)


def _estimate(mean: float, low: float | None, high: float | None) -> Estimate:
    return Estimate(mean=mean, low=low, high=high)
