"""The adapter: pythae's networks with the likelihood and prior that its losses stand for."""

import torch
from torch import Tensor
from torch.distributions import (
    Bernoulli,
    Categorical,
    Distribution,
    Independent,
    MixtureSameFamily,
    Normal,
)

import vaeaudit
from vaeaudit_pythae.networks import load_networks
from vaeaudit_pythae.saved import POINT, folders_of, read_saved

# Their reconstruction losses are no log-likelihoods of the input, so the squared error stands in.
_MEAN_ONLY = ("MSSSIM_VAE", "VAEGAN")


class PythaeVAE(vaeaudit.Adapter):
    """A folder saved by pythae, for a diagonal Gaussian, a point or a quantised code."""

    def __init__(self, path: str, trust_pickle: bool = False) -> None:
        super().__init__()
        self.saved = saved = read_saved(path)
        self.net = load_networks(saved, trust_pickle)
        self.files = {file.name: file for file in saved.folder.iterdir() if file.is_file()}
        self.notes = [f"The model is pythae's {saved.kind}."]
        if saved.bernoulli:
            self.bounds = (0.0, 1.0)
        if saved.kind == "VQVAE":
            self.quantise = self._quantise
        with torch.no_grad():
            self.input_shape = saved.input_dim or tuple(
                self.net["decoder"](torch.zeros(2, saved.latent_dim))["reconstruction"].shape[1:]
            )
            if saved.components:
                # pythae feeds one-hot vectors to this layer and clips the result to [0, 1].
                weight, bias = self.net["pseudo_inputs"].parameters()
                pseudo_inputs = (weight.T + bias).clamp(0, 1)
                mixture = self.encode(pseudo_inputs.reshape(-1, *self.input_shape))
                assert isinstance(mixture, Normal)
                self.register_buffer("prior_means", mixture.loc)
                self.register_buffer("prior_stds", mixture.scale)

    @classmethod
    def recognises(cls, model: str) -> bool:
        return bool(folders_of(model))

    def encode(self, x: Tensor) -> Normal | Tensor:
        # Custom networks often call view(), which fails on a channels-last batch.
        output = self.net["encoder"](x.contiguous())
        if self.saved.deterministic:
            return output["embedding"]
        return Normal(output["embedding"], torch.exp(0.5 * output["log_covariance"].float()))

    def decode(self, z: Tensor) -> Distribution:
        mean = self.net["decoder"](z)["reconstruction"].reshape(len(z), *self.input_shape).float()
        # The point models' loss is the whole squared error, which is that same Gaussian.
        if self.saved.kind in (*_MEAN_ONLY, *POINT):
            return Normal(mean, 0.5**0.5, validate_args=False)
        if self.saved.bernoulli:
            # pythae trains on grey values, which are outside Bernoulli's support.
            return Bernoulli(probs=mean, validate_args=False)
        # Its "mse" loss is half the squared error: a Gaussian with σ = 1.
        return Normal(mean, 1.0)

    def sample(self, count: int, generator: torch.Generator) -> Tensor | None:
        if self.saved.deterministic:
            return None
        return super().sample(count, generator)

    def _quantise(self, h: Tensor) -> tuple[Tensor, Tensor]:
        # As in pythae, each value of a flat code is a token of its own.
        maps = h[:, None, None] if h.ndim == 2 else h
        output = self.net["quantizer"](maps.permute(0, 2, 3, 1))
        return output["quantized_vector"].reshape(h.shape), output["quantized_indices"].flatten(1)

    def prior(self) -> Distribution:
        if not self.saved.components:
            return super().prior()
        means, stds = self.get_buffer("prior_means"), self.get_buffer("prior_stds")
        weights = Categorical(logits=means.new_zeros(len(means)))
        return MixtureSameFamily(weights, Independent(Normal(means, stds), 1))
