"""Measure which reconstruction loss a trained model is in balance with. See docs/likelihood.md.

At an optimum of w · loss + KL, each latent's posterior has 1/σ² − 1 = w · (the loss's curvature)
and μ = −w · (its slope), in the units of the prior. Last axes of size 2 are (BCE, squared error).
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from vaeaudit.model.pipeline import Pipeline
from vaeaudit.model.readings import BernoulliReading
from vaeaudit.runtime.batching import Batches, Columns, flat
from vaeaudit.runtime.randomness import generator_for

#: Decodings of each input. A mirrored pair of draws takes two, and two more for each latent.
_DECODINGS = 36
#: The step of the finite differences, in posterior deviations.
_STEP = 0.05
#: A latent is in use if its posterior has under this share of the prior's variance.
_IN_USE = 0.5
_FEWEST_INPUTS = 12
_MOST_LATENTS = 8
#: Most values whose residuals are kept for each input.
_MOST_VALUES = 4096


@dataclass(frozen=True)
class Balance:
    #: The w that the posteriors' widths imply for each loss.
    weights: Tensor
    #: What the widths, the means and the output's biases say at any w: low for BCE, else high.
    lean: Tensor
    #: The rank correlation of the two −ELBOs.
    agreement: Tensor


def balance(
    pipeline: Pipeline, x: Tensor, y: Tensor, unit: BernoulliReading, batches: Batches
) -> Balance | None:
    """Measure on the narrowest latents of the last group. None if those can tell nothing."""
    if len(x) < _FEWEST_INPUTS:
        return None
    if not pipeline.infer(x[:1], y=y[:1]).whitened():
        return None
    codes = batches.columns(
        lambda part: vars(pipeline.infer(x[part], y=y[part]).whitened()), len(x)
    )
    variance = codes["std"].square().mean(dim=0)
    latents = variance.argsort(stable=True)[: min(_MOST_LATENTS, int((variance < _IN_USE).sum()))]
    if not len(latents):
        return None
    # Not the user's seed: what a model was trained with does not depend on it.
    shape = (_DECODINGS // (2 + 2 * len(latents)), *codes["mean"].shape)
    noise = torch.randn(shape, generator=generator_for(0, "balance")).to(x.device)
    noise = torch.cat([noise, -noise])
    losses = batches.columns(
        lambda part: _losses(pipeline, x[part], y[part], unit, noise[:, part], latents), len(x)
    )
    mean, std = codes["mean"][:, latents, None], codes["std"][:, latents, None]
    implied = ((std**-2 - 1).clamp_min(1e-3) * std**2 / losses["curvature"].clamp_min(1e-12)).log()
    weights = implied.mean(dim=(0, 1)).exp()
    pull = mean * std + weights * losses["slope"]
    leans = torch.stack(
        [
            _between(implied - weights.log()),
            _between(pull - pull.mean(dim=0)),
            _bias_ratio(losses["residual"]),
        ]
    )
    kl = 0.5 * (codes["mean"].square() + codes["std"].square() - 1) - codes["std"].log()
    ranks = (losses["loss"] + kl.sum(dim=1, keepdim=True)).argsort(dim=0).argsort(dim=0)
    return Balance(weights, leans, torch.corrcoef(ranks.T.float())[0, 1])


def _losses(
    pipeline: Pipeline, x: Tensor, y: Tensor, unit: BernoulliReading, noise: Tensor, latents: Tensor
) -> Columns:
    """Return both losses, their slopes by each value's logit, and their slopes and Gauss-Newton
    curvatures along `latents` in posterior deviations. Each is a mean over the draws."""
    inference, wanted = pipeline.infer(x, y=y), flat(unit.share(x))

    def decoded(draw: Tensor) -> Tensor:
        return flat(unit.probability(inference.reconstruction(noise=draw)))

    total: Columns = {}
    for draw in noise:
        p = decoded(draw)
        spread, error = p * (1 - p), p - wanted
        # A squared error weighs each logit's residual by 2p(1 − p), and BCE by 1.
        weight = torch.stack([torch.ones_like(p), 2 * spread], dim=-1)
        residual, stiffness = error[..., None] * weight, spread[..., None] * weight
        slopes, curvatures = [], []
        for latent in latents:
            moved = draw.clone()
            moved[:, latent] += _STEP
            by_logit = ((decoded(moved).logit() - p.logit()) / _STEP)[:, None]
            slopes.append(by_logit @ residual)
            curvatures.append(by_logit.square() @ stiffness)
        entropy = -(wanted * p.log() + (1 - wanted) * (-p).log1p())
        found = {
            "loss": torch.stack([entropy.sum(dim=1), error.square().sum(dim=1)], dim=-1),
            "residual": residual[:, :: -(-p.shape[1] // _MOST_VALUES)],
            "slope": torch.cat(slopes, dim=1),
            "curvature": torch.cat(curvatures, dim=1),
        }
        total = {name: total.get(name, 0) + values / len(noise) for name, values in found.items()}
    return total


def _between(imbalance: Tensor) -> Tensor:
    """Return the mix of the two losses with the least imbalance: 0 is BCE, 1 the squared error."""
    bce, gap = imbalance[..., 0], imbalance[..., 0] - imbalance[..., 1]
    return (bce * gap).sum() / gap.square().sum()


def _bias_ratio(residual: Tensor) -> Tensor:
    """Return the log of how much further the output's biases are from BCE's optimum than MSE's."""
    off = (residual.mean(dim=0).square() / (residual.square().mean(dim=0) + 1e-30)).mean(dim=0)
    return (off[0] / off[1]).log()
