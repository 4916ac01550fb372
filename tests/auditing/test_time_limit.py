"""The limit and the estimate, on a clock that only the model moves."""

import time

import numpy as np
import pytest
import torch

import vaeaudit
from tests.models import LinearVAE

SETTINGS = {"references": 8, "targets": 3, "calibration": 20, "anomaly_samples": 8, "starts": 2}
DATA = LinearVAE().data(60)


@pytest.fixture
def slow(monkeypatch):
    class Slow(LinearVAE):
        now = 0.0

        def encode(self, x):
            Slow.now += 0.1 * len(x) * (1 + torch.is_grad_enabled())
            return super().encode(x)

        def decode(self, z):
            Slow.now += 0.1 * len(z) * (1 + torch.is_grad_enabled())
            return super().decode(z)

    for clock in ("monotonic", "perf_counter"):
        monkeypatch.setattr(time, clock, lambda: Slow.now)
    return Slow


@pytest.mark.parametrize("defend", [None, lambda _, x: 0.9 * x])
def test_every_attempt_stops_on_time_and_the_last_gives_the_whole_result(slow, tmp_path, defend):
    slow.defend = defend
    settings, seconds, result = (
        SETTINGS | {"batch_size": 16, "attack": "supervised,output"},
        [],
        None,
    )
    while result is None:
        began = slow.now
        try:
            result = vaeaudit.audit(slow(), DATA, out=tmp_path, time_limit=100, **settings)
        except vaeaudit.Unfinished:
            assert slow.now - began > 90 and len(seconds) < 50
        seconds.append(slow.now - began)
    assert len(seconds) > 2 and max(seconds) < 110
    expected, columns = vaeaudit.audit(slow(), DATA, **settings), ["omega", "anomaly_score"]
    np.testing.assert_allclose(result.summary[columns], expected.summary[columns], rtol=0.01)


def test_the_bar_covers_the_audit_without_the_defence_and_the_checks(slow):
    heard = []
    settings = SETTINGS | {"defence": "noise:0.01", "steps": 4, "attack": "supervised"}
    vaeaudit.audit(slow(), DATA, progress=lambda p: heard.append((p, slow.now)), **settings)
    shares = [progress.share for progress, _ in heard]
    assert shares == sorted(shares) and shares[-1] == pytest.approx(1)
    assert any(p.label.startswith("undefended") and p.share < 0.95 for p, _ in heard)
    assert all(now == slow.now for progress, now in heard if progress.share > 1 - 1e-9)


def test_work_that_is_taken_up_does_not_make_the_rest_look_quick(slow, tmp_path):
    heard = []
    vaeaudit.audit(slow(), DATA, **SETTINGS)
    with pytest.raises(vaeaudit.Unfinished):
        vaeaudit.audit(slow(), DATA, out=tmp_path, time_limit=slow.now * 0.6, **SETTINGS)
    vaeaudit.audit(
        slow(), DATA, out=tmp_path, progress=lambda p: heard.append((p, slow.now)), **SETTINGS
    )
    progress, now = next(pair for pair in heard if pair[0].share > 0.3)
    assert progress.seconds_left > (slow.now - now) / 2
