"""Noise-free passes through an adapter. A single-level VAE is the one-group case of each."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.distributions import Distribution, Independent, Normal

from vaeaudit.errors import AdapterError
from vaeaudit.model.adapter import Adapter
from vaeaudit.model.codes import Code


@dataclass(frozen=True)
class Inference:
    """The posteriors of the top groups of a batch, each z taken at its mean."""

    adapter: Adapter
    posteriors: list[Normal]
    #: The top-down state in which each of those groups was inferred.
    states: list[Tensor]

    def code(self, groups: int | None = None) -> Code:
        """Return the top `groups` posteriors (default: all inferred) as one flat Gaussian."""
        chosen = self.posteriors[:groups]
        return Code(
            torch.cat([flat(q.loc) for q in chosen], dim=1).float(),
            torch.cat([flat(q.scale) for q in chosen], dim=1).float(),
        )

    def reconstruction(self, groups: int | None = None) -> Tensor:
        """Decode the top `groups` posterior means, with every lower group at its prior mean."""
        return likelihood(self.adapter, self.last_state(groups)).mean.float()

    def last_state(self, groups: int | None = None) -> Tensor:
        """Return the state that `reconstruction` decodes."""
        last = len(self.posteriors[:groups]) - 1
        state = _advance_at_mean(self.adapter, last, self.states[last], self.posteriors[last])
        for group in range(last + 1, self.adapter.groups):
            state = self.adapter.advance(group, state, self.adapter.group_prior(group, state).mean)
        return state


def infer(adapter: Adapter, x: Tensor, groups: int | None = None) -> Inference:
    """Infer the top `groups` groups (default: all) and stop the top-down pass there."""
    features = adapter.bottom_up(x)
    posteriors: list[Normal] = []
    states = [adapter.top(len(x))]
    for group in range(groups or adapter.groups):
        if posteriors:
            states.append(_advance_at_mean(adapter, group - 1, states[-1], posteriors[-1]))
        posteriors.append(adapter.group_posterior(group, states[-1], features[group]))
    return Inference(adapter, posteriors, states)


def likelihood(adapter: Adapter, state: Tensor) -> Distribution:
    """Return p(x|z) for the last state of a top-down pass.

    A bare mean comes as a Gaussian around it. Scores do not use that, but a `Reading`.
    """
    output = decoded(adapter, state)
    if isinstance(output, Distribution):
        return output
    return Normal(output, math.sqrt(0.5), validate_args=False)


def decoded(adapter: Adapter, state: Tensor) -> Tensor | Distribution:
    """Return p(x|z) or its mean in float32, whichever the adapter gives."""
    output = adapter.decode(state)
    if isinstance(output, Distribution):
        return output
    if not isinstance(output, Tensor):
        raise AdapterError(
            f"Adapter {type(adapter).__name__}: decode() returned a {type(output).__name__}. "
            "Return the mean input as a tensor, or a torch Distribution."
        )
    return output.float()


def generate(adapter: Adapter, count: int, generator: torch.Generator) -> Tensor:
    """Return the decoder's mean at `count` draws from the prior. `generator` is on the CPU."""
    device = device_of(adapter)
    # A prior with scalar parameters does not say how many latents there are.
    template = infer(adapter, torch.zeros(1, *adapter.input_shape, device=device))
    state = adapter.top(count)
    for group, posterior in enumerate(template.posteriors):
        noise = torch.randn((count, *posterior.loc.shape[1:]), generator=generator).to(device)
        state = adapter.advance(group, state, draw_from(adapter.group_prior(group, state), noise))
    return likelihood(adapter, state).mean


def draw_from(prior: Distribution, noise: Tensor) -> Tensor:
    """Return draws with the shape of the standard normal `noise`, and fixed by it."""
    if gaussian := as_gaussian(prior):
        return gaussian.loc + gaussian.scale * noise
    with torch.random.fork_rng(devices=[noise.device] if noise.is_cuda else []):
        torch.manual_seed(int(noise.flatten()[0].abs() * 2**24))
        per_draw = prior.batch_shape.numel() * prior.event_shape.numel()
        return prior.sample((noise.numel() // per_draw,)).reshape(noise.shape).to(noise.device)


def as_gaussian(distribution: Distribution) -> Normal | None:
    """Return `distribution` as a diagonal Gaussian, or None if it is not one."""
    while isinstance(distribution, Independent):
        distribution = distribution.base_dist
    return distribution if isinstance(distribution, Normal) else None


def device_of(adapter: Adapter) -> torch.device:
    """Return where the adapter's weights are."""
    tensors = (*adapter.parameters(), *adapter.buffers())
    return tensors[0].device if tensors else torch.device("cpu")


def flat(values: Tensor) -> Tensor:
    """Return `values` as (batch, everything else)."""
    return values.reshape(len(values), -1)


def _advance_at_mean(adapter: Adapter, group: int, state: Tensor, posterior: Normal) -> Tensor:
    flowed = adapter.flow(group, posterior.loc)
    return adapter.advance(group, state, flowed[0] if flowed else posterior.loc)
