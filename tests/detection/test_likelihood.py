"""How a decoder that gives only a mean is scored."""

import math
from functools import cache
from importlib.resources import files

import numpy as np
import pytest
import torch
from torch import nn
from torch.distributions import Bernoulli, Normal
from torch.nn import functional

import vaeaudit
from vaeaudit.model.readings import BernoulliReading

QUICK = {"anomaly_samples": 8, "calibration": 128}
with np.load(files("vaeaudit") / "demo" / "images.npz") as archive:
    IMAGES = functional.avg_pool2d(torch.tensor(archive["images"])[:, None] / 255, 2)
TRAINING, NORMAL, TEST = IMAGES.split([852, 128, 20])


class Sigmoid(vaeaudit.Adapter):
    """A network on [0, 1], shown in the range `bounds`."""

    input_shape = (1, 14, 14)

    def __init__(self, net, bounds=(0.0, 1.0)):
        super().__init__()
        self.net, self.bounds = net, bounds
        self.low, self.span = bounds[0], bounds[1] - bounds[0]

    def encode(self, x):
        mean, log_variance = self.net[0]((x.flatten(1) - self.low) / self.span).chunk(2, dim=1)
        return Normal(mean, torch.exp(0.5 * log_variance))

    def decode(self, z):
        return self.low + self.span * self.net[1](z).sigmoid().view(-1, *self.input_shape)


class Declared(Sigmoid):
    def decode(self, z):
        return Bernoulli(probs=super().decode(z), validate_args=False)


@cache
def trained(loss, beta=1.0):
    torch.manual_seed(0)
    sizes = ((196, 64, 8), (4, 64, 196))
    net = nn.ModuleList(
        nn.Sequential(nn.Linear(a, b), nn.SiLU(), nn.Linear(b, c)) for a, b, c in sizes
    )
    model = Sigmoid(net)
    optimiser = torch.optim.Adam(net.parameters(), lr=3e-3)
    for _ in range(600):
        x = TRAINING[torch.randint(len(TRAINING), (128,))]
        q = model.encode(x)
        error = getattr(functional, loss)(model.decode(q.rsample()), x, reduction="sum")
        optimiser.zero_grad()
        (error + beta * torch.distributions.kl_divergence(q, Normal(0.0, 1.0)).sum()).backward()
        optimiser.step()
    return net


def scored(adapter, change=lambda x: x, **settings):
    scores = vaeaudit.score(adapter, change(NORMAL), change(TEST), **QUICK, **settings)
    return scores.table["score"].to_numpy(), scores.record.detector


def test_a_model_trained_with_bce_gets_the_scores_of_its_own_loss():
    net = trained("binary_cross_entropy")

    scores, detector = scored(Sigmoid(net))

    np.testing.assert_allclose(scores, scored(Declared(net))[0], rtol=1e-4)
    assert detector.likelihood == "bernoulli"
    assert "read as Bernoulli" in detector.notes[0]


def test_a_model_trained_with_the_squared_error_gets_the_scores_of_its_own_loss():
    class Gaussian(Sigmoid):
        def decode(self, z):
            return Normal(super().decode(z), math.sqrt(0.5))

    scores, detector = scored(Sigmoid(trained("mse_loss")))

    np.testing.assert_allclose(scores, scored(Gaussian(trained("mse_loss")))[0], rtol=1e-4)
    assert detector.likelihood == "gaussian"


@pytest.mark.parametrize("loss", ["binary_cross_entropy", "mse_loss"])
@pytest.mark.parametrize("bounds", [(-1.0, 1.0), (0.0, 255.0)])
def test_equivalent_adapters_give_equal_scores(loss, bounds):
    other = Sigmoid(trained(loss), bounds)

    scores, _ = scored(other, lambda x: other.low + other.span * x)

    np.testing.assert_allclose(scores, scored(Sigmoid(trained(loss)))[0], rtol=1e-3)


@pytest.mark.parametrize(("loss", "beta"), [("binary_cross_entropy", 3.0), ("mse_loss", 0.3)])
def test_a_beta_that_mimics_the_other_loss_is_not_taken_for_it(loss, beta):
    with pytest.raises(vaeaudit.InputError, match="--likelihood bernoulli"):
        scored(Sigmoid(trained(loss, beta)))


def test_the_option_settles_what_the_model_does_not_show():
    net = trained("binary_cross_entropy", 3.0)

    scores, _ = scored(Sigmoid(net), likelihood="bernoulli")

    np.testing.assert_allclose(scores, scored(Declared(net))[0], rtol=1e-4)


def test_an_unproved_reading_serves_a_plain_audit_and_nothing_that_rests_on_it():
    model = Sigmoid(trained("binary_cross_entropy", 3.0))
    small = {"references": 3, "targets": 1, **QUICK}

    detector = vaeaudit.audit(model, NORMAL, attack="supervised", **small).record.detector

    assert detector.likelihood.startswith("unproved ")
    for resting in ({"attack": "stealth"}, {"score": "elbo", "threshold": 50}):
        with pytest.raises(vaeaudit.InputError, match="--likelihood"):
            vaeaudit.audit(model, NORMAL, **small, **resting)
    assert scored(model, score="reconstruction")[1].likelihood is None


class Table(vaeaudit.Adapter):
    """Ignores its input, so its −ELBO is the reconstruction term alone."""

    input_shape = (2,)
    scale = torch.tensor([0.01, 1000.0])

    def encode(self, x):
        return Normal(0 * x, 1 + 0 * x)

    def decode(self, z):
        return 0 * z


def test_each_column_of_a_table_counts_in_its_own_unit():
    normal = Table.scale * torch.randn(40, 2, generator=torch.Generator().manual_seed(0))

    scores = vaeaudit.score(Table(), normal, 3 * Table.scale.diag()).table["score"]

    np.testing.assert_allclose(scores, [9 + math.log(math.pi)] * 2, rtol=1e-5)
    with pytest.raises(vaeaudit.InputError, match="bounds"):
        vaeaudit.score(Table(), normal, normal, likelihood="bernoulli")


def test_a_value_beyond_the_range_is_never_likelier_than_its_end():
    reading, p = BernoulliReading(torch.tensor(0.0), torch.tensor(1.0)), torch.linspace(0, 1, 11)

    for end, beyond in ((0.0, -2.0), (1.0, 3.0)):
        at_end = reading.log_prob(p, torch.tensor(end))
        assert (reading.log_prob(p, torch.tensor(beyond)) < at_end).all()
