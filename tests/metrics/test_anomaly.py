import math
from dataclasses import replace

import pytest
import torch
from torch.distributions import Laplace, Normal, kl_divergence

from tests.models import LinearVAE, TwoGroupVAE
from vaeaudit.detection.scores import AnomalyScore
from vaeaudit.model.pipeline import Pipeline
from vaeaudit.runtime.batching import Batches


def sampler(model, samples=4000, batch=5000):
    return AnomalyScore(Pipeline(model), samples, 0, Batches(batch))


class WideVAE(LinearVAE):
    """Its posterior is too wide, so the ELBO is no longer tight."""

    def encode(self, x):
        exact = super().encode(x)
        return Normal(exact.loc, 1.5 * exact.scale)


@pytest.mark.parametrize("model", [LinearVAE(), TwoGroupVAE()])
def test_with_the_exact_posterior_both_scores_are_the_marginal_likelihood(model):
    x = model.data(5)
    expected = -model.marginal().log_prob(x)
    torch.testing.assert_close(sampler(model).negative_elbo(x)[:, 0], expected, atol=0.1, rtol=0)
    torch.testing.assert_close(replace(sampler(model, 3), name="log-px")(x), expected)


def test_with_a_wrong_posterior_the_elbo_is_short_by_its_kl_and_importance_sampling_is_not():
    model = WideVAE()
    x = model.data(5)
    exact = -model.marginal().log_prob(x)
    gap = kl_divergence(model.encode(x), LinearVAE.encode(model, x)).sum(dim=1)
    estimate = sampler(model)
    torch.testing.assert_close(estimate.negative_elbo(x)[:, 0], exact + gap, atol=0.15, rtol=0)
    torch.testing.assert_close(replace(estimate, name="log-px")(x), exact, atol=0.06, rtol=0)


def test_a_decoder_that_gives_a_mean_is_a_gaussian_of_variance_one_half():
    class MeanOnly(LinearVAE):
        def decode(self, z):
            return super().decode(z).mean

    model = MeanOnly(sigma=math.sqrt(0.5))
    x = model.data(5)
    expected = -model.marginal().log_prob(x)
    torch.testing.assert_close(replace(sampler(model, 3), name="log-px")(x), expected)


def test_a_prior_that_is_not_gaussian_has_its_kl_sampled():
    class LaplacePrior(LinearVAE):
        def prior(self):
            return Laplace(0.0, 1.0)

    model, x = LaplacePrior(), LinearVAE().data(5)
    q = model.encode(x)
    change = (kl_divergence(q, model.prior()) - kl_divergence(q, Normal(0.0, 1.0))).sum(dim=1)
    expected = change - model.marginal().log_prob(x)
    torch.testing.assert_close(sampler(model).negative_elbo(x)[:, 0], expected, atol=0.1, rtol=0)


def test_skipping_the_lower_group_draws_it_from_the_prior_and_adds_no_kl():
    model = TwoGroupVAE()
    x = model.data(5)
    q, top, rest = model.encode(x), model.weight[:, :1], model.weight[:, 1:]
    squares = (x - q.loc[:, :1] @ top.T).square().sum(dim=1)
    squares += model.variance[0] * top.square().sum() + rest.square().sum()
    fit = squares / (2 * model.sigma**2) + 4 * math.log(math.tau * model.sigma**2)
    expected = fit + kl_divergence(q, Normal(0.0, 1.0))[:, 0]
    curve = sampler(model).negative_elbo(x, (0, 1))
    torch.testing.assert_close(curve[:, 1], expected, atol=0, rtol=0.03)
    for k in (0, 1):
        torch.testing.assert_close(sampler(model).negative_elbo(x, (k,))[:, 0], curve[:, k])


@pytest.mark.parametrize("batch", [1, 7, 100])
def test_a_score_depends_neither_on_batch_size_nor_on_the_other_inputs(batch):
    model = TwoGroupVAE()
    x = model.data(6)
    together = sampler(model, 8).negative_elbo(x, (0, 1))
    torch.testing.assert_close(sampler(model, 8, batch).negative_elbo(x[2:], (0, 1)), together[2:])
