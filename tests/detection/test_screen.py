"""Few draws far from the threshold must give the alarms that all draws give."""

import numpy as np
import pandas as pd
import pytest
import torch
from torch.distributions import Normal

import vaeaudit
from tests.models import LinearVAE
from vaeaudit.detection.draws import narrowest_first, orthogonal_noise

SMALL = {"attack": "supervised", "references": 12, "targets": 4, "calibration": 100}


class Bent(LinearVAE):
    """No few draws are exact for this decoder."""

    def decode(self, z):
        return super().decode(z + 0.02 * z.square())


class Wild(LinearVAE):
    def decode(self, z):
        return Normal((z + 3 * (40 * z).sin()) @ self.weight.T, self.sigma)


DATA = 3 * LinearVAE().data(400)


@pytest.mark.parametrize(("samples", "latents"), [(8, 3), (8, 10), (32, 128)])
def test_draws_have_the_moments_of_a_gaussian_within_each_block(samples, latents):
    generator = torch.Generator().manual_seed(0)
    order = torch.randperm(latents, generator=generator)
    noise = orthogonal_noise(samples, order, generator)
    assert noise.shape == (samples, latents) and torch.equal(noise[::2], -noise[1::2])
    for block in order.split(samples // 2):
        torch.testing.assert_close(
            noise[:, block].T @ noise[:, block] / samples, torch.eye(len(block))
        )


def test_rounding_does_not_order_latents_of_one_width():
    std = torch.tensor([[1.0, 0.1, 1 - 1e-6, 0.5, 1 + 1e-6]])
    assert narrowest_first(std).tolist() == [1, 3, 0, 2, 4]


@pytest.mark.parametrize("seed", range(4))
def test_the_threshold_and_every_alarm_are_those_of_all_draws(seed):
    model, test = Bent(), 3.5 * LinearVAE().data(3000, seed=2)
    ours = vaeaudit.score(model, DATA, test, seed=seed)
    full = vaeaudit.score(model, DATA, test, seed=seed, anomaly_samples=128)

    assert ours.record.detector.first_samples <= 32 and not full.record.detector.first_samples
    assert ours.record.detector.threshold == pytest.approx(full.record.detector.threshold)
    assert ours.table["anomalous"].equals(full.table["anomalous"])
    error = ours.table["score"] - full.table["score"]
    assert (error.abs() > 1e-4).mean() > 0.5 and error.std() < 0.03 * full.table["score"].std()


def test_a_model_that_few_draws_cannot_score_gets_all():
    ours = vaeaudit.score(Wild(), DATA, DATA[:50])
    full = vaeaudit.score(Wild(), DATA, DATA[:50], screening=False)
    assert ours.record.detector.first_samples is None
    assert ours.table.equals(full.table)


def test_an_audit_keeps_its_auroc_and_does_not_depend_on_the_batch_size():
    ours, batched, full = (
        vaeaudit.audit(Bent(), DATA, **SMALL, **more)
        for more in ({}, {"batch_size": 7}, {"anomaly_samples": 128})
    )
    assert ours.record.detector.first_samples
    for one, other in zip(ours.record.summaries, full.record.summaries, strict=True):
        assert one.auroc.mean == pytest.approx(other.auroc.mean, abs=0.01)
    assert ours.samples["detected"].equals(full.samples["detected"])
    np.testing.assert_allclose(
        ours.samples["anomaly_score"], batched.samples["anomaly_score"], rtol=1e-4
    )


@pytest.mark.parametrize("given", [{}, {"anomaly_samples": 128}])
def test_a_candidate_is_scored_as_its_baseline_was(given):
    baseline = vaeaudit.audit(Bent(), DATA, **SMALL, **given)
    candidate = vaeaudit.audit(Bent(), baseline=baseline)
    assert candidate.record.detector == baseline.record.detector
    pd.testing.assert_series_equal(
        candidate.samples["anomaly_score"], baseline.samples["anomaly_score"]
    )
