"""Which columns of an input the model fails to reconstruct."""

import numpy as np
import torch
from torch import Tensor

from vaeaudit.detection.scores import AnomalyScore

_MOST = 3
#: A column is named if its error is at least this share of the largest.
_LEAST = 0.2


@torch.no_grad()
def drivers(scorer: AnomalyScore, x: Tensor, y: Tensor, names: list[str]) -> list[str]:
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
