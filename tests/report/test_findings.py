import numpy as np
import pytest

import vaeaudit
from tests.gate.made import failed_check, make_result, with_record
from tests.models import LinearVAE
from tests.report.reading import both_reports, with_samples
from vaeaudit.report.sections.causes import check_lines
from vaeaudit.report.sections.findings import conclusion
from vaeaudit.report.sections.radius import against_radius
from vaeaudit.result.breaking import broken, smallest_radii
from vaeaudit.result.record import CheckResult


def headline(result):
    return conclusion(result)[0].title


def breaking_from(first_radius, **settings):
    """Reference i is broken from the radius first_radius[i] on."""
    result = make_result(references=len(first_radius), radius="1,2,4", **settings)
    samples = result.samples
    hit = samples["radius"] >= np.array(first_radius)[samples["reference"]]
    return with_samples(result, msssim_recon=np.where(hit, 0.79, 0.8))


def test_the_smallest_breaking_radius_is_found_for_each_reference():
    result = breaking_from([4, 1, 9, 2], attack="supervised")
    found = smallest_radii(result, result.record.summaries)
    np.testing.assert_array_equal(found.sort_index(), [4, 1, np.nan, 2])


def test_one_target_is_enough_to_break_a_reference():
    result = make_result(attack="supervised", references=3)
    result = with_samples(result, msssim_recon=[0.9, 0.9, 0.9, 0.1, 0.1, 0.1])
    assert broken(result, result.record.summaries[0]).tolist() == [False, True, True]


def test_stealth_must_escape_the_alarm_to_break_a_reference():
    result = make_result(attack="stealth", references=3)
    result = with_samples(result, msssim_recon=[0.1, 0.1, 0.9], detected=[0, 1, 0])
    assert broken(result, result.record.summaries[0]).tolist() == [True, False, False]


def test_conceal_gets_no_credit_for_anomalies_that_were_never_detected():
    result = make_result(attack="conceal", references=3)
    result = with_samples(result, detected_before=[1, 1, 0], detected=[0, 1, 0])
    assert (
        headline(result)
        == "Fooled in many cases: 1 of 2 detected anomalies hidden within L2 radius 1"
    )


def test_the_headline_names_the_smallest_radius_that_breaks_half():
    assert headline(breaking_from([1, 2, 2, 4])) == (
        "Fooled in most cases: 3 of 4 references broken within L2 radius 2"
    )


def test_a_failed_attack_is_no_proof_of_robustness():
    banner = conclusion(breaking_from([9, 9]))[0]
    assert banner.title == "No reference was broken within L2 radius 4"
    assert "These attacks did not find more" in banner.lines[-1]
    assert banner.tone != "good"


def test_a_reference_that_only_noise_broke_is_not_called_unbroken():
    result = make_result(attack="supervised,noise", references=2)
    result = with_samples(result, msssim_recon=[0.9] * 5 + [0.1])
    assert headline(result) == (
        "Fooled in many cases: 1 of 2 references broken within L2 radius 1, by noise alone"
    )


def test_damage_that_shows_only_with_all_groups_counts():
    result = make_result(attack="unsupervised", references=2)
    result = with_samples(result, msssim_recon=0.9, msssim_recon_full=[0.9, 0.1])
    assert headline(result).startswith("Fooled in many cases: 1 of 2")


@pytest.mark.parametrize("detected", [0.0, np.nan])
def test_a_detector_that_catches_nothing_has_not_withstood_conceal(detected):
    result = with_samples(
        make_result(attack="conceal"), detected=detected, detected_before=detected
    )
    assert headline(result) == "No anomaly raised the alarm, so there was none to hide"


def test_noise_alone_gives_no_conclusion():
    assert headline(make_result(attack="noise")) == "No attack was run"


@pytest.mark.parametrize("attack", [None, "unsupervised"])
def test_a_failed_check_comes_first_and_nothing_reassures(table_result, attack):
    unbroken = with_samples(table_result, rmse_recon=0.0, detected=1.0)
    check = failed_check(attack, radius=4, detail="Still gaining.")
    for text in both_reports(with_record(unbroken, checks=[check])):
        assert text.index("Inconclusive") < text.index("Still gaining.") < text.index("Ω")
        assert "radius 4 †" in text
        assert ("radius 0.1 †" in text) == (attack is None)
        assert "lower bound" in text
        assert "No reference was broken" not in text
        assert "did not find more" not in text


def test_many_failures_of_one_check_do_not_bury_another():
    checks = [failed_check("output", radius) for radius in range(1, 6)]
    checks.append(CheckResult(name="finite", status="failed", detail="NaN."))
    lines = check_lines(make_result(checks=checks).record, "failed")
    assert lines == [
        "convergence (output; 4 more cases): Still gaining. Raise --steps.",
        "finite: NaN.",
    ]


def test_damage_is_still_reported_when_a_check_failed():
    result = with_record(breaking_from([1, 1]), checks=[failed_check()])
    assert headline(result).startswith("Inconclusive, and already fooled: 2 of 2")


def test_prior_samples_and_conversions_are_stated_at_the_top(table_result):
    data = table_result.record.data.model_copy(update={"generated": True, "notes": ["Resized."]})
    for text in both_reports(with_record(table_result, data=data)):
        assert "samples from the model's prior" in text[:200]
        assert "Resized." in text


def test_noise_beside_stealth_must_escape_the_alarm_too():
    model = LinearVAE()
    settings = {"references": 6, "targets": 1, "score": "elbo", "threshold": 15, "radius": 10}
    result = vaeaudit.audit(model, model.data(60), attack="stealth", **settings)
    stealth, noise = result.record.summaries
    assert noise.figures["detected"].mean == 1 and broken(result, noise).any()
    assert not broken(result, noise, stealth).any()


def test_the_table_of_radii_counts_noise_under_stealths_rule_too():
    model = LinearVAE()
    settings = {"references": 4, "targets": 1, "radius": (20, 30), "calibration": 40}
    result = vaeaudit.audit(model, model.data(60), attack="stealth", **settings)
    counts = {
        row.cells[0]: row.cells[-1] for row in against_radius(result, brief=True).blocks[0].rows
    }
    assert counts["noise"] == "4 of 4" and counts["noise, without an alarm"] == "0 of 4"
