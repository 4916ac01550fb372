"""Rebuild the networks of a saved pythae model that an audit needs."""

import io
import math
import pickle
from types import SimpleNamespace
from typing import Any

import torch
from torch import nn

import vaeaudit
from vaeaudit_pythae.saved import POINT, WEIGHTS, Saved


def load_networks(saved: Saved, trust_pickle: bool) -> nn.ModuleDict:
    """Return `encoder`, `decoder` and any `pseudo_inputs` or `quantizer`, loaded strictly."""
    if saved.pickled and not trust_pickle:
        files = " and ".join(f"{part}.pkl" for part in saved.pickled)
        raise vaeaudit.InputError(
            f"{saved.folder} keeps custom networks in {files}, and opening those runs code from "
            "them. If you made the files or trust who did, add --trust-pickle."
        )
    path = saved.folder / WEIGHTS
    # A discriminator serves training alone, and a custom one would be one more pickle to run.
    weights = {
        name: weight
        for name, weight in vaeaudit.read_weights(path).items()
        if not name.startswith("discriminator.")
    }
    from pythae.models.nn.default_architectures import (
        Decoder_AE_MLP,
        Encoder_AE_MLP,
        Encoder_VAE_MLP,
    )

    encoder = Encoder_AE_MLP if saved.kind in POINT else Encoder_VAE_MLP
    sizes = SimpleNamespace(input_dim=saved.input_dim, latent_dim=saved.latent_dim)
    networks = nn.ModuleDict({part: _unpickled(saved, part) for part in saved.pickled})
    # Without memory, until the weights bear out the sizes that the config claims.
    with torch.device("meta"):
        for part, default in (("encoder", encoder), ("decoder", Decoder_AE_MLP)):
            if part not in networks:
                networks[part] = default(sizes)
        if saved.components and saved.input_dim:
            layer = nn.Linear(saved.components, math.prod(saved.input_dim))
            networks["pseudo_inputs"] = nn.Sequential(layer)
        if saved.kind == "VQVAE":
            networks["quantizer"] = _quantiser(weights, str(path))
    vaeaudit.load_weights(networks, weights, str(path))
    return networks.float().eval()


def _quantiser(weights: dict[str, torch.Tensor], source: str) -> nn.Module:
    from pythae.models.vq_vae.vq_vae_utils import Quantizer, QuantizerEMA

    # The config does not hold the width of a code, so the codebook gives the sizes.
    averaged = "quantizer.embeddings" in weights
    codebook = weights.get("quantizer.embeddings" + ("" if averaged else ".weight"))
    if codebook is None or codebook.ndim != 2 or not codebook.numel():
        raise vaeaudit.InputError(f"{source} lacks a VQVAE's codebook. Save the model again.")
    training = dict.fromkeys(("commitment_loss_factor", "quantization_loss_factor", "decay"), 0)
    config = SimpleNamespace(
        num_embeddings=len(codebook), embedding_dim=codebook.shape[1], **training
    )
    return (QuantizerEMA if averaged else Quantizer)(config)


class _Trusted(pickle.Unpickler):
    """Puts tensors on the CPU. pythae's own does it by a reader that refuses their format."""

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("torch.storage", "_load_from_bytes"):
            return lambda stored: torch.load(io.BytesIO(stored), "cpu", weights_only=False)
        return super().find_class(module, name)


def _unpickled(saved: Saved, part: str) -> nn.Module:
    path = saved.folder / f"{part}.pkl"
    try:
        with path.open("rb") as file:
            return _Trusted(file).load()
    except Exception as error:
        # A pickle can fail with an error of any type.
        raise vaeaudit.InputError(
            f"Cannot load {path} ({type(error).__name__}: {error}). Copy the whole folder, and "
            "use the Python version in its environment.json."
        ) from error
