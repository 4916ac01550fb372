import re

import numpy as np
import pytest
import yaml

from tests.gate.made import failed_check, make_result, scaled, with_record
from vaeaudit.errors import InputError
from vaeaudit.gate.default import default_rules
from vaeaudit.gate.judge import judge
from vaeaudit.gate.policy import parse_policy
from vaeaudit.gate.starter import starting_policy
from vaeaudit.result.record import METRICS_VERSION

CAP = "require: {supervised.omega: {max: 1000}}"
OMEGA = "regress: {unsupervised.omega: 10%}"


def verdict(result, policy=None, baseline=None):
    return judge(result, policy and parse_policy(yaml.safe_load(policy)), baseline)


# Ω is 10, 20 … 200, and msssim_recon runs from 0.5 up.
@pytest.mark.parametrize(
    ("rule", "outcome"),
    [
        ("supervised.omega: {max: 105}", "passed"),
        ("supervised.omega: {max: 104.999}", "failed"),
        ("supervised.omega.worst: {max: 199}", "failed"),
        ("supervised.omega.median: {min: 100, max: 110}", "passed"),
        ("output.msssim_recon: {min: 0.6}", "passed"),
        ("output.msssim_recon.worst: {min: 0.6}", "failed"),
        ("clean.msssim: {min: 0.91}", "failed"),
        ("clean.active_units: {min: 4}", "passed"),
        ("supervised.detected: {min: 60%}", "failed"),
        ("supervised.auroc: {min: 0.85}", "passed"),
        ("stealth.omega: {max: 1e9}", "inconclusive"),
        ("output.rmse_recon: {max: 1e9}", "inconclusive"),
        ("supervised.omega: {max: 1e9, radius: 2}", "inconclusive"),
        ("supervised.omega: {max: 1e9, k_a: 2}", "inconclusive"),
        ("supervised.omega: {max: 1e9, norm: linf}", "inconclusive"),
    ],
)
def test_a_limit_passes_only_on_a_figure_that_was_measured_and_keeps_it(rule, outcome):
    assert verdict(make_result(), f"require: {{{rule}}}").outcome == outcome


def test_a_rule_holds_at_every_setting_unless_it_is_narrowed():
    result = make_result(radius="1,3", k_a="1,2")

    wide = verdict(result, "require: {supervised.omega: {max: 200}}")
    narrow = verdict(result, "require: {supervised.omega: {max: 200, radius: 1, k_a: 2}}")

    assert [row.outcome for row in wide.rows] == ["passed", "passed", "failed", "failed"]
    assert [(row.setting, row.outcome) for row in narrow.rows] == [("L2 1, k_A 2", "passed")]


@pytest.mark.parametrize(
    ("doubted", "policy", "outcome"),
    [
        (None, CAP, "inconclusive"),
        (None, "require: {clean.msssim: {min: 0}}", "inconclusive"),
        ("supervised", CAP, "inconclusive"),
        ("supervised", "require: {supervised.omega: {max: 1}}", "failed"),
        ("supervised", "require: {supervised.omega: {min: 1000}}", "inconclusive"),
        ("unsupervised", CAP, "inconclusive"),
    ],
)
def test_a_lower_bound_can_fail_its_rule_but_never_pass_it(doubted, policy, outcome):
    assert verdict(make_result(checks=[failed_check(doubted)]), policy).outcome == outcome


def test_a_value_that_is_not_finite_never_passes_even_if_no_check_saw_it():
    result = make_result(scaled("unsupervised", "omega", np.r_[np.ones(19), np.nan]))

    assert verdict(result, "require: {unsupervised.omega: {max: 1e9}}").outcome == "inconclusive"
    assert verdict(result, OMEGA, make_result()).outcome == "inconclusive"
    assert verdict(make_result(), OMEGA, result).outcome == "inconclusive"


