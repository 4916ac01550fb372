"""What an audit makes of anomaly scores and labels, from the model to the summary."""

import numpy as np
import pytest
import torch
from scipy import stats

import vaeaudit
from tests.models import LinearVAE


def test_a_nan_score_is_neither_detected_nor_undetected():
    data = LinearVAE().data(60)

    class Patchy(LinearVAE):
        def score(self, x):
            return torch.where(x[:, 0] > data[:, 0].median(), torch.nan, 9 + 0 * x[:, 0])

    result = vaeaudit.audit(
        Patchy(), data, attack="supervised", references=12, targets=2, score="adapter", threshold=1
    )

    rows = result.samples
    for score, columns in (
        ("anomaly_score", ["detected", "undetected_omega"]),
        ("anomaly_score_before", ["detected_before"]),
    ):
        assert 0 < rows[score].isna().sum() < len(rows)
        assert all(rows[column].isna().equals(rows[score].isna()) for column in columns)
    assert {s.figures["detected"].mean for s in result.record.summaries} == {1}
    assert [c.status for c in result.record.checks if c.name == "finite"] == ["failed"]


def test_labels_that_explain_a_figure_narrow_its_interval():
    labels = np.arange(120) % 2
    data = 0.1 * LinearVAE().data(120) + 5 * torch.tensor(labels)[:, None]

    class Labelled(LinearVAE):
        def score(self, x):
            return x.mean(dim=1)

    result = vaeaudit.audit(
        Labelled(), (data, labels + 5), attack="output", references=20, radius=0.01, score="adapter"
    )

    summary = result.record.summaries[0]
    scores, figure = result.rows(summary)["anomaly_score"], summary.figures["anomaly_score"]
    assert figure.mean == pytest.approx(scores.mean())
    assert figure.high - figure.low < stats.sem(scores)
