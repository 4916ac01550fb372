"""Several baselines, and what the gate asks for when it has too few inputs."""

import shlex

import numpy as np
import pytest
from scipy import stats

import vaeaudit
from tests.gate.made import failed_check, make_result, scaled, with_record
from tests.gate.test_judge import OMEGA, verdict
from tests.models import LinearVAE
from vaeaudit.auditing.baseline import drawing_settings, settings_like
from vaeaudit.errors import InputError
from vaeaudit.gate.paired import Pairs, worsening
from vaeaudit.gate.policy import FigureKey, Tolerance
from vaeaudit.result.record import StoredSettings


def seeds(*factors):
    return [make_result(scaled("unsupervised", "omega", f), name=f"{f}.pt") for f in factors]


def with_settings(result, **settings):
    stored = StoredSettings.model_validate(result.record.settings.model_dump() | settings)
    return with_record(result, settings=stored)


@pytest.mark.parametrize(
    ("baselines", "candidate", "outcome"),
    [
        ((1,), 1.7, "passed"),
        ((0.99, 1, 1.01), 1.7, "failed"),
        ((0.99, 1, 1.01), 1.4, "passed"),
        # Two that happen to agree say little.
        ((0.95, 1.05), 1.7, "passed"),
        ((1,), 2.3, "failed"),
        ((1 / 1.5, 1, 1.5), 2.3, "passed"),
        ((1 / 1.5, 1, 1.5), 2.9, "failed"),
        ((0.1, 1, 10), 3.1, "inconclusive"),
    ],
)
def test_the_seeds_move_a_default_tolerance_by_at_most_twice(baselines, candidate, outcome):
    assert verdict(*seeds(candidate), baseline=seeds(*baselines)).outcome == outcome


@pytest.mark.parametrize(
    ("candidate", "outcome"), [(1.09, "passed"), (1.2, "inconclusive"), (3, "failed")]
)
def test_a_policys_tolerance_is_never_widened(candidate, outcome):
    assert verdict(*seeds(candidate), OMEGA, seeds(1.5, 1, 1 / 1.5)).outcome == outcome


@pytest.mark.parametrize("statistic", ["mean", "median", "worst"])
def test_the_seeds_reach_is_the_textbook_prediction_interval(statistic):
    rows, shifts = np.linspace(1, 2, 30), np.array([0.1, -0.2, 0.4, 0.0])
    pairs = Pairs(rows + 1, rows + shifts[:, None], np.arange(30))

    change = worsening(pairs, FigureKey("output", "rmse_recon", statistic), Tolerance(absolute=1))

    assert change.value == pytest.approx(1 - shifts.mean())
    assert change.seeds.most == pytest.approx(
        stats.t.ppf(0.975, 3) * stats.tstd(shifts) * 1.25**0.5
    )


@pytest.mark.parametrize(
    ("second", "message"),
    [
        (make_result(), "weights of an earlier one"),
        (make_result(name="b", radius=2), "Baseline 2.*radius"),
        (with_settings(make_result(name="b"), defence=("jpeg:75",)), "another --defence"),
    ],
)
def test_baselines_that_are_no_seeds_of_one_recipe_are_refused(second, message):
    with pytest.raises(InputError, match=message):
        verdict(make_result(), baseline=[make_result(), second])


def test_a_doubt_in_any_baseline_keeps_the_gate_from_passing():
    doubted = make_result(name="b", checks=[failed_check("output")])

    found = verdict(make_result(), baseline=[make_result(), doubted])

    assert (found.outcome, found.needs) == ("inconclusive", None)


def test_another_distance_is_refused_and_another_defence_is_not():
    baseline = with_settings(make_result(), distance="skl", defence=("jpeg:75",))

    assert verdict(with_settings(baseline, defence=()), baseline=baseline).outcome == "passed"
    with pytest.raises(InputError, match="--distance mean against skl"):
        verdict(with_settings(baseline, distance="mean"), baseline=baseline)


@pytest.mark.parametrize("step", ["file.py:clean", "FILE.PY:f", "module:e"])
def test_a_stored_defence_never_chooses_code(step):
    baseline = with_settings(make_result(), defence=("jpeg:75", step))

    assert settings_like(with_settings(baseline, defence=("noise:8/255",)), {}).references == 20
    assert drawing_settings(baseline).references == 20
    with pytest.raises(InputError, match="Give --defence yourself"):
        settings_like(baseline, {})


class Uneven(LinearVAE):
    """More sensitive than its parent on some inputs, and less on others."""

    def encode(self, x):
        return super().encode(x + 0.25 * (2 * x).sin())


def test_the_printed_commands_audit_both_models_with_enough_inputs(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("my rows.npy", LinearVAE().data(2000))
    (tmp_path / "gate.yaml").write_text("regress: {output.rmse_recon: 15%}")
    small = ("--attack", "output", "--starts", 2, "--references", 4, "--no-anomaly")
    old = ("--model", "m", "--adapter", "tests.models:LinearVAE")
    new = ("--model", "m", "--adapter", f"{__name__}:Uneven", "--policy", "gate.yaml")
    cli("run", *old, "--data", "my rows.npy", *small, "--radius", 0.1, "--out", "old")

    unsure = cli("run", *new, "--baseline", "old")

    assert unsure.exit_code == 3, unsure.stdout + unsure.stderr
    lines = [line for line in unsure.stdout.splitlines() if line.startswith("  vaeaudit run")]
    first, second = (shlex.split(line)[1:] for line in lines[-2:])
    assert cli(*first).exit_code == 0
    settings = vaeaudit.load_result(first[-1]).record.settings
    assert (settings.references > 4, settings.radius, settings.starts) == (True, (0.1,), 2)
    done = cli(*second)
    assert done.exit_code == 1, done.stdout + done.stderr
