"""The adapter computes what the official implementation computed."""

import pytest
import torch
from safetensors.torch import load_file
from torch.distributions import kl_divergence

from tests.nvae.pairs import FASHION, REFERENCE, assert_matches
from vaeaudit.adapters.nvae import NVAE
from vaeaudit.adapters.nvae.likelihoods import LogisticMixture
from vaeaudit.model.passes import infer
from vaeaudit.runtime.batching import flat

NAMES = [
    "a_mnist",
    "b_celeba64",
    "c_cifar_old",
    "d_cifar_normal",
    "e_5bit",
    "f_vanilla",
    "g_res_elu",
    "h_grouped",
    "fashion_small",
]


@pytest.fixture(scope="module", params=NAMES)
def pair(request):
    name = request.param
    folder = REFERENCE
    if not (folder / f"{name}.expected.safetensors").exists():
        folder = request.getfixturevalue("shared") / "nvae"
    adapter = NVAE(str(FASHION if name == "fashion_small" else folder / f"{name}.pt"))
    return adapter, load_file(folder / f"{name}.expected.safetensors")


def unpadded(images):
    return images[..., 2:30, 2:30] if images.shape[1] == 1 else images


def noisy_pass(adapter, x, expected, inferred):
    """Draw the top `inferred` groups from the posterior and the rest from the prior."""
    features, state = adapter.bottom_up(x), adapter.top(len(x))
    found, kl, log_q, log_p = {}, [], 0, 0
    for g in range(adapter.groups):
        p = adapter.group_prior(g, state)
        q = adapter.group_posterior(g, state, features[g]) if g < inferred else p
        u = q.loc + q.scale * expected[f"eps.{g}"]
        flowed = adapter.flow(g, u) if g < inferred else None
        z, log_determinant = flowed or (u, 0)
        own, prior = flat(q.log_prob(u)).sum(1) - log_determinant, flat(p.log_prob(z)).sum(1)
        kl.append(own - prior if flowed else flat(kl_divergence(q, p)).sum(1))
        log_q, log_p = log_q + own, log_p + prior
        found |= {f"q_mu.{g}": q.loc, f"q_sigma.{g}": q.scale, f"z.{g}": z}
        found |= {f"p_mu.{g}": p.loc, f"p_sigma.{g}": p.scale}
        state = adapter.advance(g, state, z)
    output = adapter.decode(state)
    return found | {
        "kl": torch.stack(kl, dim=1),
        "log_q": log_q,
        "log_p": log_p,
        "logits": adapter.net.output(state),
        "mean": output.mean,
        "log_px": flat(output.log_prob(x)).sum(1),
    }


def test_a_pass_through_every_posterior_matches(pair):
    adapter, expected = pair
    assert adapter.groups == expected["kl"].shape[1]
    found = noisy_pass(adapter, unpadded(expected["x"]), expected, adapter.groups)
    for name, value in found.items():
        assert_matches(value, unpadded(expected[name]) if name == "mean" else expected[name], name)


def test_a_pass_that_continues_from_the_prior_matches(pair):
    adapter, expected = pair
    found = noisy_pass(adapter, unpadded(expected["x"]), expected, 2)
    assert_matches(found["logits"], expected["top2.logits"])


def test_the_gradient_of_the_top_posteriors_matches(pair):
    adapter, expected = pair
    x = unpadded(expected["x"]).clone().requires_grad_()
    found = noisy_pass(adapter, x, expected, 2)
    top = range(min(2, adapter.groups))
    scalar = sum(found[f"q_{part}.{g}"].square().sum() for g in top for part in ("mu", "sigma"))
    assert_matches(scalar[None], expected["grad_scalar_value"])
    (gradient,) = torch.autograd.grad(scalar, x)
    assert_matches(gradient, unpadded(expected["grad_x"]))
    # Some gradients are far below 1, where the tolerance above would let zeros through.
    assert (gradient - unpadded(expected["grad_x"])).norm() < 1e-3 * gradient.norm()


def test_the_audits_noise_free_passes_match(pair):
    adapter, expected = pair
    x = unpadded(expected["x"])
    for g, posterior in enumerate(infer(adapter, x).posteriors):
        assert_matches(posterior.loc, expected[f"zero.q_mu.{g}"])
        assert_matches(posterior.scale, expected[f"zero.q_sigma.{g}"])
    for name, k in (("top1", 1), ("top2", min(2, adapter.groups)), ("all", None)):
        image = infer(adapter, x, k).reconstruction()
        assert_matches(image, unpadded(expected[f"zero.mean.{name}"]), name)


@pytest.mark.parametrize("bits", [8, 5])
def test_the_mixture_matches_in_all_four_cases_with_finite_gradients(bits):
    cases = load_file(REFERENCE / "mixture_cases.safetensors")
    logits, x = cases["logits"].requires_grad_(), cases[f"x.{bits}bit"].requires_grad_()
    mixture = LogisticMixture(logits, bits)
    assert_matches(mixture.log_prob(x), cases[f"log_prob.{bits}bit"])
    assert_matches(mixture.mean, cases["mean"])
    for gradient in torch.autograd.grad(mixture.log_prob(x).sum(), [logits, x]):
        assert gradient.isfinite().all() and gradient.any()
