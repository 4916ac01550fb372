"""Rebuild the networks of a saved pythae model that an audit needs."""

import math
from types import SimpleNamespace

import torch
from torch import nn

import vaeaudit
from vaeaudit_pythae.saved import WEIGHTS, Saved


def load_networks(saved: Saved, trust_pickle: bool) -> nn.ModuleDict:
    """Return `encoder`, `decoder` and, for a VampPrior, `pseudo_inputs`, loaded strictly."""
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
    from pythae.models.nn.default_architectures import Decoder_AE_MLP, Encoder_VAE_MLP

    sizes = SimpleNamespace(input_dim=saved.input_dim, latent_dim=saved.latent_dim)
    networks = nn.ModuleDict({part: _unpickled(saved, part) for part in saved.pickled})
    # Without memory, until the weights bear out the sizes that the config claims.
    with torch.device("meta"):
        for part, default in (("encoder", Encoder_VAE_MLP), ("decoder", Decoder_AE_MLP)):
            if part not in networks:
                networks[part] = default(sizes)
        if saved.components and saved.input_dim:
            layer = nn.Linear(saved.components, math.prod(saved.input_dim))
            networks["pseudo_inputs"] = nn.Sequential(layer)
    vaeaudit.load_weights(networks, weights, str(path))
    return networks.float().eval()


def _unpickled(saved: Saved, part: str) -> nn.Module:
    from pythae.models.base.base_utils import CPU_Unpickler

    path = saved.folder / f"{part}.pkl"
    try:
        with path.open("rb") as file:
            return CPU_Unpickler(file).load()
    except Exception as error:
        # A pickle can fail with an error of any type.
        raise vaeaudit.InputError(
            f"Cannot load {path} ({type(error).__name__}: {error}). Copy the whole folder, and "
            "use the Python version in its environment.json."
        ) from error
