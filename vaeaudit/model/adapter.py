"""The interface between a VAE and the audit."""

from collections.abc import Callable, Sequence
from itertools import chain

import torch
from torch import Tensor, nn
from torch.distributions import Distribution, Normal

from vaeaudit.errors import AdapterError
from vaeaudit.model.distributions import draw_from

Bounds = tuple[float | Tensor, float | Tensor]


class Adapter(nn.Module):
    """A VAE as the audit sees it. Every tensor is float32 with the batch first.

    A single-level VAE sets `input_shape` and writes `encode` and `decode`. A hierarchical one
    sets `groups` and writes the top-down members in place of `encode`. The audit only calls
    those members; their defaults describe a single-level VAE as the one-group case.
    """

    #: (channels, height, width) for images, (features,) for rows, (channels, time) for windows.
    input_shape: tuple[int, ...]
    #: Lowest and highest valid input value. None is [0, 1] for images and no limit otherwise.
    bounds: Bounds | None = None
    #: Spread of each feature in the model's own scaler: the unit of budgets on data that is
    #: not images. None is the standard deviation of the data.
    scale: Tensor | None = None
    #: Names along the first axis of an input that is not an image. A table's columns are then
    #: matched by name and not by position.
    feature_names: Sequence[str] | None = None
    #: Number of latent groups, counted from the top.
    groups: int = 1
    #: Sentences about the model or its preparation, for the report.
    notes: Sequence[str] = ()
    #: Whether `encode(x, y)`, `decode(z, y)`, `score(x, y)` or `prior(y)` take a condition: the
    #: labels as int64, or the --condition columns as floats. None tells it from their signatures.
    conditional: bool | None = None
    #: An optional method `quantise(h) -> (z, tokens)`, between a point code and `decode`.
    quantise: Callable[[Tensor], tuple[Tensor, Tensor]] | None = None
    #: An optional method `defend(x) -> x`: a filter that every input meets, attacked ones too.
    defend: Callable[[Tensor], Tensor] | None = None
    #: The default of --distance. "mean" suits a posterior that is all but a point.
    distance: str = "skl"

    @classmethod
    def recognises(cls, model: str) -> bool:
        """Say whether this adapter reads `model`, so that users need no `--adapter`."""
        return False

    def encode(self, x: Tensor) -> Normal | Tensor:
        """Return the posterior q(z|x), without sampling, or a plain autoencoder's code."""
        raise AdapterError(
            f"Adapter {type(self).__name__} has no encode(). Add one that returns a "
            "torch.distributions.Normal."
        )

    def decode(self, z: Tensor) -> Tensor | Distribution:
        """Return p(x|z), or only its mean. A hierarchical adapter gets its last state."""
        raise AdapterError(
            f"Adapter {type(self).__name__} has no decode(). Add one that returns the mean "
            "input or a Distribution over inputs."
        )

    def prior(self) -> Distribution:
        """Return p(z), without a batch axis. Scalar parameters stand for every latent."""
        return Normal(0.0, 1.0)

    def prepare(self, x: Tensor) -> Tensor:
        """Crop, resize or scale one input, without batch axis, once and outside the attack.

        A filter that the deployed model applies to every input belongs in `encode`: here it would
        never meet an attacked one. `x` is on the adapter's device. An image arrives in [0, 1] at
        its own size, with the model's channels. If it still has another size afterwards, it is
        resized and centre-cropped to `input_shape`.
        """
        return x

    def sample(self, count: int, generator: torch.Generator) -> Tensor | None:
        """Generate inputs for an audit without data, or return None if the model cannot."""
        features = self.bottom_up(torch.zeros(1, *self.input_shape, device=device_of(self)))

        def drawn(group: int, state: Tensor) -> tuple[Tensor, Tensor]:
            # A prior with scalar parameters does not say how many latents there are.
            like = self.group_posterior(group, state[:1], features[group]).loc
            noise = torch.randn((count, *like.shape[1:]), generator=generator).to(like.device)
            return state, draw_from(self.group_prior(group, state), noise)

        output = self.decode(descend(self, self.top(count), drawn))
        return output.mean if isinstance(output, Distribution) else output

    def score(self, x: Tensor) -> Tensor | None:
        """Return the model's own anomaly score, shape (batch,), high for anomalies."""
        return None

    def bottom_up(self, x: Tensor) -> Sequence[Tensor]:
        """Return what each group's posterior needs to know of `x`, top group first."""
        return self.features_of(self.encode(x), type(self).__name__)

    @staticmethod
    def features_of(posterior: object, name: str) -> Sequence[Tensor]:
        if not isinstance(posterior, Normal):
            raise AdapterError(
                f"Adapter {name}: encode() returned a {type(posterior).__name__}. Return "
                "torch.distributions.Normal(mean, standard_deviation), or one tensor for a code "
                "without a posterior."
            )
        return [torch.stack([posterior.loc, posterior.scale], dim=1)]

    def top(self, batch: int) -> Tensor:
        """Return the state in which the top-down pass starts."""
        return torch.empty(batch, 0, device=device_of(self))

    def group_prior(self, group: int, state: Tensor) -> Distribution:
        """Return the prior of `group`, given the groups above it."""
        return self.prior()

    def group_posterior(self, group: int, state: Tensor, feature: Tensor) -> Normal:
        """Return the posterior of `group` before any flow. `feature` is from `bottom_up`."""
        mean, std = feature.unbind(dim=1)
        return Normal(mean, std, validate_args=False)

    def flow(self, group: int, u: Tensor) -> tuple[Tensor, Tensor] | None:
        """Return a posterior draw after the flows and their log-determinant, shape (batch,).

        None means that the group has no flow.
        """
        return None

    def advance(self, group: int, state: Tensor, z: Tensor) -> Tensor:
        """Return the state after `group` took the value `z`."""
        return z


def descend(
    adapter: Adapter,
    state: Tensor,
    choose: Callable[[int, Tensor], tuple[Tensor, Tensor]],
    groups: range | None = None,
) -> Tensor:
    """The one top-down pass: return the state after `groups` (default: all).

    `choose` gets a group and the state before it. It returns that state, to which it may have
    added rows, and the group's value for each row.
    """
    for group in range(adapter.groups) if groups is None else groups:
        state = adapter.advance(group, *choose(group, state))
    return state


def device_of(adapter: Adapter) -> torch.device:
    """Return where the adapter's weights are."""
    tensors = chain(adapter.parameters(), adapter.buffers())
    return next((tensor.device for tensor in tensors), torch.device("cpu"))
