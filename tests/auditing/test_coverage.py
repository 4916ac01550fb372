"""The 95% intervals of a summary hold a truth that is known in closed form."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm

from vaeaudit.auditing.summary import Sampling, derived, figures, spread_range, summarise
from vaeaudit.catalog.metric import Terms
from vaeaudit.catalog.registry import ATTACKS, METRICS
from vaeaudit.detection.curves import separation
from vaeaudit.detection.evaluation import evaluate
from vaeaudit.result.record import Case
from vaeaudit.stats.intervals import Design
from vaeaudit.stats.ranking import threshold_at, threshold_range

CASE = Case(attack="supervised", norm="l2", radius=1, k_a=1)
DESIGNS = [(50, 10), (15, 3), (6, 2)]


def assert_covers(trial, truth, least=0.93, most=0.985, trials=600):
    random = np.random.default_rng(0)
    estimates = [trial(random) for _ in range(trials)]
    assert least <= np.mean([e.low <= truth <= e.high for e in estimates]) <= most


def crossed(random, references, targets):
    """Return standard normal values, a third of whose variance each of three sources gives."""
    reference, target = np.divmod(np.arange(references * targets), targets)
    effects = random.normal(0, 3**-0.5, (3, len(reference)))
    return effects[0, reference] + effects[1, target] + effects[2], reference, target


def rows_of(reference, target=-1, **columns):
    return pd.DataFrame({"reference": reference, "target": target, "counted": True} | columns)


@pytest.mark.parametrize("size", DESIGNS)
@pytest.mark.parametrize(
    ("name", "shape", "truth"),
    [
        ("omega", lambda z: np.exp(0.8 * z), np.exp(0.32)),
        ("msssim_recon", lambda z: norm.cdf(2 + z), norm.cdf(2**0.5)),
        ("anomaly_rise", lambda z: z, 0),
    ],
)
def test_means_of_rows_that_share_references_and_targets(size, name, shape, truth):
    def trial(random):
        z, reference, target = crossed(random, *size)
        return figures(pd.DataFrame({name: shape(z)}), Design.of(reference, target), METRICS)[name]

    # Six references often miss the long tail altogether.
    assert_covers(trial, truth, least=0.93 if size[0] > 6 else 0.9)


def test_labels_that_take_turns_narrow_the_interval():
    labels = np.arange(50) % 10

    def trial(random):
        rows = rows_of(np.arange(50), omega=10 + labels + random.normal(size=50))
        return summarise(CASE, rows, None, Sampling(labels)).figures["omega"]

    assert_covers(trial, 14.5)


def test_the_detection_rate_allows_for_the_draw_that_set_the_threshold():
    def trial(random):
        calibration, (z, reference, target) = random.normal(size=99), crossed(random, 50, 10)
        rows = rows_of(reference, target, omega=1.0, anomaly_score=1.2 + z, anomaly_score_before=0)
        rows = rows.assign(
            **derived(rows, Terms(ATTACKS["supervised"], threshold_at(calibration, 0.05)))
        )
        sampling = Sampling(thresholds=threshold_range(calibration, 0.05))
        return summarise(CASE, rows, None, sampling).figures["detected"]

    assert_covers(trial, norm.sf(norm.isf(0.05) - 1.2), trials=400)


def test_the_mean_shift_allows_for_the_draw_that_set_its_unit():
    def trial(random):
        means = random.normal(size=(30, 4))
        shifts = random.normal(2, 0.1, 30) / means.var(axis=0, ddof=1).sum() ** 0.5
        sampling = Sampling(spread=spread_range(means, Design.of(np.arange(30))))
        rows = rows_of(np.arange(30), omega=1.0, mean_shift=shifts)
        return summarise(CASE, rows, None, sampling).figures["mean_shift"]

    assert_covers(trial, 1)


@pytest.mark.parametrize("size", DESIGNS[:2])
@pytest.mark.parametrize("rise", [1, 2.5])
def test_the_auroc_of_attacked_inputs_against_their_own_references(size, rise):
    def trial(random):
        clean, (z, reference, target) = random.normal(size=size[0]), crossed(random, *size)
        attacked = clean[reference] + rise + z, Design.of(reference, target)
        return separation((clean, Design.of(np.arange(size[0]))), attacked)[1]

    assert_covers(trial, norm.cdf(rise / 3**0.5), most=0.99)


def test_a_tiny_rise_in_every_score_is_not_told_from_chance():
    clean, design = np.random.default_rng(0).normal(size=15), Design.of(np.arange(15))
    _, auroc = separation((clean, design), (clean + 1e-9, design))
    assert auroc.low < 0.5 < auroc.mean


@pytest.mark.parametrize("name", ["auroc", "auprc"])
def test_the_areas_of_a_good_detector_on_few_anomalies(name):
    anomalous, places = np.arange(220) < 20, norm.ppf((np.arange(10_000) + 0.5) / 10_000)
    precision = norm.sf(places) / (norm.sf(places) + 10 * norm.sf(places + 2.5))

    def trial(random):
        return getattr(evaluate(random.normal(2.5 * anomalous), anomalous, 0, []), name)

    assert_covers(trial, {"auroc": norm.cdf(2.5 / 2**0.5), "auprc": precision.mean()}[name])


def test_detecting_every_row_does_not_prove_that_no_damage_goes_undetected():
    rows = rows_of(np.arange(10), omega=50.0, anomaly_score=9.0, anomaly_score_before=0.0)
    found = summarise(
        CASE, rows.assign(**derived(rows, Terms(ATTACKS["supervised"], 1))), None
    ).figures
    assert found["undetected_omega"].high == pytest.approx(50 * (1 - found["detected"].low))
    assert found["detected"].low == pytest.approx(0.722, abs=1e-3)
