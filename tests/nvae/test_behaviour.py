"""What the audit relies on, for each of the three likelihoods."""

import pytest
import torch

from tests.nvae.pairs import FASHION, REFERENCE, assert_matches
from vaeaudit.adapters.nvae import NVAE
from vaeaudit.adapters.nvae.cells import Cell
from vaeaudit.adapters.nvae.likelihoods import LogisticMixture
from vaeaudit.model.passes import infer
from vaeaudit.runtime.batching import flat


def seeded(seed=0):
    return torch.Generator().manual_seed(seed)


@pytest.fixture(scope="module", params=["d_cifar_normal", "e_5bit", "h_grouped"])
def adapter(request):
    model = NVAE(str(REFERENCE / f"{request.param}.pt"))
    return model.eval().requires_grad_(False).to("cpu", memory_format=torch.channels_last)


@pytest.fixture
def x(adapter):
    return torch.rand(3, *adapter.input_shape, generator=seeded())


def output_for(adapter, x):
    inference, last = infer(adapter, x), adapter.groups - 1
    state = adapter.advance(last, inference.states[last], inference.posteriors[last].loc)
    return adapter.decode(state)


def test_results_depend_on_neither_the_batch_nor_its_layout(adapter, x):
    together = infer(adapter, x.contiguous(memory_format=torch.channels_last))
    alone = infer(adapter, x[1:2])
    assert_matches(together.code().mean[1:2], alone.code().mean)
    assert_matches(together.reconstruction(2)[1:2], alone.reconstruction(2))


def test_a_batch_too_large_for_the_cache_gives_the_same_images(adapter, x, monkeypatch):
    whole = infer(adapter, x).reconstruction()
    monkeypatch.setattr("vaeaudit.adapters.nvae.adapter.CACHED_VALUES", 10)
    assert_matches(infer(adapter, x).reconstruction(), whole)


def test_states_and_features_can_be_reused(adapter, x):
    state = adapter.top(len(x))
    for group, feature in enumerate(adapter.bottom_up(x)):
        before = state.clone(), feature.clone()
        z = adapter.group_posterior(group, state, feature).loc
        adapter.group_prior(group, state)
        following = adapter.advance(group, state, z)
        torch.testing.assert_close((state, feature), before, rtol=0, atol=0)
        state = following
    assert torch.equal(adapter.decode(state).mean, adapter.decode(state).mean)


def test_bfloat16_gives_float32_distributions_and_nearly_the_same_gradient(adapter, x):
    def gradient():
        code = infer(adapter, x.requires_grad_()).code()
        return torch.autograd.grad(code.mean.square().sum(), x)[0]

    exact = gradient()
    with torch.autocast("cpu", torch.bfloat16):
        rough, output = gradient(), output_for(adapter, x)
        results = [output.mean, output.log_prob(x)]
        results += [q.scale for q in infer(adapter, x).posteriors]
    assert {result.dtype for result in results} == {torch.float32}
    assert torch.cosine_similarity(flat(exact), flat(rough)).min() > 0.99


def test_the_likelihood_is_differentiable_between_pixel_levels(adapter, x):
    output, value = output_for(adapter, x), x.clone().requires_grad_()
    (gradient,) = torch.autograd.grad(output.log_prob(value).sum(), value)
    assert gradient.isfinite().all() and gradient.count_nonzero() > 0.9 * gradient.numel()


def test_the_mixtures_masses_add_up_to_one():
    levels = torch.linspace(0, 1, 8)
    colours = torch.cartesian_prod(levels, levels, levels)[:, :, None, None]
    mixture = LogisticMixture(torch.randn(1, 30, 2, 2, generator=seeded()), bits=3)
    torch.testing.assert_close(mixture.log_prob(colours).exp().sum(0), torch.ones(2, 2))


def test_samples_are_valid_inputs_that_depend_on_the_seed_alone(adapter):
    samples = adapter.sample(40, seeded())
    assert samples.shape == (40, *adapter.input_shape)
    assert samples.min() >= 0 and samples.max() <= 1
    torch.testing.assert_close(adapter.prepare(samples[0]), samples[0])
    assert (adapter.sample(2, seeded()) - samples[:2]).abs().mean() < 1e-4
    assert not torch.equal(adapter.sample(2, seeded(1)), samples[:2])


def test_samples_of_the_trained_example_are_as_bright_and_varied_as_its_data():
    samples = NVAE(str(FASHION)).sample(64, seeded())
    # Fashion-MNIST's pixels have a mean of 0.286 and a standard deviation of 0.353.
    assert samples.mean() == pytest.approx(0.286, abs=0.05)
    # Mean images lack the data's texture, so they vary a little less.
    assert 0.25 < samples.std() < 0.353


def test_a_pass_for_the_top_groups_runs_no_decoder_cell_below_them():
    adapter, ran = NVAE(str(FASHION)), set()
    for name, module in adapter.net.named_modules():
        if isinstance(module, Cell) and not name.startswith("stages"):
            module.register_forward_hook(lambda *_, name=name: ran.add(name.rpartition(".")[0]))
    infer(adapter, torch.zeros(1, 1, 28, 28), 4)
    assert ran == {"descents.0", "descents.1", "descents.2"}
