import numpy as np
import pytest

import vaeaudit
from tests.gate.made import with_record
from tests.models import LinearVAE
from tests.report.reading import both_reports
from vaeaudit.auditing.summary import summarise
from vaeaudit.report.markdown import result_markdown
from vaeaudit.report.sections import smallest
from vaeaudit.report.sections.findings import conclusion
from vaeaudit.result import Result

CAP = 16


def audit(**settings):
    model = LinearVAE()
    return vaeaudit.audit(model, model.data(200), **{"references": 8, "cap": CAP} | settings)


@pytest.fixture(scope="module")
def found():
    return audit(attack="breaking", anomaly=False)


def needing(result, changes):
    """Return `result` as if its references had needed these changes to break."""
    samples, changes = result.samples.copy(), np.array(changes, dtype=float)
    rows, hit = samples["attack"] == "breaking", changes < CAP
    samples.loc[rows, "distance"] = changes.clip(max=CAP)
    samples.loc[rows, "broken"] = hit.astype(float)
    samples.loc[rows, "rmse_recon"] = np.where(hit, 0.6, 0.1)
    summaries = [
        summarise(s.case(), samples[rows], None) if s.attack == "breaking" else s
        for s in result.record.summaries
    ]
    record = result.record.model_copy(update={"summaries": summaries})
    return Result(record, samples, result.curves, result.tensors)


def every_report(result):
    return *both_reports(result), result_markdown(result)


def test_the_median_is_shown_with_its_interval_and_the_cap_is_no_budget(found):
    for text in every_report(needing(found, [1, 2, 3, 4, 5, 6, 7, 8])):
        assert "L2 4.50, 95% interval 1.00 to 8.00; mean 4.50" in text
        assert "of 8: 1 within 1.00, 2 within 2.00, 4 within 4.00" in text
        assert "Fooled" not in text and "n/a" not in text


@pytest.mark.parametrize(
    ("held", "expected"),
    [
        (1, "4.50, 95% interval 1.00 to above the cap (16); mean at least 5.50"),
        (4, "above 10.0, 95% interval 1.00 to above the cap (16); mean at least 9.25"),
        (5, "above the cap (16), 95% interval 1.00 to above the cap (16); mean at least 10.8"),
        (8, "above the cap (16); mean at least 16.0"),
    ],
)
def test_a_reference_that_holds_is_above_the_cap_and_never_dropped(found, held, expected):
    result = needing(found, [*range(1, 9 - held), *[99] * held])
    for text in every_report(result):
        assert f"L2 {expected}" in text
        assert f"{held} above the cap (16)" in text
    (line,) = smallest.curve(result, result.record.summaries[0]).lines
    assert (line.x[-1], line.y[-1]) == (CAP, 1 - held / 8)


def test_the_cap_stays_out_of_the_sweep_but_a_change_within_the_budget_counts():
    result = audit(attack="unsupervised,breaking", radius="0.01,0.02", anomaly=False)
    held, breached = (needing(result, [first, *[5] * 7]) for first in (5, 0.015))

    assert conclusion(held)[0].title == "No reference was broken within L2 radius 0.02"
    assert conclusion(breached)[0].title.endswith("1 of 8 references broken within L2 radius 0.02")
    assert (
        "Broken within radius 0.01 0.02 unsupervised 0 of 8 0 of 8 noise" in both_reports(held)[1]
    )


def test_an_input_that_did_not_transfer_has_not_held_up_to_the_cap(found):
    replayed = with_record(needing(found, [1, 2, *[99] * 6]), replay_of="other.pt")
    for text in every_report(replayed):
        assert "2 of 8 by the smallest changes for the other model" in text
        assert "the cap" not in text


def test_anomalies_that_never_raised_the_alarm_are_counted():
    model = LinearVAE()
    anomalies = model.data(8, seed=2)
    anomalies[:5] += 3
    result = audit(attack="hiding", anomalies=anomalies)
    missed = int((result.samples["detected_before"] == 0).sum())
    assert 0 < missed < 8
    for text in every_report(result):
        assert f"{missed} never raised the alarm, and count with a change of 0" in text