@pytest.mark.parametrize(
    ("change", "rule", "outcome"),
    [
        (scaled("output", "omega", 1.09), "output.omega: 10%", "passed"),
        (scaled("output", "omega", 1.11), "output.omega: 10%", "failed"),
        (scaled("output", "omega", 0.1), "output.omega: 0%", "passed"),
        (scaled("output", "omega", 1.11), "output.omega.worst: 10%", "failed"),
        (scaled("output", "msssim_recon", 0.96), "output.msssim_recon: 5%", "passed"),
        (scaled("output", "msssim_recon", 0.94), "output.msssim_recon: 5%", "failed"),
        (scaled("output", "msssim_recon", 0.94), "output.msssim_recon.median: 5%", "failed"),
        (scaled("output", "msssim_recon", 1.1), "output.msssim_recon: 5%", "passed"),
        (
            scaled("output", "msssim_recon", 0.94),
            "output.msssim_recon: {by: 5%, absolute: 0.1}",
            "passed",
        ),
        (scaled("output", "detected", 0), "output.detected: {absolute: 0.1}", "failed"),
    ],
)
def test_pairing_resolves_a_change_far_smaller_than_the_spread(change, rule, outcome):
    assert verdict(make_result(change), f"regress: {{{rule}}}", make_result()).outcome == outcome


def test_pairs_are_matched_by_input_and_not_by_row_order():
    result = make_result()
    result.samples[:] = result.samples.iloc[::-1].reset_index(drop=True)

    assert verdict(result, "regress: {supervised.omega: 0%}", make_result()).outcome == "passed"


def test_an_interval_across_the_tolerance_names_a_number_of_references_that_tells():
    def noisy(references):
        logs = np.linspace(-1, 1, references)
        factors = 1.5 ** (logs / logs.std())
        candidate = make_result(scaled("unsupervised", "omega", factors), references=references)
        return verdict(candidate, OMEGA, make_result(references=references))

    few = noisy(20)
    needed = int(re.search(r"About (\d+) references", few.rows[0].reason)[1])

    assert few.outcome == "inconclusive"
    assert needed == pytest.approx(((1.96 + 1.28) * np.log(1.5) / np.log(1.1)) ** 2, rel=0.25)
    assert noisy(needed).outcome == "passed"


def test_one_reference_decides_nothing():
    assert verdict(make_result(references=1), OMEGA, make_result(references=1)).outcome == (
        "inconclusive"
    )


def test_a_doubted_candidate_can_only_fail_and_a_doubted_baseline_decides_nothing():
    doubt, worse = [failed_check("unsupervised")], scaled("unsupervised", "omega", 2)

    assert verdict(make_result(checks=doubt), OMEGA, make_result()).outcome == "inconclusive"
    assert verdict(make_result(worse, checks=doubt), OMEGA, make_result()).outcome == "failed"
    assert verdict(make_result(worse), OMEGA, make_result(checks=doubt)).outcome == "inconclusive"
    assert verdict(make_result(), OMEGA, make_result(checks=doubt)).outcome == "inconclusive"


@pytest.mark.parametrize(
    ("candidate", "failing"),
    [
        ({}, []),
        ({"change": scaled("supervised", "omega", 2.1)}, ["supervised.omega"]),
        ({"change": scaled("unsupervised", "omega", 1.5)}, []),
        ({"change": scaled("unsupervised", "omega", 2.1)}, ["unsupervised.omega"]),
        ({"change": scaled("output", "msssim_recon", 0.9)}, ["output.msssim_recon"]),
        ({"change": scaled("supervised", "omega", 0.1), "clean": 0.95}, ["clean.msssim"]),
    ],
)
def test_the_default_covers_codes_outputs_and_clean_quality(candidate, failing):
    rows = verdict(make_result(**candidate), baseline=make_result()).rows

    assert [row.rule for row in rows if row.outcome != "passed"] == failing


def test_no_default_rule_is_dropped_because_the_baseline_doubts_it():
    doubt = [failed_check("unsupervised")]
    baseline, damaged = make_result(checks=doubt), scaled("output", "msssim_recon", 0.8)

    assert verdict(make_result(), baseline=baseline).outcome == "inconclusive"
    assert verdict(make_result(damaged, checks=doubt), baseline=baseline).outcome == "failed"
    assert verdict(make_result(checks=doubt), baseline=make_result()).outcome == "inconclusive"


@pytest.mark.parametrize(
    "options",
    [
        {"attack": "noise"},
        {"attack": "unsupervised,output", "checks": [failed_check("unsupervised")]},
        {"checks": [failed_check(attack) for attack in ("supervised", "unsupervised")]},
    ],
)
def test_the_default_never_passes_without_a_sound_attack_on_the_code(options):
    assert verdict(make_result(**options), baseline=make_result(**options)).outcome != "passed"


def test_a_baseline_is_never_ignored_unless_the_policy_says_so():
    worse = make_result(scaled("output", "msssim_recon", 0.5))

    assert verdict(worse, CAP, make_result()).outcome == "failed"
    assert verdict(worse, f"{CAP}\nregress: {{}}", make_result()).outcome == "passed"
    assert verdict(make_result(), OMEGA).outcome == "inconclusive"


