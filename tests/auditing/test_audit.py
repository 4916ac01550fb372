import json
import shlex
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn
from torch.distributions import Normal

import vaeaudit
from tests.models import LinearVAE, TwoGroupVAE
from vaeaudit.cli.demo import IMAGES, MODEL

FEW = {"references": 3, "targets": 2, "anomaly_samples": 4, "calibration": 20}
FEW_FLAGS = [word for name, n in FEW.items() for word in (f"--{name.replace('_', '-')}", n)]
DEMO = ["--model", MODEL, "--data", IMAGES, *FEW_FLAGS]


def demo(**settings):
    return vaeaudit.audit(vaeaudit.load_adapter(MODEL), IMAGES, **FEW | settings)


@pytest.mark.parametrize(("norm", "order", "radius"), [("l2", 2, 1), ("linf", np.inf, 8 / 255)])
def test_every_input_is_within_budget_and_range_and_every_attack_beats_noise(norm, order, radius):
    result = demo(norm=norm)
    tensors, samples = result.tensors(), result.samples
    x_a = tensors["adversarial"]
    change = x_a.astype(float) - tensors["clean"][samples["reference"]]
    distance = np.linalg.norm(change.reshape(len(x_a), -1), order, axis=1)
    assert distance.max() <= radius and x_a.min() >= 0 and x_a.max() <= 1
    np.testing.assert_allclose(samples["distance"], distance)
    omega = result.summary.set_index("attack")["omega"]
    assert (omega.drop("noise") > 1.5 * omega["noise"]).all()
    assert result.record.conclusive


def test_radius_0_does_no_damage():
    samples = demo(radius=0).samples
    assert (samples["omega"] == 0).all() and (samples["msssim_input"] == 1).all()
    np.testing.assert_allclose(samples["msssim_recon"], 1, atol=1e-5)


def test_one_seed_gives_one_result_and_another_search_seed_keeps_the_inputs():
    first, again, other = (demo(attack="output", search_seed=seed) for seed in (0, 0, 1))
    pd.testing.assert_frame_equal(first.samples, again.samples, check_exact=True)
    assert first.record.data.sha256 == other.record.data.sha256
    assert not first.samples["omega"].equals(other.samples["omega"])


def test_a_result_does_not_depend_on_the_batch_size():
    model = TwoGroupVAE()
    one, many = (vaeaudit.audit(model, model.data(60), batch_size=n, **FEW) for n in (1, 64))
    columns = ["omega", "target_skl", "rmse_recon", "anomaly_score"]
    np.testing.assert_allclose(one.summary[columns], many.summary[columns], rtol=1e-3)


def test_a_hierarchy_gets_rows_controls_and_curves_for_each_k_a():
    model = TwoGroupVAE()
    result = vaeaudit.audit(model, model.data(60), attack="supervised,output", k_a="1,2", **FEW)
    cases = [(s.attack, s.k_a) for s in result.record.summaries]
    assert cases == [
        ("supervised", 1),
        ("supervised", 2),
        ("output", 2),
        ("noise", 1),
        ("noise", 2),
    ]
    depth = result.curves.query("curve == 'depth' and attack == 'supervised' and k_a == 1")
    assert set(depth["series"]) == {"reference", "target", "adversarial", "auroc"}
    x_a = torch.tensor(result.tensors()["adversarial"][:1])
    top_only = (x_a @ model.jacobian.T)[:, :1] @ model.weight[:, :1].T
    np.testing.assert_allclose(result.tensors()["reconstruction"][:1], top_only, atol=1e-5)


def test_stealth_stays_under_an_alarm_that_supervised_sets_off():
    class Leaky(LinearVAE):
        """Its code also follows directions that normal data never takes."""

        def encode(self, x):
            residual = x - x @ torch.linalg.pinv(self.weight).T @ self.weight.T
            exact = super().encode(x)
            return Normal(exact.loc + residual[:, :3], exact.scale)

    model = Leaky(sigma=0.1, features=12)
    settings = {"attack": "supervised,stealth", "references": 10, "targets": 3}
    summary = vaeaudit.audit(model, model.data(300), **settings).summary.set_index("attack")
    assert summary.at["supervised", "detected"] > 0.8
    assert summary.at["stealth", "detected"] <= 0.1
    assert summary.at["stealth", "target_skl"] < 0.8 * summary.at["stealth", "target_skl_before"]


