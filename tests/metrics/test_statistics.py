import numpy as np
import pytest
from scipy.stats import binomtest
from sklearn.metrics import average_precision_score, roc_auc_score

from vaeaudit.metrics.statistics import Ranking, mean_interval, rate_interval, threshold_at


@pytest.mark.parametrize("seed", range(6))
def test_auroc_and_auprc_agree_with_scikit_learn_with_ties_and_weights(seed):
    random = np.random.default_rng(seed)
    anomalous = random.random(60) < 0.3
    scores = np.round(random.normal(anomalous, 1) * (seed + 1) / 2)
    weights = np.stack([np.ones(60), random.integers(0, 3, 60)])
    ranking = Ranking(scores, anomalous)
    for ours, theirs in ((ranking.auroc, roc_auc_score), (ranking.auprc, average_precision_score)):
        expected = [theirs(anomalous, scores, sample_weight=w) for w in weights]
        np.testing.assert_allclose(ours(weights), expected)


@pytest.mark.parametrize("count", [19, 45, 200])
def test_new_scores_pass_the_threshold_at_the_rate_that_order_statistics_give(count):
    # For uniform scores, the chance of passing a threshold is 1 minus the threshold.
    sets = np.random.default_rng(0).random((4000, count))
    rate = np.mean([1 - threshold_at(scores, 0.05) for scores in sets])
    assert rate == pytest.approx(int(0.05 * (count + 1)) / (count + 1), abs=0.002)


def test_too_few_scores_give_no_threshold():
    assert threshold_at(np.arange(18.0), 0.05) is None


def test_the_interval_resamples_references_and_not_rows():
    means = np.random.default_rng(0).normal(size=200)
    _, low, high = mean_interval(means.repeat(10), np.arange(200).repeat(10))
    assert high - low == pytest.approx(2 * 1.96 * means.std() / 200**0.5, rel=0.1)


@pytest.mark.parametrize("hits", [0, 3, 20])
def test_rates_have_wilsons_interval(hits):
    expected = binomtest(hits, 20).proportion_ci(method="wilson")
    assert rate_interval(hits / 20, 20)[1:] == pytest.approx(tuple(expected), abs=1e-4)
