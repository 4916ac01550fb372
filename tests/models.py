"""Small models whose posteriors, likelihoods and best attacks have closed forms."""

import torch
from torch.distributions import MultivariateNormal, Normal

import vaeaudit


class LinearVAE(vaeaudit.Adapter):
    """Probabilistic PCA: x = Wz + noise. W has orthogonal columns, so `encode` is exact."""

    def __init__(self, path=None, features=8, latents=3, sigma=0.5, seed=0):
        super().__init__()
        generator = torch.Generator().manual_seed(seed)
        basis = torch.linalg.qr(torch.randn(features, latents, generator=generator)).Q
        self.register_buffer("weight", basis * torch.linspace(3, 1, latents))
        self.input_shape = (features,)
        self.scale = torch.ones(features)
        self.sigma = sigma

    @property
    def variance(self):
        return 1 / (1 + self.weight.square().sum(0) / self.sigma**2)

    @property
    def jacobian(self):
        """The posterior mean is `jacobian @ x`."""
        return self.variance[:, None] * self.weight.T / self.sigma**2

    def marginal(self):
        noise = self.sigma**2 * torch.eye(len(self.weight))
        return MultivariateNormal(
            torch.zeros(len(self.weight)), self.weight @ self.weight.T + noise
        )

    def data(self, count, seed=1):
        generator = torch.Generator().manual_seed(seed)
        z = torch.randn(count, self.weight.shape[1], generator=generator)
        noise = torch.randn(count, len(self.weight), generator=generator)
        return z @ self.weight.T + self.sigma * noise

    def encode(self, x):
        mean = x @ self.jacobian.T
        return Normal(mean, self.variance.sqrt().expand_as(mean))

    def decode(self, z):
        return Normal(z @ self.weight.T, self.sigma)


class TwoGroupVAE(LinearVAE):
    """The same model with its first `split` latents as the top group."""

    groups = 2

    def __init__(self, path=None, split=1, **options):
        super().__init__(**options)
        self.parts = (slice(split), slice(split, None))

    def bottom_up(self, x):
        return [(x @ self.jacobian.T)[:, part] for part in self.parts]

    def top(self, batch):
        return self.weight.new_zeros(batch, len(self.weight))

    def group_prior(self, group, state):
        return Normal(state.new_zeros(len(state), len(self.variance[self.parts[group]])), 1.0)

    def group_posterior(self, group, state, feature):
        return Normal(feature, self.variance[self.parts[group]].sqrt().expand_as(feature))

    def advance(self, group, state, z):
        return state + z @ self.weight[:, self.parts[group]].T

    def decode(self, z):
        return Normal(z, self.sigma)
