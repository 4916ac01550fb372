import numpy as np
import pytest
from sklearn.metrics import average_precision_score, roc_auc_score

from vaeaudit.stats.intervals import Design
from vaeaudit.stats.ranking import Ranking, threshold_at, threshold_range


@pytest.mark.parametrize("seed", range(6))
def test_auroc_and_auprc_agree_with_scikit_learn_with_ties(seed):
    random = np.random.default_rng(seed)
    anomalous = random.random(60) < 0.3
    scores = np.round(random.normal(anomalous, 1) * (seed + 1) / 2)
    ranking = Ranking(scores, anomalous)
    auroc = ranking.auroc(Design.of(np.arange(60)))
    assert auroc.value == pytest.approx(roc_auc_score(anomalous, scores))
    assert ranking.auprc().value == pytest.approx(average_precision_score(anomalous, scores))


def test_large_samples_have_the_intervals_of_a_jackknife():
    random, count = np.random.default_rng(0), 300
    anomalous = np.arange(count) < 150
    scores = random.normal(anomalous, 1)
    ranking = Ranking(scores, anomalous)
    ours = ranking.auroc(Design.of(np.arange(count))), ranking.auprc()
    for (_, low, high), theirs in zip(ours, (roc_auc_score, average_precision_score), strict=True):
        without = [theirs(np.delete(anomalous, i), np.delete(scores, i)) for i in range(count)]
        assert high - low == pytest.approx(2 * 1.96 * np.std(without) * count**0.5, rel=0.12)


def test_a_perfect_order_is_less_certain_with_fewer_inputs():
    def lows(count):
        ranking = Ranking(np.arange(2.0 * count), np.arange(2 * count) >= count)
        return np.array([ranking.auroc(Design.of(np.arange(2 * count))).low, ranking.auprc().low])

    assert (lows(5) < 0.7).all() and (lows(100) > 0.95).all() and (lows(100) < 1).all()


@pytest.mark.parametrize("count", [19, 45, 200])
def test_new_scores_pass_the_threshold_at_the_rate_that_order_statistics_give(count):
    # For uniform scores, the chance of passing a threshold is 1 minus the threshold.
    sets = np.random.default_rng(0).random((4000, count))
    rate = np.mean([1 - threshold_at(scores, 0.05) for scores in sets])
    assert rate == pytest.approx(int(0.05 * (count + 1)) / (count + 1), abs=0.002)


def test_too_few_scores_give_no_threshold():
    assert threshold_at(np.arange(18.0), 0.05) is None


def test_the_thresholds_interval_holds_its_quantile():
    sets = np.random.default_rng(0).random((2000, 199))
    held = [low <= 0.95 <= high for low, high in (threshold_range(s, 0.05) for s in sets)]
    assert 0.93 <= np.mean(held) <= 0.98
