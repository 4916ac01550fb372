"""The search in bfloat16, which torch emulates on a machine that lacks it."""

import pytest
import torch
from torch.distributions import Normal

import vaeaudit
from tests.models import LinearVAE
from vaeaudit.model import pipeline
from vaeaudit.runtime import hardware


class Watched(LinearVAE):
    """Notes the number format of each pass. A large `offset` drowns the input in bfloat16."""

    def __init__(self, offset=0.0):
        super().__init__(features=24, latents=4)
        self.offset, self.formats = offset, []

    def encode(self, x):
        product = (x + self.offset) @ self.jacobian.T
        self.formats.append(product.dtype)
        mean = product.float() - self.offset * self.jacobian.sum(dim=1)
        return Normal(mean, self.variance.sqrt().expand_as(mean))


@pytest.fixture(autouse=True)
def native(monkeypatch):
    monkeypatch.setattr(hardware, "has_native_bfloat16", lambda device: True)
    monkeypatch.setattr(pipeline, "_WORTH_CASTING", 0)


def audited(attack, precision, offset=0.0):
    """Return the attack's rows, and how many passes ran in bfloat16."""
    model = Watched(offset)
    sizes = {"references": 6, "targets": 2, "radius": 1, "anomaly": False, "device": "cpu"}
    result = vaeaudit.audit(model, model.data(40), attack=attack, precision=precision, **sizes)
    assert result.record.conclusive
    return result.rows(result.record.summaries[0]), model.formats.count(torch.bfloat16)


@pytest.mark.parametrize(
    ("attack", "metric"),
    [("supervised", "target_skl"), ("unsupervised", "omega"), ("output", "rmse_recon")],
)
def test_it_finds_the_damage_of_float32(attack, metric):
    (rough, passes), (exact, none) = audited(attack, "auto"), audited(attack, "float32")
    probes = audited(attack, "auto", offset=1000.0)[1]

    assert none == 0 and passes > probes + 3
    assert rough[metric].mean() == pytest.approx(exact[metric].mean(), rel=0.01)
    assert rough["distance"].max() <= 1 + 1e-5


def test_a_model_that_it_harms_is_searched_in_float32():
    (fallen_back, probes), (exact, _) = (
        audited("unsupervised", precision, offset=1000.0) for precision in ("auto", "float32")
    )

    assert probes > 0
    assert fallen_back["omega"].tolist() == exact["omega"].tolist()
