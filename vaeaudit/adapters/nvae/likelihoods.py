"""What the network's outputs stand for: latent Gaussians, and distributions over images."""

import math

import torch
from torch import Tensor
from torch.distributions import Bernoulli, Distribution, Normal
from torch.nn import functional

from vaeaudit.adapters.nvae.config import Config

SOFT_LIMIT = 5.0
MIN_SIGMA = 0.01
MIN_LOG_SCALE = -7.0
#: In [-1, 1] units: a value beyond these takes the whole tail of a logistic.
DARKEST, BRIGHTEST = -0.999, 0.99
#: A bin with less mass is measured by the density at its centre.
MIN_BIN_MASS = 1e-5


def gaussian(parameters: Tensor) -> Normal:
    """Return the Gaussian whose unclamped means and log-scales are joined along the channels."""
    mean, log_scale = (SOFT_LIMIT * torch.tanh(parameters / SOFT_LIMIT)).chunk(2, dim=1)
    return Normal(mean, log_scale.exp() + MIN_SIGMA, validate_args=False)


def output_channels(config: Config) -> int:
    if config.data.channels == 1:
        return 1
    return 6 if config.num_mixture_dec == 1 else 10 * config.num_mixture_dec


def likelihood(logits: Tensor, config: Config) -> Distribution:
    """Return p(x|z) over images in [0, 1], without the padding."""
    data = config.data
    if data.channels == 1:
        inside = slice(data.padding, data.padding + data.side)
        # Grey values are outside Bernoulli's support, but its formula serves for them too.
        return Bernoulli(logits=logits[..., inside, inside], validate_args=False)
    if config.num_mixture_dec == 1:
        return GaussianImage(logits)
    return LogisticMixture(logits, config.num_x_bits)


class GaussianImage(Distribution):
    """A Gaussian over 2x − 1. As in NVAE's own ELBO, the density has no Jacobian term."""

    def __init__(self, logits: Tensor) -> None:
        self.centred = gaussian(logits)
        super().__init__(self.centred.batch_shape, validate_args=False)

    @property
    def mean(self) -> Tensor:
        return (self.centred.loc.clamp(-1, 1) + 1) / 2

    def log_prob(self, value: Tensor) -> Tensor:
        return self.centred.log_prob(2 * value - 1)


class LogisticMixture(Distribution):
    """For each pixel, a mixture of discretised logistics in which a colour sees those before it."""

    def __init__(self, logits: Tensor, bits: int) -> None:
        batch, channels, height, width = logits.shape
        components = channels // 10
        self.mixing, per_colour = logits.split([components, 9 * components], dim=1)
        # Each is (batch, colour, component, row, column).
        self.location, self.log_scale, self.coupling = per_colour.unflatten(
            1, (3, 3, components)
        ).unbind(2)
        self.half_bin = 1 / (2**bits - 1)
        super().__init__(torch.Size([batch]), torch.Size([3, height, width]), validate_args=False)

    @property
    def mean(self) -> Tensor:
        """Return NVAE's mean image, which averages the components' parameters."""
        weights = self.mixing.softmax(1)[:, None]
        red, green, blue = (weights * self.location).sum(2).unbind(1)
        green_red, blue_red, blue_green = (weights * self.coupling.tanh()).sum(2).unbind(1)
        red = red.clamp(-1, 1)
        green = (green + green_red * red).clamp(-1, 1)
        blue = (blue + blue_red * red + blue_green * green).clamp(-1, 1)
        return (torch.stack([red, green, blue], dim=1) + 1) / 2

    def log_prob(self, value: Tensor) -> Tensor:
        """Return the log-mass of the bin centred on each pixel, (batch, row, column)."""
        y = (2 * value - 1)[:, :, None]
        green_red, blue_red, blue_green = self.coupling.tanh().unbind(1)
        green = green_red * y[:, 0]
        blue = blue_red * y[:, 0] + blue_green * y[:, 1]
        offset = y - self.location - torch.stack([torch.zeros_like(green), green, blue], dim=1)

        log_scale = self.log_scale.clamp(min=MIN_LOG_SCALE)
        sharpness = torch.exp(-log_scale)
        upper = (offset + self.half_bin) * sharpness
        lower = (offset - self.half_bin) * sharpness
        centre = offset * sharpness
        mass = upper.sigmoid() - lower.sigmoid()
        log_density = centre - log_scale - 2 * functional.softplus(centre)
        # The clamp keeps the gradient of the branch that is not taken finite.
        inner = torch.where(
            mass > MIN_BIN_MASS,
            mass.clamp(min=MIN_BIN_MASS).log(),
            log_density + math.log(2 * self.half_bin),
        )
        dark = y < DARKEST
        tail = functional.logsigmoid(torch.where(dark, upper, -lower))
        per_colour = torch.where(dark | (y > BRIGHTEST), tail, inner)
        return (per_colour.sum(1) + self.mixing.log_softmax(1)).logsumexp(1)