@pytest.mark.parametrize(
    ("candidate", "message"),
    [
        ({"data": {"sha256": "other"}}, "inputs"),
        ({"references": 10}, "reference ×10"),
        ({"radius": 0.5}, "radius 0.5 against 1.0"),
        ({"norm": "linf"}, "norm"),
        ({"k_a": 2}, "k_A"),
        ({"frozen": "age"}, "frozen features age against none"),
        ({"steps": 99}, "--steps 99 against 100"),
        ({"starts": 2}, "--starts"),
        ({"refine": False}, "--no-refine"),
        ({"attack": "supervised,unsupervised"}, "no output attack"),
    ],
)
def test_a_candidate_that_had_another_test_is_refused(candidate, message):
    with pytest.raises(InputError, match=message):
        verdict(make_result(**candidate), CAP, make_result())


@pytest.mark.parametrize("attack", ["unsupervised", "output", "noise"])
def test_a_failed_check_that_no_rule_meets_is_named_and_keeps_the_gate_from_passing(attack):
    found = verdict(make_result(checks=[failed_check(attack)]), CAP)

    assert found.outcome == "inconclusive"
    assert [title for title, _ in found.reasons] == [f"{attack}: convergence (L2 1)"]


def test_generated_inputs_meet_no_policy_and_no_other_models_inputs():
    generated = make_result(data={"sha256": "other", "generated": True})

    with pytest.raises(InputError, match="--data"):
        verdict(generated, CAP)
    with pytest.raises(InputError, match="--data"):
        starting_policy(generated.record, "10%")
    with pytest.raises(InputError, match="generates its own"):
        verdict(generated, baseline=make_result())


def test_another_search_is_refused_with_the_way_to_a_new_baseline():
    old = make_result(name="v1.pt")
    model = old.record.model.model_copy(update={"weights_sha256": "v1"})

    with pytest.raises(InputError, match=r"search: version 3 against 2.*run --model v1\.pt"):
        verdict(make_result(), baseline=with_record(old, search_version=2, model=model))


def test_another_threshold_of_the_users_is_refused_by_rules_about_detection():
    low, high = (make_result(score="elbo", threshold=level) for level in (1, 100))
    rule = "regress: {supervised.detected: 5%}"

    assert verdict(low, rule, low).outcome != "failed"
    with pytest.raises(InputError, match=r"--threshold 1\.0 against 100"):
        verdict(low, rule, high)


def test_without_the_output_attack_the_default_still_watches_the_lower_groups():
    rules = default_rules(make_result(attack="supervised").record, groups=3)

    assert "supervised.msssim_recon_full" in [str(key) for key, _ in rules]


def test_other_metric_definitions_are_refused():
    with pytest.raises(InputError, match="metric definitions"):
        verdict(
            with_record(make_result(), metrics_version=METRICS_VERSION + 1), baseline=make_result()
        )


def test_another_detector_is_refused_only_by_rules_about_detection():
    candidate = make_result(score="reconstruction", steps=200, search_seed=3)

    assert verdict(candidate, OMEGA, make_result()).outcome == "passed"
    with pytest.raises(InputError, match="anomaly score"):
        verdict(candidate, "regress: {supervised.detected: 5%}", make_result())


@pytest.mark.parametrize(
    ("rule", "unproved"),
    [
        ("require: {supervised.detected: {min: 0}}", "inconclusive"),
        ("require: {supervised.auroc: {min: 0}}", "inconclusive"),
        ("require: {stealth.omega: {max: 1e9}}", "inconclusive"),
        ("regress: {conceal.detected: 5%}", "inconclusive"),
        ("require: {supervised.omega: {max: 1e9}}", "passed"),
    ],
)
def test_no_rule_about_the_detector_passes_on_an_unproved_likelihood(rule, unproved):
    proved = make_result(attack="supervised,stealth,conceal")
    detector = proved.record.detector.model_copy(update={"likelihood": "unproved gaussian"})
    guessed = with_record(proved, detector=detector)

    found = verdict(guessed, rule, guessed if "regress" in rule else None)

    assert verdict(proved, rule, proved if "regress" in rule else None).outcome == "passed"
    assert found.outcome == unproved
    assert all("--likelihood" in reason for _, reason in found.reasons)
