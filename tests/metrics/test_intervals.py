import numpy as np
import pytest
from scipy import stats

from vaeaudit.stats.intervals import POSITIVE, SHARE, Design, mean_interval, rate_interval


def test_symmetric_independent_rows_have_students_interval():
    values = np.array([-3.0, -1, 0, 1, 3]) + 7
    expected = stats.ttest_1samp(values, 0).confidence_interval()
    assert mean_interval(values, Design.of(np.arange(5)))[1:] == pytest.approx(tuple(expected))


@pytest.mark.parametrize("varies", [0, 1])
def test_repeating_a_reference_or_a_target_adds_no_evidence(varies):
    effects, units = np.random.default_rng(0).normal(size=8), np.divmod(np.arange(64), 8)
    crossed = mean_interval(effects[units[varies]], Design.of(*units))
    assert crossed == pytest.approx(mean_interval(effects, Design.of(np.arange(8))))


@pytest.mark.parametrize("hits", [0, 3, 20])
def test_independent_rates_have_wilsons_interval(hits):
    expected = stats.binomtest(hits, 20).proportion_ci(method="wilson")
    found = rate_interval(1.0 * (np.arange(20) < hits), Design.of(np.arange(20)))
    assert found[1:] == pytest.approx(tuple(expected), abs=1e-4)


@pytest.mark.parametrize("seed", range(30))
def test_an_interval_holds_its_mean_and_keeps_its_bounds_whatever_rows_are_missing(seed):
    random = np.random.default_rng(seed)
    rows = random.permutation(24)[: random.integers(4, 24)]
    design = Design.of(*np.divmod(rows, 3), labels=rows // 3 % 2)
    for values, bounds in (
        (10 ** random.uniform(-5, 150, len(rows)), POSITIVE),
        (random.beta(5, 0.2, len(rows)), SHARE),
    ):
        mean, low, high = mean_interval(values, design, bounds)
        assert bounds[0] <= low <= mean <= high <= bounds[1] and np.isfinite(high)


def test_one_reference_gives_no_interval():
    assert mean_interval(np.arange(3.0), Design.of(np.zeros(3), np.arange(3))) == (1, None, None)
