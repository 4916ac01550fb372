"""The two likelihoods that a decoder's mean can stand for. Neither depends on the input's units."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

#: A float32 sigmoid says nothing of a probability that is nearer to 1 than this.
_SATURATED = torch.finfo(torch.float32).eps


@dataclass(frozen=True)
class GaussianReading:
    """The squared error, as a Gaussian with σ = 1/√2 in units of `scale`."""

    scale: Tensor | float = 1.0
    name = "gaussian"

    def log_prob(self, mean: Tensor, x: Tensor) -> Tensor:
        return -((x - mean) / self.scale).square() - 0.5 * math.log(math.pi)


@dataclass(frozen=True)
class BernoulliReading:
    """Binary cross-entropy, with `low` as 0 and `high` as 1."""

    low: Tensor
    high: Tensor
    name = "bernoulli"

    def share(self, values: Tensor) -> Tensor:
        return (values - self.low) / (self.high - self.low).where(self.high > self.low, 1.0)

    def probability(self, mean: Tensor) -> Tensor:
        return self.share(mean).clamp(_SATURATED, 1 - _SATURATED)

    def log_prob(self, mean: Tensor, x: Tensor) -> Tensor:
        p, share = self.probability(mean), self.share(x)
        wanted = share.clamp(0, 1)
        # Where the range is open, the plain formula would reward a value beyond 0 or 1.
        beyond = (share - wanted).abs() * math.log(_SATURATED)
        return wanted * p.log() + (1 - wanted) * (-p).log1p() + beyond


Reading = GaussianReading | BernoulliReading
