import json

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import average_precision_score, roc_auc_score

import vaeaudit
from tests.models import LinearVAE

MODEL = LinearVAE()


@pytest.mark.parametrize("name", ["elbo", "log-px", "reconstruction"])
def test_held_out_normal_inputs_are_flagged_at_the_rate_asked_for(name):
    settings = {"score": name, "false_alarm": "10%", "anomaly_samples": 8}
    scores = vaeaudit.score(MODEL, MODEL.data(2000), MODEL.data(4000, seed=2), **settings)
    error = (0.1 * 0.9 * (1 / 2000 + 1 / 4000)) ** 0.5
    assert scores.table["anomalous"].mean() == pytest.approx(0.1, abs=3 * error)


def test_the_adapters_own_score_and_the_users_threshold_are_used_and_nan_is_flagged():
    class Own(LinearVAE):
        def score(self, x):
            return x[:, 0].sqrt()

    x = MODEL.data(50)
    scores = vaeaudit.score(Own(), test=x, score="adapter", threshold=1)
    assert scores.table["anomalous"].tolist() == ((x[:, 0] > 1) | (x[:, 0] < 0)).tolist()
    assert scores.record.not_finite == (x[:, 0] < 0).sum()


def test_run_and_score_give_one_input_one_score():
    result = vaeaudit.audit(MODEL, MODEL.data(60), attack="supervised", references=3, targets=2)
    x_a = result.tensors()["adversarial"]
    scores = vaeaudit.score(MODEL, MODEL.data(60), x_a, batch_size=5)
    np.testing.assert_allclose(scores.table["score"], result.samples["anomaly_score"], rtol=1e-5)


@pytest.fixture
def command(tmp_path):
    np.save(tmp_path / "normal.npy", MODEL.data(100))
    table = pd.DataFrame(torch.cat([MODEL.data(40, 2), 1.5 * MODEL.data(20, 3)]).numpy())
    table.assign(kind=["Fine"] * 40 + ["=broken"] * 20).to_csv(tmp_path / "test.csv", index=False)
    return [
        *("score", "--model", "none", "--adapter", "tests.models:LinearVAE"),
        *("--data", tmp_path / "normal.npy", "--test", tmp_path / "test.csv"),
        *("--label-column", "kind", "--out", tmp_path / "out"),
    ]


def test_with_labels_the_command_gives_scikit_learns_figures(cli, tmp_path, command):
    outcome = cli(*command, "--normal-label", "fine")
    assert outcome.exit_code == 0 and "AUROC" in outcome.stdout
    table = pd.read_csv(tmp_path / "out/scores.csv")
    assert list(table) == ["source", "score", "anomalous", "label", "outcome", "columns"]
    truth = table["label"] == "'=broken"
    figures = json.loads((tmp_path / "out/scores.json").read_text())["evaluation"]
    assert figures["auroc"]["mean"] == pytest.approx(roc_auc_score(truth, table["score"]))
    assert figures["auprc"]["mean"] == pytest.approx(average_precision_score(truth, table["score"]))
    assert figures["detection_rate"]["mean"] == table["anomalous"][truth].mean()


@pytest.mark.parametrize(
    ("flags", "cause"),
    [(["--normal-label", "good"], "Fine"), (["--false-alarm", "0.1%"], "at least 999")],
)
def test_an_unknown_label_or_too_few_normal_inputs_are_named(cli, command, flags, cause):
    outcome = cli(*command, *flags)
    assert outcome.exit_code == 2 and cause in outcome.stderr


class BreaksFarOut(LinearVAE):
    def score(self, x):
        return torch.where(x[:, 0] > 50, torch.nan, x[:, 0] * 0)


@pytest.mark.parametrize("broken", ["data", "test"])
def test_scores_that_are_not_finite_give_no_figures_and_exit_3(cli, tmp_path, broken):
    for name in ("data", "test"):
        x = MODEL.data(60).numpy()
        x[50:, 0] += 100 * (name == broken)
        labels = ["ok"] * 50 + ["ok" if name == "data" else "bad"] * 10
        np.savez(tmp_path / f"{name}.npz", x=x, y=labels)
    outcome = cli(
        *("score", "--model", "none", "--adapter", f"{__name__}:BreaksFarOut"),
        *("--data", tmp_path / "data.npz", "--test", tmp_path / "test.npz"),
        *("--score", "adapter", "--out", tmp_path / "out"),
    )
    assert outcome.exit_code == 3 and "not finite for 10" in outcome.stdout + outcome.stderr
    if broken == "test":
        assert json.loads((tmp_path / "out/scores.json").read_text())["evaluation"] is None
