"""The convolutional β-VAE of Kuzina, Welling and Tomczak (2021), for 28×28 grey images."""

from itertools import product

import torch
from torch import Tensor, nn
from torch.distributions import Bernoulli, Distribution, Normal

from vaeaudit.adapters.weights import load_weights, read_weights, require_weights
from vaeaudit.errors import InputError
from vaeaudit.model.adapter import Adapter

PAPER_LATENTS = 128
LOG_VARIANCE_RANGE = (-10.0, 4.0)
_PRIOR = ("prior.mu", "prior.log_var")


class Upsampling(nn.ConvTranspose2d):
    """A transposed convolution that, for scoring on a CPU, is one matrix product and a few sums.

    On maps this small, oneDNN's kernel reaches about half of the processor's matrix rate.
    """

    def forward(self, x: Tensor, output_size: list[int] | None = None) -> Tensor:
        batch, _, side, _ = x.shape
        thin = side == 1 or self.out_channels == 1
        # In bfloat16 the sums cost more than the product saves, except in a thin layer.
        if (
            torch.is_grad_enabled()
            or not x.is_cpu
            or (torch.is_autocast_enabled("cpu") and not thin)
        ):
            return super().forward(x)
        kernel, stride, border = self.kernel_size[0], self.stride[0], int(self.padding[0])
        patches = x.permute(0, 2, 3, 1).flatten(0, 2) @ self.weight.permute(0, 2, 3, 1).flatten(1)
        patches = patches.view(batch, side, side, kernel, kernel, self.out_channels)
        span = stride * (side - 1) + 1
        whole = span + kernel - 1
        assert self.bias is not None
        image = self.bias.expand(batch, whole, whole, -1).clone()
        for row, column in product(range(kernel), repeat=2):
            tap = image[:, row : row + span : stride, column : column + span : stride]
            tap += patches[:, :, :, row, column]
        return image[:, border : whole - border, border : whole - border].permute(0, 3, 1, 2)


class ConvVAE(nn.Module):
    """The trainable network. Its weights have the names that the authors' checkpoints use."""

    def __init__(self, latents: int = PAPER_LATENTS) -> None:
        super().__init__()
        trunk = _with_relus(
            nn.Conv2d(1, 32, 3, 1, 1),
            nn.Conv2d(32, 64, 5, 2),
            nn.Conv2d(64, 128, 5, 2),
            nn.Conv2d(128, 256, 3, 2, 1),
        )
        self.encoder = nn.ModuleDict(
            {
                "q_z_layers": trunk,
                "q_z_mean": nn.Sequential(nn.Conv2d(256, latents, 3, 2, 1)),
                "q_z_logvar": nn.Sequential(nn.Conv2d(256, latents, 3, 2, 1)),
            }
        )
        # The paper's Table 2 gives the third layer no padding, but that yields 32×32 images.
        layers = _with_relus(
            Upsampling(latents, 256, 3),
            Upsampling(256, 128, 3, 2),
            Upsampling(128, 64, 4, 2, 1),
        ).append(Upsampling(64, 1, 4, 2, 1))
        self.decoder = nn.ModuleDict({"p_x_layers": layers})

    def posterior(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Return the mean and log-variance, each (batch, latents)."""
        hidden = self.encoder["q_z_layers"](x)
        mean = self.encoder["q_z_mean"](hidden).flatten(1).float()
        log_variance = self.encoder["q_z_logvar"](hidden).flatten(1).float()
        return mean, log_variance.clamp(*LOG_VARIANCE_RANGE)

    def logits(self, z: Tensor) -> Tensor:
        """Return the Bernoulli logits, (batch, 1, 28, 28)."""
        return self.decoder["p_x_layers"](z[:, :, None, None]).float()


class BetaVAE(Adapter):
    """The paper's convolutional β-VAE, from safetensors, a state dict or a Lightning file."""

    input_shape = (1, 28, 28)

    def __init__(self, path: str) -> None:
        super().__init__()
        weights = _network_weights(path)
        _require_papers_model(weights, path)
        prior = {name: weights.pop(name) for name in _PRIOR if name in weights}
        head = weights.get("encoder.q_z_mean.0.weight")
        latents = len(head) if head is not None and head.ndim else PAPER_LATENTS
        with torch.device("meta"):
            self.net = ConvVAE(latents)
        load_weights(self.net, weights, path)
        if prior:
            require_weights(prior, dict.fromkeys(_PRIOR, (latents,)), path)
        # The standard prior adds no tensors, so a model has one hash with or without its zeros.
        moments = None
        if any(values.any() for values in prior.values()):
            mean, log_variance = (prior[name].detach().float() for name in _PRIOR)
            moments = torch.stack([mean, torch.exp(0.5 * log_variance)])
        self.prior_moments: Tensor | None
        self.register_buffer("prior_moments", moments)

    @classmethod
    def recognises(cls, model: str) -> bool:
        layers = ("encoder.q_z_layers.", "decoder.p_x_layers.")
        return any(name.startswith(layers) for name in _network_weights(model))

    def encode(self, x: Tensor) -> Normal:
        mean, log_variance = self.net.posterior(x)
        return Normal(mean, torch.exp(0.5 * log_variance))

    def decode(self, z: Tensor) -> Bernoulli:
        # The model was trained on grey values, which are outside Bernoulli's support.
        return Bernoulli(logits=self.net.logits(z), validate_args=False)

    def prior(self) -> Distribution:
        return super().prior() if self.prior_moments is None else Normal(*self.prior_moments)


def _require_papers_model(weights: dict[str, Tensor], path: str) -> None:
    """Refuse by name the other models that the authors' code can train."""
    if any(name.startswith("prior.") and name not in _PRIOR for name in weights):
        other = "a flow prior"
    elif max((weight.ndim for weight in weights.values()), default=0) == 2:
        other = "the authors' MLP"
    else:
        return
    raise InputError(
        f"{path} holds a model with {other}, and the adapter beta-vae reads only the paper's conv "
        "network with a Gaussian prior. Write an adapter for it: `vaeaudit adapter new NAME`."
    )


def _with_relus(*layers: nn.Module) -> nn.Sequential:
    return nn.Sequential(*(part for layer in layers for part in (layer, nn.ReLU(inplace=True))))


def _network_weights(path: str) -> dict[str, Tensor]:
    return {name.removeprefix("vae."): weight for name, weight in read_weights(path).items()}
