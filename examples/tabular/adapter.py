"""A small VAE for rows of measurements, and its adapter."""

import torch
from torch import Tensor, nn
from torch.distributions import Normal

import vaeaudit


class TabularVAE(nn.Module):
    """Works on standardised rows, and keeps the scaler of its training data as buffers."""

    center: Tensor
    spread: Tensor

    def __init__(self, feature_names: list[str], hidden: int, latents: int) -> None:
        super().__init__()
        width = len(feature_names)
        self.register_buffer("center", torch.zeros(width))
        self.register_buffer("spread", torch.ones(width))
        self.encoder = nn.Sequential(
            nn.Linear(width, hidden), nn.SiLU(), nn.Linear(hidden, 2 * latents)
        )
        self.decoder = nn.Sequential(
            nn.Linear(latents, hidden), nn.SiLU(), nn.Linear(hidden, width)
        )
        self.log_noise = nn.Parameter(torch.zeros(width))

    def posterior(self, standardised: Tensor) -> Normal:
        mean, log_variance = self.encoder(standardised).chunk(2, dim=1)
        return Normal(mean, torch.exp(0.5 * log_variance))

    def likelihood(self, z: Tensor) -> Normal:
        return Normal(self.decoder(z), self.log_noise.exp())


class TabularAdapter(vaeaudit.Adapter):
    """Takes rows in their own units, as the CSV files hold them."""

    def __init__(self, path: str) -> None:
        super().__init__()
        options = vaeaudit.read_checkpoint(path)["hyper_parameters"]
        self.net = TabularVAE(**options)
        vaeaudit.load_weights(self.net, vaeaudit.read_weights(path), str(path))
        self.feature_names = options["feature_names"]
        self.input_shape = (len(self.feature_names),)
        # A budget of 1 is then one standard deviation of the training data.
        self.scale = self.net.spread

    def encode(self, x: Tensor) -> Normal:
        return self.net.posterior((x - self.net.center) / self.net.spread)

    def decode(self, z: Tensor) -> Normal:
        standardised = self.net.likelihood(z)
        return Normal(
            self.net.center + self.net.spread * standardised.loc,
            self.net.spread * standardised.scale,
        )
