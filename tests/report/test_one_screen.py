import shlex

import pytest

from tests.gate.made import failed_check, make_result, with_record
from tests.report.reading import both_reports, prose, terminal, with_samples
from vaeaudit.common.radius import radius_text
from vaeaudit.report.sections.causes import check_lines
from vaeaudit.report.sections.findings import conclusion
from vaeaudit.report.sections.next_step import next_step
from vaeaudit.result import load_result
from vaeaudit.result.record import CheckResult

DEMO = ("--model", "vaeaudit/demo/model.safetensors", "--data", "vaeaudit/demo/images.npz")


def breaking(count, **settings):
    result = make_result(attack="output", references=50, **settings)
    return with_samples(result, msssim_recon=[0.1] * count + [0.9] * (50 - count))


def failing(*names):
    return [CheckResult(name=name, status="failed", detail=f"Mend {name}.") for name in names]


def test_the_default_attacks_fit_one_screen_with_their_main_figures(cli, tmp_path, request):
    few = ("--references", 6, "--targets", 2, "--anomaly-samples", 2, "--calibration", 20)
    data = [request.config.rootpath / word if "/" in word else word for word in DEMO]
    run = cli("run", *data, *few, "--out", tmp_path / "out")
    lines = (run.stdout + run.stderr).splitlines()
    # The command is left for the terminal to wrap.
    assert sum(1 + (len(line) - 1) // 80 if line else 1 for line in lines) <= 45
    figures = load_result(tmp_path / "out").record.summaries[0].figures
    row = next(line for line in lines if line.startswith(" supervised")).split()
    names = ("omega", "msssim_input", "msssim_recon", "msssim_target")
    assert list(map(float, row[1:5])) == pytest.approx([figures[n].mean for n in names], rel=0.01)
    for part in ("Fooled", "Alarms supervised", "AUROC supervised", "vaeaudit harden --model"):
        assert part in prose(run.stdout)
    assert "ROC curve" not in run.stdout
    assert "ROC curve" in cli("report", tmp_path / "out", "--verbose").stdout


def test_a_replay_calls_for_an_audit():
    replayed = with_record(breaking(9, checks=failing("replay")), replay_of="old.pt")
    assert next_step(replayed).line == "vaeaudit run --model model.pt --data images"


def test_the_screen_keeps_the_attacks_on_the_alarm_and_every_radius(table_result):
    text = prose(terminal(table_result, verbose=False))
    for part in (
        "conceal, radius 4: detection of anomalies went from",
        "radius 0.1 unsupervised",
        "Detected Broken",
    ):
        assert part in text


@pytest.mark.parametrize(
    ("count", "grade", "tone"),
    [
        (1, "a few cases", "doubt"),
        (5, "many cases", "bad"),
        (26, "most cases", "bad"),
        (50, "every case", "bad"),
    ],
)
def test_the_verdict_is_graded(count, grade, tone):
    banner = conclusion(breaking(count))[0]
    assert banner.title.startswith(f"Fooled in {grade}: {count} of 50")
    assert banner.tone == tone


def test_one_broken_reference_does_not_hide_that_every_anomaly_was_hidden():
    result = make_result(attack="output,conceal", references=20)
    result = with_samples(result, msssim_recon=[0.1] + [0.9] * 39, detected_before=1, detected=0)
    assert conclusion(result)[0].title.startswith("Fooled in every case: 20 of 20 detected")


@pytest.mark.parametrize(
    "typed", ["8/255", "5/255", "0.5/255", "1/3", "0.0314", "0.12345", "16", "0"]
)
def test_a_budget_reads_as_it_was_typed(typed):
    assert radius_text(make_result(radius=typed, references=1).record.settings.radius[0]) == typed


def test_both_reports_show_the_typed_budget(hierarchical_result):
    summaries = [
        s.model_copy(update={"radius": 8 / 255}) for s in hierarchical_result.record.summaries
    ]
    result = with_samples(with_record(hierarchical_result, summaries=summaries), radius=8 / 255)
    for text in both_reports(result):
        assert "radius 8/255" in text and "radius 0.031" not in text


def test_one_cause_gets_one_message():
    checks = failing("black-box", "hidden-slopes", "gradient", "unbounded")
    checks += [failed_check("supervised"), failed_check("output")]
    cause, steps = check_lines(make_result(checks=checks).record, "failed")
    assert cause.startswith("hidden-slopes: Mend hidden-slopes.")
    assert cause.endswith("failed too: gradient, unbounded, black-box.")
    assert steps == "convergence (supervised; output): Still gaining. Raise --steps."


@pytest.mark.parametrize(
    ("count", "settings", "expected"),
    [
        (
            9,
            {},
            "harden --model 'a b.pt' --data images --adapter m.py:M --radius 8/255 --out hardened",
        ),
        (0, {}, "run --model NEW_MODEL --adapter m.py:M --baseline here"),
        (
            0,
            {"checks": failing("batch")},
            "adapter check --model 'a b.pt' --adapter m.py:M --data images",
        ),
        (9, {"checks": [failed_check()]}, "--radius 8/255 --steps 400"),
        (9, {"data": {"generated": True}}, "--radius 8/255 --data DATA"),
    ],
)
def test_the_next_command_follows_from_the_result(count, settings, expected):
    command = f"vaeaudit run --model 'a b.pt' --adapter m.py:M --radius {8 / 255} --policy p.yaml"
    result = breaking(count, radius="8/255", **settings)
    line = next_step(with_record(result, command=command), "here").line
    assert line.endswith(expected) and shlex.split(line)[0] == "vaeaudit"
