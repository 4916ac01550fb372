"""Rules on what is broken, and on the smallest change that breaks it."""

from types import SimpleNamespace

import numpy as np
import pytest
import yaml

from tests.gate.made import make_result, with_record
from tests.gate.test_baselines import with_settings
from tests.gate.test_judge import verdict
from vaeaudit.catalog.attack import Attack, AttackInfo
from vaeaudit.catalog.registry import ATTACKS, METRICS
from vaeaudit.errors import InputError
from vaeaudit.gate.starter import starting_policy


class Minimising(Attack):
    minimises: bool = True

    @property
    def info(self):
        return self


SHRINK = Minimising(name="shrink", aim="", through="decoder", main_metrics=("distance",))


@pytest.fixture(autouse=True)
def declared(monkeypatch):
    broken = vars(METRICS["detected"]) | {"name": "broken", "worse": "high", "of": "attack"}
    broken |= {"any_per_reference": True, "tolerance": None}
    monkeypatch.setitem(METRICS, "broken", SimpleNamespace(**broken))
    monkeypatch.setitem(ATTACKS, "shrink", SHRINK)


def searched(factor=1.0, cap=10.0):
    """Reference i breaks at factor·(1 + i/19), so the median is 1.5·factor."""

    def change(samples):
        needed = factor * (1 + samples["reference"] / 19)
        samples["distance"], samples["broken"] = needed.clip(upper=cap), 1.0 * (needed <= cap)
        samples["attack"], samples["radius"] = "shrink", cap

    return with_record(make_result(change, attack="output"), attacks={"shrink": SHRINK})


@pytest.mark.parametrize(
    ("cap", "rule", "outcome"),
    [
        (10, "median: {min: 1.4}", "passed"),
        (10, "median: {min: 1.6}", "failed"),
        (1.7, "median: {min: 1.6}", "failed"),
        (1.7, "median: {max: 1.6}", "passed"),
        (1.7, "mean: {min: 1.6}", "inconclusive"),
        (1.2, "median: {min: 1.1}", "passed"),
        (1.2, "median: {min: 1.4}", "inconclusive"),
        (1.2, "median: {max: 1.4}", "inconclusive"),
        (1.2, "median: {max: 1.1}", "failed"),
        (1.2, "worst: {min: 1.1}", "failed"),
        (0.5, "worst: {min: 1.1}", "inconclusive"),
    ],
)
def test_a_figure_above_the_cap_decides_only_what_a_lower_bound_can(cap, rule, outcome):
    found = verdict(searched(cap=cap), f"require: {{shrink.distance.{rule}}}")

    assert found.outcome == outcome
    assert ("Raise --cap" in found.rows[0].reason) == (outcome == "inconclusive")


@pytest.mark.parametrize(
    ("candidate", "baseline", "outcome"),
    [
        ((0.9, 10), (1, 10), "passed"),
        ((0.7, 10), (1, 10), "failed"),
        ((5, 3), (1, 10), "passed"),
        ((1, 0.5), (1, 10), "inconclusive"),
        ((1, 10), (5, 3), "failed"),
        ((3, 3), (9, 3), "inconclusive"),
    ],
)
def test_the_default_holds_the_median_by_ratio(candidate, baseline, outcome):
    found = verdict(searched(*candidate), baseline=searched(*baseline))

    assert [row.rule for row in found.rows] == ["shrink.distance.median", "clean.msssim"]
    assert found.outcome == outcome


def test_the_starting_policy_sets_a_least_distance_under_any_cap():
    policy = starting_policy(searched().record, "10%")

    assert yaml.safe_load(policy)["require"]["shrink.distance.median"]["min"] < 1.35
    outcomes = [verdict(searched(f, cap=5), policy).outcome for f in (1, 0.8)]
    assert outcomes == ["passed", "failed"]


def test_the_default_does_not_skip_such_an_attack_that_it_lacks(monkeypatch):
    monkeypatch.setitem(ATTACKS, "shrink", SimpleNamespace(info=AttackInfo(name="x", aim="")))

    with pytest.raises(InputError, match="lacks the shrink attack"):
        verdict(searched(), baseline=searched())


def breaking(references, targets):
    def change(samples):
        hit = (samples["reference"] < references) & samples["target"].isin(targets)
        samples["broken"] = np.where(hit, 1.0, 0.0)

    return make_result(change, attack="supervised")


def test_broken_is_paired_by_reference():
    rule = "regress: {supervised.broken: {absolute: 0.1}}"

    # More rows of the same references, and as many rows of more references.
    assert verdict(breaking(10, [20, 21]), rule, breaking(10, [20])).outcome == "passed"
    assert verdict(breaking(20, [20]), rule, breaking(10, [20, 21])).outcome == "failed"


@pytest.mark.parametrize("rule", ["shrink.distance", "shrink.broken"])
def test_another_limit_of_broken_is_refused_only_by_rules_about_it(rule):
    one, other = (with_settings(searched(), broken_at=limit) for limit in (0.5, 0.8))

    assert verdict(one, "regress: {clean.msssim: 1%}", other).outcome == "passed"
    with pytest.raises(InputError, match=r"--broken-at 0\.5 against 0\.8"):
        verdict(one, f"regress: {{{rule}: 10%}}", other)
