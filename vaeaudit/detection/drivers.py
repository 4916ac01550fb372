"""Which columns of an input the model fails to reconstruct."""

import math

import numpy as np
import torch
from torch import Tensor

from vaeaudit.data.dataset import Dataset
from vaeaudit.data.source import chunks
from vaeaudit.detection.scores import AnomalyScore

_MOST = 3
#: A column is named if its error is at least this share of the largest.
_LEAST = 0.2


def drivers(scorer: AnomalyScore, dataset: Dataset, rows: np.ndarray) -> np.ndarray | None:
    """Return a text for each input, None outside `rows`; or None if inputs have no columns."""
    names, device = dataset.space.features, scorer.pipeline.device
    if not names or len(names) < 2:
        return None
    found = np.full(len(dataset), None)
    for run in chunks(len(rows), math.prod(scorer.pipeline.spec.input_shape)):
        inputs = dataset.take(rows[run])
        found[rows[run]] = _shares(scorer, inputs.values.to(device), inputs.y.to(device), names)
    return found


@torch.no_grad()
def _shares(scorer: AnomalyScore, x: Tensor, y: Tensor, names: list[str]) -> list[str]:
    """Write for each input its largest shares of the standardised squared error: `flow 71%`."""

    def errors(part: slice) -> Tensor:
        error = x[part] - scorer.pipeline.infer(x[part], y=y[part]).reconstruction()
        return (error / scorer.scale).reshape(len(error), len(names), -1).norm(dim=2)

    squared = scorer.batches.map(errors, len(x)).cpu().double().square()
    shares = (squared / squared.sum(dim=1, keepdim=True)).numpy()
    largest = np.argsort(-shares, axis=1, kind="stable")[:, :_MOST]
    return [
        ", ".join(f"{names[i]} {row[i]:.0%}" for i in order if row[i] >= _LEAST * row[order[0]])
        for row, order in zip(shares, largest, strict=True)
    ]
