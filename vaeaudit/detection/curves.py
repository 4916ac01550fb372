"""The anomaly curves of curves.csv."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from vaeaudit.detection.scores import AnomalyScore
from vaeaudit.result.record import Case, Estimate
from vaeaudit.runtime.work import ResumableWork
from vaeaudit.stats.intervals import Design, mean_interval
from vaeaudit.stats.ranking import Ranking

COLUMNS = ["curve", "attack", "norm", "radius", "k_a", "series", "x", "y", "low", "high"]
#: (curve, series, x, y, low, high)
Point = tuple[str, str, float, float, float | None, float | None]
#: Scores, and for each the clean inputs that it stems from.
Scored = tuple[np.ndarray, Design]
_ROC_POINTS = 101
_PATH_SAMPLES = 16
_DEPTH_SAMPLES = 4


def curve_table(points: dict[Case, list[Point]]) -> pd.DataFrame:
    rows = [
        (curve, case.attack, case.norm, case.radius, case.k_a, *rest)
        for case, of_case in points.items()
        for curve, *rest in of_case
    ]
    return pd.DataFrame(rows, columns=COLUMNS).astype(dict.fromkeys(COLUMNS[-4:], float))


def separation(normal: Scored, attacked: Scored) -> tuple[Ranking, Estimate] | None:
    """Rank attacked against normal inputs, and return the AUROC.

    A score that is not finite is no evidence either way, and is left out.
    """
    scores, design = np.concatenate([normal[0], attacked[0]]), normal[1] + attacked[1]
    anomalous, finite = np.arange(len(scores)) >= len(normal[0]), np.isfinite(scores)
    if len(set(anomalous[finite])) < 2:
        return None
    ranking = Ranking(scores[finite], anomalous[finite])
    mean, low, high = ranking.auroc(design[finite])
    return ranking, Estimate(mean=mean, low=low, high=high)


def thinned_roc(ranking: Ranking) -> list[tuple[float, float]]:
    """Return the ROC curve at about a hundred points along its length."""
    alarms, hits = ranking.roc()
    kept = np.unique(np.searchsorted(alarms + hits, np.linspace(0, 2, _ROC_POINTS)))
    return list(zip(alarms[kept].tolist(), hits[kept].tolist(), strict=True))


def roc_points(ranking: Ranking) -> Iterator[Point]:
    return (("roc", "adversarial", x, y, None, None) for x, y in thinned_roc(ranking))


def path_points(
    score: AnomalyScore,
    work: ResumableWork,
    key: str,
    x_r: Tensor,
    x_a: Tensor,
    y: Tensor,
    sources: Design,
    points: int,
) -> Iterator[Point]:
    """Yield the mean score along the straight lines from `x_r` to `x_a`."""
    shares = torch.linspace(0, 1, points).tolist()
    quick = score.at_most(_PATH_SAMPLES)
    scores = quick.stored(
        work, key, torch.cat([x_r.lerp(x_a, share) for share in shares]), torch.cat([y] * points)
    )
    for share, values in zip(shares, scores.view(points, -1).cpu().numpy(), strict=True):
        yield from _mean_point("path", "adversarial", share, (values, sources))


def depth_scores(
    score: AnomalyScore, work: ResumableWork, key: str, x: Tensor
) -> np.ndarray | None:
    """Return −L^{>k} of each input for every k, shape (inputs, groups), if there are groups."""
    if score.pipeline.groups == 1:
        return None
    samples, skips = max(1, min(_DEPTH_SAMPLES, score.samples // 2)), range(score.pipeline.groups)
    few = replace(score, samples=samples, bfloat16=False)
    piece = max(1, 64 * few.batches.size // (samples * len(skips)))
    stored = work.rows(key, len(x), lambda r: {"": few.negative_elbo(x[r], skips)}, piece=piece)
    return stored[""].cpu().numpy()


def depth_points(series: dict[str, Scored], normal: Scored) -> Iterator[Point]:
    """Yield the paper's Figure 6, and how well each k tells adversarial from normal inputs."""
    for k in range(normal[0].shape[1]):
        at_k = {name: (scores[:, k], sources) for name, (scores, sources) in series.items()}
        for name, scored in at_k.items():
            yield from _mean_point("depth", name, k, scored)
        if found := separation((normal[0][:, k], normal[1]), at_k["adversarial"]):
            yield "depth", "auroc", k, found[1].mean, found[1].low, found[1].high


def _mean_point(curve: str, series: str, x: float, scored: Scored) -> Iterator[Point]:
    if (finite := np.isfinite(scored[0])).any():
        yield curve, series, x, *mean_interval(scored[0][finite], scored[1][finite])
