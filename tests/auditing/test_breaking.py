"""The smallest change that breaks a reference or hides an anomaly, against closed forms."""

import numpy as np
import pytest
import torch

import vaeaudit
from tests.models import LinearVAE
from vaeaudit.catalog import tuning
from vaeaudit.catalog.registry import ATTACKS
from vaeaudit.cli.demo import IMAGES, MODEL
from vaeaudit.search.ascent import Found

MODEL_8 = LinearVAE()
DATA = MODEL_8.data(300)
#: The reconstruction's change is this times the input's, and its RMSE is over 8 values.
THROUGH = (MODEL_8.weight @ MODEL_8.jacobian).detach() / 8**0.5


def breaking(**settings):
    return vaeaudit.audit(MODEL_8, DATA, attack="breaking", references=8, anomaly=False, **settings)


def steepest(norm):
    if norm == "l2":
        return float(torch.linalg.matrix_norm(THROUGH, 2))
    corners = torch.cartesian_prod(*[torch.tensor([-1.0, 1.0])] * 8)
    return float((corners @ THROUGH.T).norm(dim=1).max())


@pytest.mark.parametrize(("norm", "limit"), [("l2", 0.5), ("l2", 0.05), ("linf", 0.1)])
def test_a_linear_model_breaks_at_its_closed_form(norm, limit):
    result = breaking(norm=norm, broken_at=limit, cap=20)

    rows = result.samples
    excess = rows["distance"] * steepest(norm) / limit - 1
    # A box has a local optimum at many corners, and all of a reference's starts may end at one.
    assert excess.min() >= 0 and excess.quantile(0.75) < 0.01
    assert excess.max() < (0.01 if norm == "l2" else 0.1)
    assert (rows["rmse_recon"] > limit).all() and (rows["broken"] == 1).all()
    assert result.record.conclusive


def test_a_reference_that_holds_counts_at_the_cap():
    cap = 0.9 * 0.5 / steepest("l2")
    figures = breaking(cap=cap).record.summaries[0].figures

    distance = figures["distance"]
    assert figures["broken"].mean == 0
    assert (distance.median_low, distance.median, distance.mean) == pytest.approx((cap,) * 3)


def test_every_stored_image_is_broken_when_the_model_is_run_again():
    model = vaeaudit.load_adapter(MODEL)
    result = vaeaudit.audit(model, IMAGES, attack="breaking", references=4, anomaly=False)

    stored = result.tensors()
    x_r = torch.tensor(stored["clean"][result.samples["reference"]])
    x_a = torch.tensor(stored["adversarial"])
    with torch.no_grad():
        likeness = vaeaudit.msssim(*(model.decode(model.encode(x).mean).mean for x in (x_r, x_a)))
    assert all(0.79 < value < 0.8 for value in likeness.tolist())
    sizes = (x_a - x_r).flatten(1).norm(dim=1)
    assert result.samples["distance"].tolist() == pytest.approx(sizes.tolist(), rel=1e-4)


class Projection(LinearVAE):
    """Reconstructs the first four values, so its error is the mean square of the rest."""

    def encode(self, x):
        return x[:, :4]

    def decode(self, z):
        return torch.cat([z, torch.zeros_like(z)], dim=1)


def test_hiding_takes_the_distance_to_the_threshold_and_nothing_if_there_was_no_alarm():
    normal = 0.1 * torch.randn(300, 8, generator=torch.Generator().manual_seed(0))
    odd = normal[:8] * torch.tensor([30.0] * 6 + [0.1] * 2)[:, None]
    result = vaeaudit.audit(
        Projection(), normal, anomalies=odd, attack="hiding", references=8, calibration=100
    )

    rows = result.samples
    outside = np.linalg.norm(result.tensors()["clean"][rows["reference"]][:, 4:], axis=1)
    expected = (outside - (8 * result.record.detector.threshold) ** 0.5).clip(0)
    assert rows["distance"].to_numpy() == pytest.approx(expected, rel=0.01)
    assert (expected == 0).sum() == 2 and not rows["detected"].any()
    assert result.record.conclusive


class Saturating(Projection):
    """Its reconstruction levels off a little beyond where it breaks, in the steepest direction."""

    def decode(self, z):
        return super().decode(1.6 * (z * torch.tensor([4.0, 2, 1, 1])).tanh())


def test_a_gain_that_levels_off_does_not_mislead_the_search():
    data = 1e-3 * torch.randn(40, 8, generator=torch.Generator().manual_seed(0))
    result = vaeaudit.audit(Saturating(), data, attack="breaking", references=8, anomaly=False)

    # The first two values share the change, and the others are too shallow to help.
    angle, radius = torch.linspace(0, 1.57, 300)[:, None], torch.linspace(0.1, 0.5, 2000)
    moved = (4 * radius * angle.cos()).tanh() ** 2 + (2 * radius * angle.sin()).tanh() ** 2
    least = float(radius[(1.6**2 * moved / 8 > 0.5**2).any(dim=0)][0])
    assert result.samples["distance"].to_numpy() == pytest.approx(least, rel=0.02)


@pytest.mark.parametrize("other", ["breaking", "unsupervised"])
def test_output_breaks_every_reference_that_another_attack_breaks(monkeypatch, other):
    feeble = ATTACKS["output"].model_copy(
        update={"find": lambda t, rows: Found.at(t.noise(rows, 0) / 9)}
    )
    monkeypatch.setitem(ATTACKS, "output", feeble)
    # Nor may the checks mend it.
    monkeypatch.setattr(tuning, "BETTER", np.inf)
    monkeypatch.setattr(tuning, "CONVERGED", np.inf)
    radius = 1.02 * 0.5 / steepest("l2")

    result = vaeaudit.audit(
        MODEL_8, DATA, attack=["output", other], radius=radius, references=4, anomaly=False
    )

    broken = result.samples.groupby(["attack", "reference"])["broken"].max()
    assert broken[other].all() and broken["output"].all()
