import numpy as np
import pytest

from vaeaudit.gate.paired import Pairs, worsening
from vaeaudit.gate.policy import FigureKey, Tolerance

OMEGA = FigureKey("supervised", "omega")
TEN_PERCENT = Tolerance(by="10%")


def test_the_interval_of_omega_is_that_of_log_ratios_with_a_reference_as_one_unit():
    generator = np.random.default_rng(0)
    logs = generator.normal(0.2, 0.3, 200)
    references = np.repeat(np.arange(200), 10)
    baseline = generator.lognormal(20, 3, 2000)

    pairs = Pairs(baseline * np.exp(logs[references]), baseline, references)
    change = worsening(pairs, OMEGA, TEN_PERCENT)

    reach = 1.96 * logs.std() / np.sqrt(200)
    assert change.value == pytest.approx(np.expm1(logs.mean()))
    assert np.log1p([change.low, change.high]) == pytest.approx(
        [logs.mean() - reach, logs.mean() + reach], abs=0.1 * reach
    )


def test_a_change_just_at_the_tolerance_seldom_passes_or_fails():
    generator = np.random.default_rng(1)
    outcomes = [
        worsening(
            Pairs(generator.lognormal(np.log(1.1), 0.2, 50), np.ones(50), np.arange(50)),
            OMEGA,
            TEN_PERCENT,
        ).outcome
        for _ in range(200)
    ]

    assert outcomes.count("passed") <= 12
    assert outcomes.count("failed") <= 12


@pytest.mark.parametrize(
    ("statistic", "plain"), [("mean", np.mean), ("median", np.median), ("worst", np.min)]
)
def test_the_change_is_that_of_the_plain_statistic(statistic, plain):
    now, before = np.random.default_rng(2).uniform(size=(2, 12))
    key = FigureKey("output", "msssim_recon", statistic)

    change = worsening(Pairs(now, before, np.arange(12) // 3), key, TEN_PERCENT)

    assert change.value == pytest.approx(1 - plain(now) / plain(before))


@pytest.mark.parametrize("name", ["omega", "rmse_recon"])
def test_zero_against_zero_is_no_change_and_more_is_worse(name):
    zeros, key = np.zeros(5), FigureKey("output", name)

    assert worsening(Pairs(zeros, zeros, np.arange(5)), key, TEN_PERCENT).outcome == "passed"
    assert worsening(Pairs(zeros + 1, zeros, np.arange(5)), key, TEN_PERCENT).outcome == ("failed")


@pytest.mark.parametrize("name", ["omega", "rmse_recon"])
@pytest.mark.parametrize("statistic", ["mean", "median"])
def test_the_interval_holds_a_change_that_varies_by_reference_and_by_target(name, statistic):
    generator, held = np.random.default_rng(3), []
    references, targets = np.divmod(np.arange(300), 10)

    def crossed(spread):
        effects = generator.normal(0, spread, (3, 300))
        return np.exp(effects[0, references] + effects[1, targets] + effects[2])

    for _ in range(600):
        shared = crossed(0.2)
        pairs = Pairs(1.2 * shared * crossed(0.1), shared * crossed(0.1), references, targets)
        change = worsening(pairs, FigureKey("supervised", name, statistic), TEN_PERCENT)
        held.append(change.low <= 0.2 <= change.high)

    assert 0.93 <= np.mean(held) <= 0.985


def test_one_target_that_makes_the_worst_case_worse_proves_nothing():
    references, targets = np.divmod(np.arange(60), 3)
    pairs = Pairs(np.where(targets == 0, 2.0, 1.0), np.ones(60), references, targets)

    change = worsening(pairs, FigureKey("supervised", "omega", "worst"), TEN_PERCENT)

    assert change.value == pytest.approx(1, rel=1e-5) and change.outcome == "inconclusive"
