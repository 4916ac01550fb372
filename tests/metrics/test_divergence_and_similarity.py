import numpy as np
import pytest
import torch
from pytorch_msssim import ms_ssim
from scipy.signal import convolve2d
from torch.distributions import Normal, kl_divergence

from vaeaudit.model.codes import GaussianCode
from vaeaudit.model.similarity import msssim
from vaeaudit.search.fast_msssim import fast_msssim


def random(*shape, seed=0):
    return torch.rand(shape, generator=torch.Generator().manual_seed(seed))


@pytest.mark.parametrize("seed", range(5))
def test_skl_agrees_with_torch_distributions(seed):
    mean_p, log_p, mean_q, log_q = 6 * random(4, 7, 5, seed=seed).double() - 3
    p, q = Normal(mean_p, log_p.exp()), Normal(mean_q, log_q.exp())
    expected = (kl_divergence(p, q) + kl_divergence(q, p)).sum(dim=1) / 2
    torch.testing.assert_close(
        GaussianCode(p.loc, p.scale).distance(GaussianCode(q.loc, q.scale)), expected
    )


@pytest.mark.parametrize("shape", [(1, 161, 161), (3, 177, 200)])
def test_msssim_equals_the_library_above_160_pixels(shape):
    a = random(2, *shape)
    b = (a + 0.3 * random(2, *shape, seed=1)).clamp(0, 1)
    torch.testing.assert_close(msssim(a, b), ms_ssim(a, b, data_range=1, size_average=False))


@pytest.mark.parametrize("side", [2, 3, 8, 28, 64])
def test_msssim_and_its_gradient_are_finite_on_constant_and_inverted_images(side):
    image = random(1, 3, side, side)
    a = torch.cat([image, image, 0 * image, 0 * image])
    b = torch.cat([1 - image, 0 * image, 0 * image, 0 * image + 1]).requires_grad_()
    values = msssim(a, b)
    assert ((values >= 0) & (values <= 1)).all()
    assert torch.autograd.grad(values.sum(), b)[0].isfinite().all()
    assert msssim(a, a).tolist() == [1, 1, 1, 1]


def test_msssim_falls_as_noise_grows():
    image = torch.linspace(0, 1, 28).expand(1, 1, 28, 28)
    noise = random(1, 1, 28, 28) - 0.5
    values = [float(msssim(image, image + size * noise)) for size in (0.05, 0.2, 0.8)]
    assert 1 > values[0] > values[1] > values[2] > 0


def test_msssim_loses_no_precision_on_a_large_image():
    image = torch.rand(1, 1, 700, 700, generator=torch.Generator().manual_seed(0))
    assert float(msssim(image, image)) == pytest.approx(1, abs=1e-6)


def by_the_documented_rule(a, b):
    """MS-SSIM of two grey images from SciPy's filter, in float64."""
    terms, weights = [], [0.0448, 0.2856, 0.3001, 0.2363, 0.1333]
    for _ in weights:
        window = min(11, len(a) - 1 + len(a) % 2)
        taps = np.exp(-((np.arange(window) - window // 2) ** 2) / 4.5)
        kernel = np.outer(taps, taps) / taps.sum() ** 2
        ma, mb, aa, bb, ab = (convolve2d(v, kernel, "valid") for v in (a, b, a * a, b * b, a * b))
        contrast = (2 * (ab - ma * mb) + 0.03**2) / (aa - ma**2 + bb - mb**2 + 0.03**2)
        whole = contrast * (2 * ma * mb + 0.01**2) / (ma**2 + mb**2 + 0.01**2)
        terms.append(contrast.mean())
        if len(a) <= 2:
            break
        half = (len(a) + 1) // 2
        a, b = (np.pad(v, (len(v) % 2, 0)).reshape(half, 2, half, 2).mean((1, 3)) for v in (a, b))
    powers = np.array(weights[: len(terms)]) * sum(weights) / sum(weights[: len(terms)])
    return np.prod(np.array([*terms[:-1], whole.mean()]) ** powers)


@pytest.mark.parametrize("side", [8, 28, 32, 64, 256])
def test_the_reported_msssim_follows_the_rule_and_the_searchs_form_equals_it(side):
    a, noise = torch.rand(2, 3, 2, side, side, generator=torch.Generator().manual_seed(side))
    b = 0.7 * a + 0.3 * noise
    channels = zip(a[0].double().numpy(), b[0].double().numpy(), strict=True)

    assert msssim(a, b)[0] == pytest.approx(
        np.mean([by_the_documented_rule(*c) for c in channels]), abs=2e-5
    )
    torch.testing.assert_close(fast_msssim(a, b), msssim(a, b), atol=2e-5, rtol=0)
