import pytest
import torch
from torch.distributions import Normal

import vaeaudit
from tests.models import LinearVAE, TwoGroupVAE
from vaeaudit.catalog import tuning
from vaeaudit.catalog.tuning import StepSchedule
from vaeaudit.cli.demo import IMAGES, MODEL
from vaeaudit.search.mending import MendedSearch
from vaeaudit.search.task import Task


def failed_checks(model, **settings):
    settings = {"references": 8, "targets": 2, "calibration": 20} | settings
    record = vaeaudit.audit(model, LinearVAE().data(60), **settings).record
    return {check.name for check in record.checks if check.status == "failed"}


def with_encoder(change):
    class Faulty(LinearVAE):
        def encode(self, x):
            return Normal(change(x) @ self.jacobian.T, self.variance.sqrt().expand(len(x), -1))

    return Faulty()


@pytest.mark.parametrize("model", [LinearVAE(), TwoGroupVAE()])
@pytest.mark.parametrize("settings", [{}, {"norm": "linf"}, {"radius": 50}, {"references": 1}])
def test_a_healthy_model_raises_no_alarm(model, settings):
    assert failed_checks(model, **settings) == set()


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (lambda x: x.detach(), {"gradient", "black-box", "unbounded"}),
        (lambda x: (x * 255).round() / 255, {"gradient", "black-box", "unbounded"}),
        (lambda x: x.detach() + 0.01 * (x - x.detach()).flip(1), {"gradient", "black-box"}),
        (lambda x: x + 0.01 * torch.randn_like(x), {"determinism"}),
        (lambda x: torch.where(x[:, :1] > 1, torch.nan, x), {"finite"}),
        (lambda x: x + (0 * x).sqrt(), {"finite"}),
        (lambda x: 1e-6 * x, {"collapse"}),
    ],
    ids=["detached", "rounded", "misleading", "random", "nan", "nan gradient", "collapsed"],
)
def test_each_fault_fails_the_checks_that_name_it(change, expected):
    assert failed_checks(with_encoder(change)) >= expected


def test_rounding_with_a_straight_through_gradient_is_healthy():
    model = with_encoder(lambda x: x + ((x * 255).round() / 255 - x).detach())
    assert failed_checks(model, attack="supervised") == set()


def test_a_decoder_without_gradient_casts_doubt_on_the_output_attack_alone():
    class Cut(LinearVAE):
        def decode(self, z):
            return super().decode(z.detach())

    record = vaeaudit.audit(Cut(), Cut().data(60), references=4, targets=2).record
    assert {s.attack for s in record.summaries if record.doubts(s)} == {"output"}


def test_top_groups_that_ignore_the_input_do_not_pass_for_robust():
    class DeadTop(TwoGroupVAE):
        def bottom_up(self, x):
            top, rest = super().bottom_up(x)
            return [1e-5 * top, rest]

    model = DeadTop()
    model.parts = (slice(2, 3), slice(0, 2))
    assert failed_checks(model, k_a=1, attack="supervised") == {"collapse"}


def test_too_few_steps_fail_the_convergence_check():
    settings = {"attack": "supervised", "references": 2, "targets": 2, "anomaly": False}
    record = vaeaudit.audit(vaeaudit.load_adapter(MODEL), IMAGES, steps=2, **settings).record
    assert [check.name for check in record.checks if check.status == "failed"] == ["convergence"]


def test_a_search_that_stops_early_is_mended(monkeypatch):
    model = LinearVAE(features=30, latents=12, sigma=2.0)

    def omega_and_status():
        settings = {"attack": "unsupervised", "starts": 1, "references": 8, "anomaly": False}
        record = vaeaudit.audit(model, model.data(60), **settings).record
        status = next(check.status for check in record.checks if check.name == "convergence")
        return record.summaries[0].figures["omega"].mean, status

    best, _ = omega_and_status()
    monkeypatch.setattr(MendedSearch, "probe_hidden_slopes", lambda self: None)
    monkeypatch.setattr(tuning, "AWAY", StepSchedule(tolerance=10))
    monkeypatch.setattr(Task, "steepest_starts", lambda self, rows: self.noise(rows, "start"))
    assert omega_and_status() == (pytest.approx(best, rel=0.05), "mended")
