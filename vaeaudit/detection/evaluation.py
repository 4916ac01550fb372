"""How good a detector is on labelled inputs."""

import numpy as np

from vaeaudit.detection.curves import thinned_roc
from vaeaudit.result.record import Estimate
from vaeaudit.result.scoring import Evaluation
from vaeaudit.stats.intervals import Design, wilson
from vaeaudit.stats.ranking import Ranking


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


def _estimate(mean: float, low: float | None, high: float | None) -> Estimate:
    return Estimate(mean=mean, low=low, high=high)
