"""NVAE as a hierarchical adapter."""

import copy
import math
from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.distributions import Distribution, Normal
from torch.nn import functional

from vaeaudit.adapters.checkpoint import read_checkpoint
from vaeaudit.adapters.nvae.config import Config, config_in
from vaeaudit.adapters.nvae.folding import load_folded, load_trainable
from vaeaudit.adapters.nvae.likelihoods import gaussian, likelihood
from vaeaudit.adapters.nvae.network import Network
from vaeaudit.adapters.weights import read_weights, weights_in
from vaeaudit.model.adapter import Adapter, descend, device_of

#: Most pixels generated at once: the decoder's memory grows with them.
SAMPLING_PIXELS = 2**15
#: Most values of the decoder's stream that a CPU works on at once.
CACHED_VALUES = 320_000


class NVAE(Adapter):
    """NVAE (Vahdat and Kautz, 2020), from a checkpoint as the official training code wrote it."""

    def __init__(self, path: str) -> None:
        super().__init__()
        checkpoint = read_checkpoint(path)
        weights = weights_in(checkpoint, path)
        self.config = config_in(checkpoint, path)
        self.net = Network(self.config)
        load_folded(self.net, weights, path)
        self.net.to(memory_format=torch.channels_last)
        data = self.config.data
        self.input_shape = (data.channels, data.side, data.side)
        self.groups = len(self.config.scales)
        self.notes = [_summary(self.config), *data.describe(self.config.num_x_bits)]

    @classmethod
    def recognises(cls, model: str) -> bool:
        # Either is enough, so that a file that lacks the other is refused by the weight's name.
        return not {"prior_ftr0", "enc_sampler.0.log_weight_norm"}.isdisjoint(read_weights(model))

    def unfolded(self, weights: Mapping[str, Tensor]) -> NVAE:
        """Return this model with the checkpoint's own `weights` as its encoder's parameters."""
        twin, outline = copy.deepcopy(self), Network(self.config)
        for part in ("stages", "taps", "posteriors"):
            setattr(twin.net, part, load_trainable(getattr(outline, part), weights))
        return twin

    def prepare(self, x: Tensor) -> Tensor:
        return self.config.data.prepare(x, self.config.num_x_bits)

    def bottom_up(self, x: Tensor) -> list[Tensor]:
        padded = functional.pad(x, [self.config.data.padding] * 4)
        return self.net.features(_channels_last(padded))

    def top(self, batch: int) -> Tensor:
        return self.net.start(batch)

    def group_prior(self, group: int, state: Tensor) -> Normal:
        if group:
            return gaussian(self.net.priors[group - 1](state))
        channels = 2 * self.config.num_latent_per_group
        return gaussian(state.new_zeros(len(state), channels, *state.shape[2:]))

    def group_posterior(self, group: int, state: Tensor, feature: Tensor) -> Normal:
        if not group:
            return gaussian(self.net.posteriors[0](feature))
        parameters = self.net.posteriors[group](feature + self.net.taps[group - 1](state))
        if self.config.res_dist:
            parameters = parameters + self.net.priors[group - 1](state)
        return gaussian(parameters)

    def flow(self, group: int, u: Tensor) -> tuple[Tensor, Tensor] | None:
        if not self.config.num_nf:
            return None
        return self.net.flows[group](_channels_last(u)), u.new_zeros(len(u))

    def advance(self, group: int, state: Tensor, z: Tensor) -> Tensor:
        merged = _channels_last(z.to(state.dtype))
        if self.groups > 1:
            merged = torch.cat([state, merged], dim=1)
        return _in_pieces(self.net.descents[group], _channels_last(merged))

    def decode(self, z: Tensor) -> Distribution:
        return likelihood(_in_pieces(self.net.output, z), self.config)

    @torch.no_grad()
    def sample(self, count: int, generator: torch.Generator) -> Tensor:
        """Return mean images at draws from the prior, rounded to the levels of the model's data."""
        batch = max(1, SAMPLING_PIXELS // self.config.data.padded_side**2)
        images = torch.cat(
            [self._generate(min(batch, count - done), generator) for done in range(0, count, batch)]
        )
        levels = 2**self.config.num_x_bits - 1
        return (images * levels).round() / levels

    def _generate(self, count: int, generator: torch.Generator) -> Tensor:
        sides = [self.config.side(scale) for scale in self.config.scales]
        sizes = [self.config.num_latent_per_group * side**2 for side in sides]
        # One draw for each image, so that an image does not depend on how many are asked for.
        noise = torch.stack([torch.randn(sum(sizes), generator=generator) for _ in range(count)])
        draws = noise.to(device_of(self)).split(sizes, dim=1)

        def drawn(group: int, state: Tensor) -> tuple[Tensor, Tensor]:
            prior = self.group_prior(group, state)
            return state, prior.loc + prior.scale * draws[group].view(prior.loc.shape)

        return self.decode(descend(self, self.top(count), drawn)).mean


def _channels_last(t: Tensor) -> Tensor:
    return t.contiguous(memory_format=torch.channels_last)


def _in_pieces(layers: nn.Module, stream: Tensor) -> Tensor:
    """Return `layers(stream)`. Decoder cells widen sixfold, and slow down outside a CPU's cache."""
    if not stream.is_cpu or stream.numel() <= CACHED_VALUES:
        return layers(stream)
    pieces = stream.chunk(math.ceil(stream.numel() / CACHED_VALUES))
    return torch.cat([layers(piece) for piece in pieces])


def _summary(config: Config) -> str:
    counts = reversed(list(enumerate(config.groups_per_scale)))
    layout = ", ".join(f"{n} of {config.side(scale)}×{config.side(scale)}" for scale, n in counts)
    return f"NVAE for the dataset {config.dataset}. Latent groups from the top: {layout}."
