"""Small autoencoders in many styles. `truth` and `output` say what a written adapter would."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import nn
from torch.autograd import Variable
from torch.distributions import Bernoulli, Independent, MultivariateNormal, Normal
from torch.nn import functional

SIDE, PIXELS, LATENTS = 8, 64, 3


def mlp(inputs, outputs):
    return nn.Sequential(nn.Linear(inputs, 32), nn.ReLU(inplace=True), nn.Linear(32, outputs))


def down(inputs, outputs):
    return nn.Sequential(
        nn.Conv2d(inputs, 8, 4, 2, 1), nn.BatchNorm2d(8), nn.ELU(), nn.Conv2d(8, outputs, 4, 2, 1)
    )


def up(inputs, outputs):
    return nn.Sequential(
        nn.ConvTranspose2d(inputs, 8, 4, 2, 1), nn.ELU(), nn.ConvTranspose2d(8, outputs, 4, 2, 1)
    )


class Base(nn.Module):
    """Each style is trained on `black + (white - black) * images`, through `truth` and `output`."""

    black, white, logits, channels = 0, 1, False, 1

    def __init__(self, latents=LATENTS):
        super().__init__()
        self.a, self.b = mlp(PIXELS, 2 * latents), mlp(latents, PIXELS)

    def halves(self, x):
        return self.a(x.flatten(1)).chunk(2, dim=1)

    def truth(self, x):
        mean, log_variance = self.halves(x)
        return mean, (0.5 * log_variance).exp()

    def output(self, z):
        return self.b(z).sigmoid()


class Classic(Base):
    def encode(self, x):
        return self.a(x).chunk(2, dim=1)

    def reparameterize(self, mu, logvar):
        std = torch.exp(0.5 * logvar)
        return mu + torch.randn_like(std) * std

    def forward(self, x):
        mu, logvar = self.encode(x.view(-1, PIXELS))
        return self.output(self.reparameterize(mu, logvar)), mu, logvar


class OldVariable(Base):
    def forward(self, x):
        mu, logvar = self.halves(x)
        std = logvar.mul(0.5).exp_()
        eps = Variable(std.data.new(std.size()).normal_())
        return self.output(eps.mul(std).add_(mu)).view(x.size()), mu, logvar


class SamplesInTraining(Base):
    def forward(self, x):
        mu, std = self.truth(functional.dropout(x, 0.2, self.training))
        z = mu + std * Variable(torch.FloatTensor(std.size()).normal_()) if self.training else mu
        return mu, std, self.output(z)


class LogSigmaFirst(Base):
    def truth(self, x):
        log_sigma, mean = self.halves(x)
        return mean, log_sigma.exp()

    def forward(self, x):
        log_sigma, mean = self.a(x).split(LATENTS, dim=-1)
        z = mean + log_sigma.exp() * torch.randn(x.size(0), LATENTS).to(x.device)
        return log_sigma, self.output(z), mean


class KeepsItsKl(Base):
    def __init__(self):
        super().__init__()
        self.noise = Normal(0, 1)

    def forward(self, x):
        mu, sigma = self.truth(x)
        self.kl = (sigma**2 + mu**2 - sigma.log() - 0.5).sum()
        return self.output(mu + sigma * self.noise.sample(mu.shape)).reshape(-1, 1, SIDE, SIDE)


class Logits(Base):
    logits = True

    def output(self, z):
        return self.b(z)

    def forward(self, x):
        mu, std = self.truth(x)
        return {"mu": mu, "recon": self.b(torch.normal(mu, std)).view_as(x)}


class LossOnly(Logits):
    def forward(self, x):
        mu, std = self.truth(x)
        logits = self.b(Normal(mu, std).rsample())
        loss = functional.binary_cross_entropy_with_logits(logits, x.flatten(1), reduction="sum")
        return loss / len(x)


class Distributions(Logits):
    def truth(self, x):
        mean, raw = self.halves(x)
        return mean, functional.softplus(raw) + 1e-4

    def forward(self, x):
        q = Independent(Normal(*self.truth(x)), 1)
        return q, Independent(Bernoulli(logits=self.b(q.rsample((1,))[0])), 1)


@dataclass
class Result:
    z: torch.Tensor
    reconstruction: torch.Tensor


class Multivariate(Base):
    def forward(self, x, compute_loss=True):
        mean, std = self.truth(x)
        z = MultivariateNormal(mean, scale_tril=torch.diag_embed(std)).rsample()
        return Result(z, self.output(z))


class Lightning(Base):
    def forward(self, z):
        return self.output(z)

    def training_step(self, batch, batch_idx):
        x, _ = batch
        z = Normal(*self.truth(x)).rsample()
        return functional.mse_loss(self(z), x.view(len(x), -1))


class Flag(Base):
    def forward(self, x, sample_posterior=False):
        mean, std = self.truth(x)
        return self.output(
            torch.addcmul(mean, std, torch.randn_like(std)) if sample_posterior else mean
        )


class Squeezes(Base):
    def forward(self, x):
        mean, std = (part[:, :, None, None].squeeze() for part in self.truth(x))
        z = mean + std * torch.empty_like(std).normal_(0, 1)
        return self.output(z.view(z.size(0), -1))


class Signed(Classic):
    black = -1

    def output(self, z):
        return self.b(z).tanh()


class TanhOnUnit(Signed):
    black = 0


class LinearOnUnit(Classic):
    def output(self, z):
        return self.b(z)


class LinearOnSigned(LinearOnUnit):
    black = -1


class Normalised(LinearOnUnit):
    black, white = -0.2 / 0.27, 0.8 / 0.27


class TwoHeads(LinearOnUnit):
    def __init__(self):
        super().__init__()
        self.spread = nn.Linear(LATENTS, PIXELS)

    def forward(self, x):
        z = Normal(*self.truth(x)).rsample()
        return self.spread(z), self.b(z)


class Spatial(Base):
    channels, black = 3, -1

    def __init__(self):
        nn.Module.__init__(self)
        self.a, self.b = down(3, 4), up(2, 3)

    def truth(self, x):
        mean, log_variance = self.a(x).chunk(2, dim=1)
        return mean, torch.exp(0.5 * log_variance.clamp(-30, 20))

    def output(self, z):
        return self.b(z).tanh()

    def forward(self, x):
        mean, std = self.truth(x)
        return [self.output(mean + std * torch.randn(mean.shape)), x, mean, std]


class Convolutional(Base):
    def __init__(self):
        nn.Module.__init__(self)
        self.a = nn.Sequential(down(1, 8), nn.Flatten(), nn.Dropout(0.1), nn.Linear(32, 6))
        self.b = nn.Sequential(nn.Linear(3, 32), nn.Unflatten(1, (8, 2, 2)), up(8, 1))

    def halves(self, x):
        both = self.a(x)
        return both[:, :LATENTS], both[:, LATENTS:]

    def forward(self, x):
        z = Normal(*self.truth(x)).sample()
        return self.output(z), z


class NoForward(Base):
    def encode(self, x):
        return Normal(*self.truth(x))

    def decode(self, z):
        return self.output(z)


class Unsampled(NoForward):
    def encode(self, x):
        return self.halves(x)

    def forward(self, x):
        return self.decode(self.encode(x)[0])


class WrittenOutLoss(Base):
    def __init__(self):
        super().__init__()
        self.zero = torch.zeros(1).cuda()

    def forward(self, x, samples=5):
        mean, std = self.truth(x)
        noise = nn.init.normal_(torch.empty(samples, *std.shape)).to("cuda")
        p, x = self.output(mean + std * noise), x.flatten(1)
        return -(x * torch.log(p + 1e-8) + (1 - x) * torch.log(1 - p + 1e-8)).sum()


VAES = [
    *(Classic, OldVariable, SamplesInTraining, LogSigmaFirst, KeepsItsKl, Logits, LossOnly),
    *(Distributions, Multivariate, Lightning, Flag, Squeezes, Signed, TanhOnUnit, LinearOnUnit),
    *(LinearOnSigned, TwoHeads, Spatial, Convolutional, NoForward, WrittenOutLoss),
]


class Plain(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder, self.decoder = mlp(PIXELS, LATENTS), mlp(LATENTS, PIXELS)

    def forward(self, x):
        code = self.encoder(x + 0.1 * torch.randn_like(x) if self.training else x)
        return self.decoder(code).sigmoid()


class Quantised(nn.Module):
    def __init__(self, straight_through=True):
        super().__init__()
        self.encoder, self.decoder, self.book = down(1, 4), up(4, 1), nn.Embedding(16, 4)
        self.book.weight.data *= 0.1
        self.straight_through = straight_through

    def forward(self, x):
        h = self.encoder(x).permute(0, 2, 3, 1).contiguous()
        flat, book = h.view(-1, 4), self.book.weight
        distances = (flat**2).sum(1, keepdim=True) + (book**2).sum(1) - 2 * flat @ book.t()
        chosen = torch.zeros(len(flat), 16).scatter_(1, distances.argmin(1).unsqueeze(1), 1)
        z = (chosen @ book).view(h.shape)
        loss = functional.mse_loss(z.detach(), h)
        z = h + (z - h).detach() if self.straight_through else z
        return loss, self.decoder(z.permute(0, 3, 1, 2)).sigmoid()


class Conditional(nn.Module):
    def __init__(self, takes_labels=True):
        super().__init__()
        self.a, self.b = mlp(PIXELS + 5, 2 * LATENTS), mlp(LATENTS + 5, PIXELS)
        self.takes_labels = takes_labels

    def forward(self, x, c):
        c = functional.one_hot(c, 5) if self.takes_labels else c
        mean, log_variance = self.a(torch.cat([x, c], 1)).chunk(2, 1)
        z = mean + (log_variance / 2).exp() * torch.randn_like(mean)
        return self.b(torch.cat([z, c], 1)).sigmoid(), mean, log_variance


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.rnn, self.head = nn.LSTM(2, 8, batch_first=True), nn.Linear(8, 2 * LATENTS)
        self.back, self.out = nn.GRU(LATENTS, 8, batch_first=True), nn.Linear(8, 2)

    def forward(self, x):
        mean, log_variance = self.head(self.rnn(x)[1][0][-1]).chunk(2, 1)
        z = mean + (log_variance / 2).exp() * torch.randn_like(mean)
        return self.out(self.back(z[:, None].repeat(1, x.size(1), 1))[0])


class Skips(Base):
    def forward(self, x):
        return self.output(Normal(*self.truth(x)).rsample()) * self.a(x.flatten(1))[:, :1]


class Hierarchical(Base):
    def forward(self, x):
        z = Normal(*self.truth(x)).rsample()
        return self.output(Normal(z.tanh(), 0.5).rsample())


class FullCovariance(Base):
    def forward(self, x):
        mean, std = self.truth(x)
        lower = torch.diag_embed(std) + torch.ones(LATENTS, LATENTS).tril(-1)
        return self.output(MultivariateNormal(mean, scale_tril=lower).rsample())


class NumpyNoise(Base):
    def forward(self, x):
        mean, std = self.truth(x)
        return self.output(mean + std * torch.Tensor(np.random.normal(size=mean.shape)))


class Residual(Plain):
    def forward(self, x):
        return x + super().forward(x)


class UniformNoise(Base):
    def forward(self, x):
        mean, std = self.truth(x)
        return self.output(mean + std * torch.rand_like(std))
