"""Passes through an adapter. A single-level VAE is the one-group case of each."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.distributions import Distribution, Normal

from vaeaudit.errors import AdapterError
from vaeaudit.model.adapter import Adapter, descend
from vaeaudit.model.codes import Code, GaussianCode
from vaeaudit.model.distributions import as_gaussian, draw_from
from vaeaudit.runtime.batching import flat


@dataclass(frozen=True)
class Inference:
    """The posteriors of the top groups of a batch, each z taken at its mean."""

    adapter: Adapter
    posteriors: list[Normal]
    #: The top-down state in which each of those groups was inferred.
    states: list[Tensor]
    #: The posteriors are points.
    points: bool = False

    def code(self, groups: int | None = None) -> Code:
        """Return the top `groups` posteriors (default: all inferred) as one flat code."""
        chosen = self.posteriors[:groups]
        mean = torch.cat([flat(q.loc) for q in chosen], dim=1).float()
        if self.points:
            return Code(mean)
        return GaussianCode(mean, torch.cat([flat(q.scale) for q in chosen], dim=1).float())

    def reconstruction(self, groups: int | None = None, noise: Tensor | None = None) -> Tensor:
        """Return the mean of `output`."""
        output = self.output(groups, noise)
        return output if isinstance(output, Tensor) else output.mean.float()

    def output(
        self, groups: int | None = None, noise: Tensor | None = None
    ) -> Tensor | Distribution:
        """Decode the top `groups` posterior means, with every lower group at its prior mean.

        `noise` moves the last of those means by so many standard deviations.
        """
        adapter, last = self.adapter, len(self.posteriors[:groups]) - 1
        posterior = self.posteriors[last]
        u = posterior.loc
        if noise is not None:
            u = u + posterior.scale * noise.view(u.shape)

        def choose(group: int, state: Tensor) -> tuple[Tensor, Tensor]:
            below = group > last
            return state, adapter.group_prior(group, state).mean if below else _flowed(
                adapter, group, u
            )

        groups_left = range(last, adapter.groups)
        return _decoded(adapter, descend(adapter, self.states[last], choose, groups_left))

    def whitened(self) -> GaussianCode | None:
        """Return the last posterior in its prior's units, unless its KL has no closed form."""
        last, posterior = len(self.posteriors) - 1, self.posteriors[-1]
        prior = as_gaussian(self.adapter.group_prior(last, self.states[last]))
        if prior is None or self.adapter.flow(last, posterior.loc):
            return None
        return GaussianCode(
            flat((posterior.loc - prior.loc) / prior.scale), flat(posterior.scale / prior.scale)
        )


def infer(
    adapter: Adapter, x: Tensor, groups: int | None = None, *, points: bool = False
) -> Inference:
    """Infer the top `groups` groups (default: all) and stop the top-down pass there."""
    features, found = adapter.bottom_up(x), Inference(adapter, [], [], points)

    def noted(group: int, state: Tensor) -> Tensor:
        found.states.append(state)
        found.posteriors.append(adapter.group_posterior(group, state, features[group]))
        return found.posteriors[-1].loc

    def choose(group: int, state: Tensor) -> tuple[Tensor, Tensor]:
        return state, _flowed(adapter, group, noted(group, state))

    last = (groups or adapter.groups) - 1
    noted(last, descend(adapter, adapter.top(len(x)), choose, range(last)))
    return found


def drawn_costs(
    adapter: Adapter,
    x: Tensor,
    features: Sequence[Tensor],
    noise: Sequence[Tensor],
    skips: Sequence[int],
    log_prob_of_mean: Callable[[Tensor, Tensor], Tensor],
    *,
    analytic: bool,
) -> Tensor:
    """Return KL − log p(x|z) of one draw for each row of `x`, shape (batch, skips).

    For each k of the ascending `skips`, the lowest k groups come from the prior and add no KL. One
    trunk follows the posterior, a branch leaves it at each k, and all go down as one batch.
    """
    count, divergence = len(x), x.new_zeros(len(x))
    divergences: list[Tensor] = []

    def choose(group: int, state: Tensor) -> tuple[Tensor, Tensor]:
        nonlocal divergence
        left = adapter.groups - group
        trunk = count * (left > skips[0])
        if left in skips:
            divergences.insert(0, divergence)
            state = torch.cat([state[:trunk], state])
        values = []
        if trunk:
            posterior = adapter.group_posterior(group, state[:trunk], features[group])
            z, cost = _drawn(adapter, group, state[:trunk], posterior, noise[group], analytic)
            values, divergence = [z], divergence + cost
        if divergences:
            prior = adapter.group_prior(group, state[trunk:])
            values.append(draw_from(prior, torch.cat([noise[group]] * len(divergences))))
        return state, torch.cat(values)

    output = _decoded(adapter, descend(adapter, adapter.top(count), choose))
    divergences[:0] = [divergence] * (0 in skips)
    wanted = torch.cat([x] * len(skips))
    fit = (
        log_prob_of_mean(output, wanted) if isinstance(output, Tensor) else output.log_prob(wanted)
    )
    return (torch.cat(divergences) - flat(fit).float().sum(dim=1)).view(len(skips), count).T


def log_joint(
    adapter: Adapter, log_prob_of_mean: Callable[[Tensor, Tensor], Tensor], z: Tensor, x: Tensor
) -> Tensor:
    """Return log p(z) + log p(x|z) of a model with one group, shape (batch,)."""
    top = adapter.top(len(z))
    output = _decoded(adapter, adapter.advance(0, top, z))
    fit = log_prob_of_mean(output, x) if isinstance(output, Tensor) else output.log_prob(x)
    return flat(fit).float().sum(dim=1) + flat(adapter.group_prior(0, top).log_prob(z)).sum(dim=1)


def _drawn(
    adapter: Adapter, group: int, state: Tensor, posterior: Normal, noise: Tensor, analytic: bool
) -> tuple[Tensor, Tensor]:
    """Return a draw from `posterior`, after any flow, and its KL from the prior."""
    mean, std = posterior.loc.float(), posterior.scale.float()
    prior = adapter.group_prior(group, state)
    z = mean + std * noise
    flowed = adapter.flow(group, z)
    if analytic and not flowed and (gaussian := as_gaussian(prior)):
        ratio, shift = std / gaussian.scale, (mean - gaussian.loc) / gaussian.scale
        return z, flat(0.5 * (ratio.square() + shift.square() - 1) - ratio.log()).sum(dim=1)
    z, log_determinant = flowed or (z, 0.0)
    log_posterior = flat(-0.5 * (noise.square() + math.log(math.tau)) - std.log()).sum(dim=1)
    return z, log_posterior - log_determinant - flat(prior.log_prob(z)).sum(dim=1)


def _flowed(adapter: Adapter, group: int, u: Tensor) -> Tensor:
    return flowed[0] if (flowed := adapter.flow(group, u)) else u


def _decoded(adapter: Adapter, state: Tensor) -> Tensor | Distribution:
    output = adapter.decode(state)
    if not isinstance(output, Tensor | Distribution):
        raise AdapterError(
            f"Adapter {type(adapter).__name__}: decode() returned a {type(output).__name__}. "
            "Return the mean input as a tensor, or a torch Distribution."
        )
    return output.float() if isinstance(output, Tensor) else output
