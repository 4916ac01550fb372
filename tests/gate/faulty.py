"""The demo model behind adapters that hide damage from an attack."""

import torch
from torch.distributions import Normal

from vaeaudit.adapters.beta_vae import BetaVAE


class Collapsed(BetaVAE):
    def encode(self, x):
        posterior = super().encode(x)
        return Normal(0 * posterior.loc, 1 + 0 * posterior.scale)


class Rounding(BetaVAE):
    def encode(self, x):
        return super().encode(torch.round(x * 255) / 255)


class SometimesNaN(BetaVAE):
    def encode(self, x):
        posterior = super().encode(x)
        bright = x.flatten(1).mean(dim=1, keepdim=True) > 0.3
        mean = posterior.loc + torch.where(bright, torch.nan, 0.0)
        return Normal(mean, posterior.scale, validate_args=False)