def test_the_users_model_is_left_as_it_was_and_may_call_view():
    class Conv(vaeaudit.Adapter):
        input_shape = (3, 6, 6)

        def __init__(self):
            super().__init__()
            self.conv = nn.Conv2d(3, 3, 3, padding=1).half()
            self.register_buffer("shift", torch.zeros((), dtype=torch.float64))

        def encode(self, x):
            return Normal(self.conv(x).view(len(x), -1) + self.shift, 1.0)

        def decode(self, z):
            return z.view(-1, 3, 6, 6)

    model = Conv().train()
    before = model.conv.weight.clone()
    result = vaeaudit.audit(model, torch.rand(30, 3, 6, 6), attack="supervised", **FEW)
    assert result.summary["omega"][0] > 0
    assert model.training and model.conv.weight.requires_grad
    assert model.conv.weight.dtype == torch.float16 and model.shift.dtype == torch.float64
    assert torch.equal(model.conv.weight, before)


def test_the_result_folder_is_whole_and_its_command_repeats_the_run(cli, tmp_path):
    config = tmp_path / "audit.yaml"
    config.write_text("attack: [supervised]\nradius: 3\nSearch-Seed: 4\n")
    first = cli("run", *DEMO, "--config", config, "--radius", "1/2", "--out", tmp_path / "a")
    assert first.exit_code == 0
    # A command stays on one line, to be copied.
    assert max(len(line) for line in first.stdout.splitlines() if "vaeaudit run" not in line) <= 80
    names = "curves.csv inputs.safetensors report.html report.json samples.csv summary.csv"
    assert sorted(path.name for path in (tmp_path / "a").iterdir()) == names.split()
    record = json.loads((tmp_path / "a/report.json").read_text(), parse_constant=pytest.fail)
    assert (record["settings"]["radius"], record["settings"]["search_seed"]) == ([0.5], 4)
    assert cli(*shlex.split(record["command"])[1:], "--out", tmp_path / "b").exit_code == 0
    assert (tmp_path / "a/samples.csv").read_text() == (tmp_path / "b/samples.csv").read_text()


def test_runs_without_out_never_share_a_folder(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for _ in range(2):
        assert cli("run", *DEMO, "--attack", "noise").exit_code == 0
    assert len(list(tmp_path.glob("vaeaudit-results/*/report.json"))) == 2


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--radius", "-1"], "radius"),
        (["--attack", "supervized"], "supervised"),
        (["--k-a", "2"], "of 1, its only group"),
        (["--references", "5000"], "too few"),
        (["--threshold", "300"], "--score"),
        (["--score", "adapter"], "score()"),
        (["--score", "skip-1"], "from 0 to 0"),
        (["--attack", "conceal"], "--anomalies"),
        (["--attack", "stealth", "--calibration", "5"], "at least 19"),
        (["--device", "abacus"], "not present"),
        (["--out", MODEL / "below"], "--out"),
        (["--out", MODEL.parent], "never overwritten"),
    ],
)
def test_bad_settings_get_one_message_and_leave_nothing(cli, tmp_path, monkeypatch, flags, cause):
    monkeypatch.chdir(tmp_path)
    outcome = cli("run", *DEMO, *flags)
    assert outcome.exit_code == 2
    assert cause in outcome.stderr and len(outcome.stderr.splitlines()) == 1
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


def test_help_does_not_import_torch():
    command = [sys.executable, "-X", "importtime", "-m", "vaeaudit", "run", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "typer" in done.stderr and "torch" not in done.stderr


def test_a_reader_that_leaves_early_costs_neither_the_page_nor_the_exit_code(tmp_path):
    flags = map(str, [*DEMO, "--attack", "noise", "--out", tmp_path / "out"])
    command = [sys.executable, "-m", "vaeaudit", "run", *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        process.stdout.close()
    assert process.returncode == 0 and (tmp_path / "out/report.html").is_file()
