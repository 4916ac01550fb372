"""An audit gives the same figures whatever the caller did to torch, and leaves that as it was."""

from contextlib import contextmanager

import pytest
import torch
from torch import nn
from torch.distributions import Normal

import vaeaudit
from tests.models import LinearVAE
from vaeaudit.cli.demo import IMAGES, MODEL

SMALL = {"references": 2, "targets": 1, "attack": "supervised", "precision": "float32"}
SMALL |= {"anomaly_samples": 2, "calibration": 19}


@contextmanager
def switched(holder, name, value):
    before = getattr(holder, name)
    setattr(holder, name, value)
    try:
        yield
    finally:
        setattr(holder, name, before)


@contextmanager
def called(setter, value, usual):
    setter(value)
    try:
        yield
    finally:
        setter(usual)


STATES = {
    "autocast": lambda: torch.autocast("cpu", torch.bfloat16),
    "inference_mode": torch.inference_mode,
    "no_grad": torch.no_grad,
    "all in bf16": lambda: switched(torch.backends, "fp32_precision", "bf16"),
    "all in ieee": lambda: switched(torch.backends, "fp32_precision", "ieee"),
    "conv in bf16": lambda: switched(torch.backends.mkldnn.conv, "fp32_precision", "bf16"),
    "float64": lambda: called(torch.set_default_dtype, torch.float64, torch.float32),
}


def state():
    backends = torch.backends
    switches = (backends, backends.mkldnn, backends.mkldnn.conv, backends.mkldnn.matmul)
    return (
        [switch.fp32_precision for switch in (*switches, backends.cudnn.conv)],
        torch.is_autocast_enabled("cpu"),
        torch.is_inference_mode_enabled(),
        torch.is_grad_enabled(),
        torch.get_default_dtype(),
        torch.get_rng_state().tolist(),
    )


@pytest.fixture(scope="module")
def usual():
    return vaeaudit.audit(vaeaudit.load_adapter(MODEL), IMAGES, **SMALL).samples


@pytest.mark.parametrize("context", STATES.values(), ids=STATES)
def test_the_callers_state_changes_nothing_and_is_left_alone(usual, context):
    with context():
        adapter, before = vaeaudit.load_adapter(MODEL), state()
        weights = list(adapter.parameters())

        samples = vaeaudit.audit(adapter, IMAGES, **SMALL).samples

        assert state() == before
    assert all(now is then for now, then in zip(adapter.parameters(), weights, strict=True))
    assert samples.equals(usual)


def test_score_and_check_adapter_work_on_a_model_made_in_inference_mode():
    data = LinearVAE().data(40)
    expected = vaeaudit.score(LinearVAE(), data, data).table
    with torch.inference_mode(), torch.autocast("cpu"):
        with torch.autocast("cpu", enabled=False):
            model = LinearVAE()
        assert vaeaudit.score(model, data, data).table.equals(expected)
        assert {finding.outcome for finding in vaeaudit.check_adapter(model, data)} == {"passed"}


def test_a_score_that_views_a_convolutions_output_is_computed():
    class Viewing(vaeaudit.Adapter):
        input_shape = (3, 4, 4)

        def __init__(self):
            super().__init__()
            self.up = nn.ConvTranspose2d(3, 3, 3, padding=1)

        def encode(self, x):
            return Normal(x, 1.0)

        def decode(self, z):
            return self.up(z)

        def score(self, x):
            return (self.decode(x) - x).square().view(len(x), -1).sum(1)

    model, images = Viewing(), torch.rand(30, 3, 4, 4, generator=torch.Generator().manual_seed(0))

    scores = vaeaudit.score(model, images, images, score="adapter").table["score"]

    assert scores.tolist() == pytest.approx(model.score(images).tolist(), rel=1e-5)
