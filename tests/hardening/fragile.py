"""Models that are easy to fool for a known reason.

The data lie in a plane. The encoder reads them exactly, but is also steep across the plane, where
no data ever were. Without that slope, no change moves the reconstruction by more than its own size.
"""

import torch
from torch import nn
from torch.distributions import Normal

import vaeaudit

FEATURES, LATENTS = 12, 2
_generator = torch.Generator().manual_seed(0)
_basis = torch.linalg.qr(torch.randn(FEATURES, FEATURES, generator=_generator)).Q
PLANE, ACROSS = _basis[:, :LATENTS], _basis[:, LATENTS : 2 * LATENTS]
#: Audits that take a moment.
QUICK = {"references": 6, "attack": "output", "steps": 24, "anomaly": False, "updates": 120}


def rows(count=400, seed=0):
    generator = torch.Generator().manual_seed(seed)
    flat = torch.randn(count, LATENTS, generator=generator) @ PLANE.T
    return 2.5 * flat + 0.01 * torch.randn(count, FEATURES, generator=generator)


class Point(nn.Module):
    def __init__(self, steepness=4.0):
        super().__init__()
        self.encoder, self.decoder = nn.Linear(FEATURES, LATENTS), nn.Linear(LATENTS, FEATURES)
        with torch.no_grad():
            self.encoder.weight.copy_((PLANE + steepness * ACROSS).T)
            self.decoder.weight.copy_(PLANE)
            self.encoder.bias.zero_()
            self.decoder.bias.zero_()

    def forward(self, x):
        return self.decoder(self.encoder(x))


class Gaussian(Point):
    def __init__(self, steepness=4.0):
        super().__init__(steepness)
        self.log_std = nn.Parameter(torch.full((LATENTS,), -1.0))

    def forward(self, x):
        mean = self.encoder(x)
        return self.decoder(mean + self.log_std.exp() * torch.randn_like(mean))


class Fragile(vaeaudit.Adapter):
    input_shape = (FEATURES,)

    def __init__(self, path=None, steepness=4.0):
        super().__init__()
        self.net = Gaussian(steepness)
        self.scale = torch.ones(FEATURES)
        if path:
            vaeaudit.load_weights(self.net, vaeaudit.read_weights(path), path)

    def encode(self, x):
        mean = self.net.encoder(x)
        return Normal(mean, self.net.log_std.exp().expand_as(mean))

    def decode(self, z):
        return Normal(self.net.decoder(z), 0.1)


class Quantised(Fragile):
    def encode(self, x):
        return self.net.encoder(x)

    def quantise(self, h):
        return (2 * h).round() / 2, (2 * h).round().long()


class Conditional(Fragile):
    def encode(self, x, y):
        return super().encode(x - y[:, None])

    def decode(self, z, y):
        return Normal(self.net.decoder(z) + y[:, None], 0.1)


class Series(Fragile):
    input_shape = (FEATURES, 4)

    def encode(self, x):
        return super().encode(x.transpose(1, 2))

    def decode(self, z):
        return Normal(self.net.decoder(z).transpose(1, 2), 0.1)


class Tied(Fragile):
    def encode(self, x):
        return x @ self.net.decoder.weight


class SecretlyTied(Fragile):
    def decode(self, z):
        return Normal(z @ self.net.encoder.weight.detach(), 0.1)
