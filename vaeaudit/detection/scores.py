"""Anomaly scores from the model's likelihood, in nats. Every input gets the same seeded noise,
so a score depends on the input alone and differences between inputs hold little of that noise."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor
from torch.distributions import Normal

from vaeaudit.detection.readings import GaussianReading, Reading
from vaeaudit.errors import InputError
from vaeaudit.model.adapter import Adapter
from vaeaudit.model.pipeline import as_gaussian, decoded, draw_from, flat, infer
from vaeaudit.model.similarity import squared_error
from vaeaudit.runtime.batching import Batches
from vaeaudit.runtime.hardware import half_precision
from vaeaudit.runtime.randomness import generator_for


@dataclass(frozen=True)
class Sampler:
    """Estimates bounds on −log p(x) from `samples` draws of the latents."""

    adapter: Adapter
    samples: int
    #: What the noise is seeded by.
    seed: object
    #: Batches of draws.
    batches: Batches
    #: Run the top-down pass in bfloat16.
    half: bool = False
    #: Pair each draw with its negative, which cancels the error that is linear in the noise.
    mirrored: bool = False
    #: The likelihood of a decoder that gives only a mean.
    reading: Reading = field(default_factory=GaussianReading)
    _noise: dict[int, Tensor] = field(default_factory=dict, init=False, repr=False)

    def negative_elbo(self, x: Tensor, skips: Sequence[int] = (0,)) -> Tensor:
        """Return −L^{>k} for each k in the ascending `skips`, shape (batch, skips)."""
        return self._costs(x, skips, analytic=True).mean(dim=1)

    def negative_log_likelihood(self, x: Tensor) -> Tensor:
        """Return −log p(x) by importance sampling from the posterior, shape (batch,)."""
        costs = self._costs(x, (0,), analytic=False)[:, :, 0]
        return math.log(self.samples) - torch.logsumexp(-costs, dim=1)

    def _costs(self, x: Tensor, skips: Sequence[int], *, analytic: bool) -> Tensor:
        def of_inputs(part: slice) -> Tensor:
            inputs = x[part]
            features = self.adapter.bottom_up(inputs)
            pairs = torch.arange(len(inputs) * self.samples, device=x.device)

            def of_draws(some: slice) -> Tensor:
                rows, draws = pairs[some] // self.samples, pairs[some] % self.samples
                with half_precision(x.device, self.half):
                    chosen = [feature[rows] for feature in features]
                    return self._descend(inputs[rows], chosen, draws, skips, analytic)

            costs = self.batches.map(of_draws, len(pairs), cost=len(skips))
            return costs.view(len(inputs), self.samples, len(skips))

        # The bottom-up pass runs once for all draws, so it can take more inputs at a time.
        return self.batches.map(of_inputs, len(x), cost=min(self.samples, 4))

    def _descend(
        self, x: Tensor, features: list[Tensor], draws: Tensor, skips: Sequence[int], analytic: bool
    ) -> Tensor:
        """Return KL − log p(x|z) of one draw for each row of `x`, shape (batch, skips).

        One trunk follows the posterior. At each k a branch leaves it to follow the prior, and
        all branches go down together as one batch.
        """
        adapter = self.adapter
        trunk = adapter.top(len(x))
        divergence = x.new_zeros(len(x))
        branches: list[Tensor] = []
        divergences: list[Tensor] = []
        for group in range(adapter.groups):
            below = adapter.groups - group - 1
            if branches:
                state = torch.cat(branches)
                prior = adapter.group_prior(group, state)
                if below < skips[0]:
                    # Only a posterior tells the shape of a group whose prior is scalar.
                    posterior = adapter.group_posterior(group, branches[0], features[group])
                    self._noise_for(group, posterior)
            if below >= skips[0]:
                posterior = adapter.group_posterior(group, trunk, features[group])
                noise = self._noise_for(group, posterior)[draws]
                z, cost = self._infer(group, trunk, posterior, noise, analytic)
                trunk, divergence = adapter.advance(group, trunk, z), divergence + cost
            if branches:
                noise = self._noise[group][draws.repeat(len(divergences))]
                branches = list(
                    adapter.advance(group, state, draw_from(prior, noise)).split(len(x))
                )
            if below in skips:
                branches.insert(0, trunk)
                divergences.insert(0, divergence)
        state, wanted = torch.cat(branches), torch.cat([x] * len(skips))
        output = decoded(adapter, state)
        if isinstance(output, Tensor):
            log_prob = self.reading.log_prob(output, wanted)
        else:
            log_prob = output.log_prob(wanted)
        fit = flat(log_prob).float().sum(dim=1)
        return (torch.cat(divergences) - fit).view(len(skips), len(x)).T

    def _infer(
        self, group: int, state: Tensor, posterior: Normal, noise: Tensor, analytic: bool
    ) -> tuple[Tensor, Tensor]:
        mean, std = posterior.loc.float(), posterior.scale.float()
        prior = self.adapter.group_prior(group, state)
        z = mean + std * noise
        flowed = self.adapter.flow(group, z)
        if analytic and not flowed and (gaussian := as_gaussian(prior)):
            ratio, shift = std / gaussian.scale, (mean - gaussian.loc) / gaussian.scale
            return z, flat(0.5 * (ratio.square() + shift.square() - 1) - ratio.log()).sum(dim=1)
        z, log_determinant = flowed or (z, 0.0)
        log_posterior = flat(-0.5 * (noise.square() + math.log(math.tau)) - std.log()).sum(dim=1)
        return z, log_posterior - log_determinant - flat(prior.log_prob(z)).sum(dim=1)

    def _noise_for(self, group: int, posterior: Normal) -> Tensor:
        if group not in self._noise:
            shape = (self.samples, *posterior.loc.shape[1:])
            noise = torch.randn(shape, generator=generator_for(self.seed, "latents", group))
            if self.mirrored:
                noise[1::2] = -noise[:-1:2]
            self._noise[group] = noise.to(posterior.loc.device)
        return self._noise[group]


def anomaly_score(name: str, sampler: Sampler, x: Tensor, scale: Tensor) -> Tensor:
    """Return the score called `name` (see `ScoreSettings.score`), shape (batch,)."""
    adapter = sampler.adapter
    if name == "log-px":
        return sampler.negative_log_likelihood(x)
    if name == "reconstruction":
        return sampler.batches.map(
            lambda part: squared_error(x[part], infer(adapter, x[part]).reconstruction(), scale),
            len(x),
        )
    if name == "adapter":
        return sampler.batches.map(lambda part: _own_score(adapter, x[part]), len(x))
    skip = 0 if name == "elbo" else int(name.removeprefix("skip-"))
    if skip >= adapter.groups:
        raise InputError(
            f"The score {name} skips more groups than this model can. Choose K from 0 to "
            f"{adapter.groups - 1}."
        )
    return sampler.negative_elbo(x, (skip,))[:, 0]


def _own_score(adapter: Adapter, x: Tensor) -> Tensor:
    score = adapter.score(x)
    if not isinstance(score, Tensor) or score.shape != (len(x),):
        raise InputError(
            f"Adapter {type(adapter).__name__} has no score() that returns one value for each "
            "input. Add one, or choose another --score."
        )
    return score.float()
