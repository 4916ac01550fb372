"""The convolutional β-VAE of Kuzina, Welling and Tomczak (2021), for 28×28 grey images."""

import torch
from torch import Tensor, nn
from torch.distributions import Bernoulli, Normal

from vaeaudit.adapter import Adapter
from vaeaudit.adapters.weights import load_weights, read_weights

PAPER_LATENTS = 128
LOG_VARIANCE_RANGE = (-10.0, 4.0)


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
            nn.ConvTranspose2d(latents, 256, 3),
            nn.ConvTranspose2d(256, 128, 3, 2),
            nn.ConvTranspose2d(128, 64, 4, 2, 1),
        ).append(nn.ConvTranspose2d(64, 1, 4, 2, 1))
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
        head = weights.get("encoder.q_z_mean.0.weight")
        with torch.device("meta"):
            self.net = ConvVAE(len(head) if head is not None and head.ndim else PAPER_LATENTS)
        load_weights(self.net, weights, path)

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


def _with_relus(*layers: nn.Module) -> nn.Sequential:
    return nn.Sequential(*(part for layer in layers for part in (layer, nn.ReLU(inplace=True))))


def _network_weights(path: str) -> dict[str, Tensor]:
    return {name.removeprefix("vae."): weight for name, weight in read_weights(path).items()}
