"""Point, quantised and conditional codes, against closed forms."""

import numpy as np
import pandas as pd
import pytest
import torch
from torch.distributions import Normal

import vaeaudit
from tests.models import LinearVAE
from vaeaudit.gate.judge import judge

DATA = LinearVAE().data(300)
SMALL = {"references": 6, "targets": 2, "calibration": 40}


class Point(LinearVAE):
    def encode(self, x):
        return x @ self.jacobian.T

    def decode(self, z):
        return z @ self.weight.T


class Rounded(Point):
    def quantise(self, h):
        tokens = (4 * h).round()
        return tokens / 4, tokens.long()


class Conditional(LinearVAE):
    """Each class has a centre of its own, far from the others."""

    def centre(self, y):
        return 20.0 * y.reshape(len(y), -1)[:, :1]

    def encode(self, x, y):
        return super().encode(x - self.centre(y))

    def decode(self, z, y):
        return Normal(super().decode(z).mean + self.centre(y), self.sigma)


def test_a_point_code_moves_by_the_top_singular_value_and_has_no_omega():
    model = Point()
    result = vaeaudit.audit(model, DATA, **SMALL)

    spread = model.encode(torch.tensor(result.tensors()["clean"])).var(dim=0).sum().sqrt()
    figures = next(s for s in result.record.summaries if s.attack == "unsupervised").figures
    most = torch.linalg.matrix_norm(model.jacobian, 2) / spread
    assert figures["mean_shift"].mean == pytest.approx(float(most), rel=1e-3)
    assert not any("omega" in name or "skl" in name for name in figures)
    assert (result.record.model.code, result.record.detector.score) == ("point", "reconstruction")
    assert result.record.conclusive


def test_a_point_code_is_scored_by_its_reconstruction_error_and_refuses_an_elbo():
    model = Point()
    expected = (model.decode(model.encode(DATA)) - DATA).square().mean(dim=1)

    assert vaeaudit.score(model, DATA, DATA).table["score"].tolist() == pytest.approx(
        expected.tolist(), rel=1e-4
    )
    with pytest.raises(vaeaudit.InputError, match="--score reconstruction"):
        vaeaudit.score(model, DATA, DATA, score="elbo")


@pytest.mark.parametrize("adapter", ["Point", "Rounded"])
def test_conceal_and_the_gate_work_without_a_posterior(cli, tmp_path, adapter):
    np.save(tmp_path / "rows.npy", DATA)
    np.save(
        tmp_path / "odd.npy",
        DATA[:20] + torch.randn(20, 8, generator=torch.Generator().manual_seed(0)),
    )
    model = "--model", "m", "--adapter", f"{__file__}:{adapter}"
    data = "--data", tmp_path / "rows.npy", "--anomalies", tmp_path / "odd.npy"
    attacks = "--attack", "supervised,output,stealth,conceal", "--references", 8, "--targets", 3

    first = cli("run", *model, *data, *attacks, "--radius", 4, "--out", tmp_path / "first")
    again = cli("run", *model, "--baseline", tmp_path / "first", "--out", tmp_path / "again")

    hidden = vaeaudit.load_result(tmp_path / "first").summary.set_index("attack").loc["conceal"]
    assert (first.exit_code, again.exit_code) == (0, 0)
    assert (hidden["detected_before"] > 0.5, hidden["detected"]) == (True, 0)


def test_a_detector_that_never_raised_its_alarm_passes_no_gate():
    settings = SMALL | {"attack": "conceal", "score": "reconstruction", "threshold": 1e6}
    result = vaeaudit.audit(Point(), DATA, anomalies=DATA[:20] + 1, **settings)

    verdict = judge(result, None, result)

    assert verdict.outcome == "inconclusive" and "No anomaly raised" in str(verdict.reasons)


def test_a_quantised_code_is_attacked_through_its_quantiser_and_judged_with_it():
    model = Rounded()
    result = vaeaudit.audit(model, DATA, attack="output", **SMALL)

    rows = result.rows(result.record.summaries[0])
    x_r = torch.tensor(result.tensors()["clean"][rows["reference"]])
    x_a = torch.tensor(result.tensors()["adversarial"][rows.index])
    (z_r, before), (z_a, after) = (model.quantise(model.encode(x)) for x in (x_r, x_a))
    damage = (model.decode(z_a) - model.decode(z_r)).square().mean(dim=1).sqrt()
    unquantised = torch.linalg.matrix_norm(model.weight @ model.jacobian, 2) / 8**0.5
    assert rows["tokens_changed"].tolist() == pytest.approx(
        (before != after).float().mean(1).tolist()
    )
    assert rows["rmse_recon"].tolist() == pytest.approx(damage.tolist(), abs=1e-5)
    assert damage.mean() > unquantised
    assert result.record.conclusive


@pytest.mark.parametrize("by", ["labels", "column"])
def test_each_input_keeps_its_own_condition(by, tmp_path):
    labels = torch.arange(300) % 3
    shifted = DATA + 20 * labels[:, None]
    data, settings = (shifted, labels), {}
    if by == "column":
        data, settings = (
            pd.DataFrame(shifted.numpy()).add_prefix("f").assign(c=labels),
            {"condition": "c"},
        )

    result = vaeaudit.audit(
        Conditional(), data, attack="supervised", out=tmp_path / "r", **SMALL, **settings
    )

    tensors, plain, rows = result.tensors(), LinearVAE(), result.rows(result.record.summaries[0])
    centres = 20 * torch.tensor(tensors["conditions"]).reshape(-1, 1)
    x_a = torch.tensor(tensors["adversarial"][rows.index]) - centres[rows["reference"].tolist()]
    x_t = (torch.tensor(tensors["clean"]) - centres)[rows["target"].tolist()]
    to_target = torch.distributions.kl_divergence(plain.encode(x_a), plain.encode(x_t)).sum(dim=1)
    assert rows["target_skl"].tolist() == pytest.approx(to_target.tolist(), rel=1e-3, abs=1e-3)
    assert result.record.conclusive
    assert result.record.detector.threshold < 30
    again = vaeaudit.audit(Conditional(), baseline=tmp_path / "r")
    assert again.summary["omega"].tolist() == pytest.approx(result.summary["omega"].tolist())


def test_a_decoder_that_uses_what_the_encoder_left_behind_is_refused():
    class Stateful(LinearVAE):
        def encode(self, x):
            self.total = x.sum(dim=1, keepdim=True)
            return super().encode(x)

        def decode(self, z):
            return super().decode(z).mean * self.total

    with pytest.raises(vaeaudit.AdapterError, match=r"left behind.*--condition"):
        vaeaudit.audit(Stateful(), DATA, **SMALL)


def test_the_public_msssim_gives_the_reported_figure():
    from vaeaudit.cli.demo import IMAGES, MODEL

    settings = {"attack": "noise", "references": 3, "anomaly": False}
    result = vaeaudit.audit(vaeaudit.load_adapter(MODEL), IMAGES, **settings)
    values = vaeaudit.msssim(result.tensors()["clean"], result.tensors()["adversarial"])
    assert values.tolist() == pytest.approx(result.samples["msssim_input"].tolist())
