"""NVAE checkpoints of any size with random weights, in the official format."""

import argparse
import math
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from vaeaudit.adapters.nvae.config import config_in
from vaeaudit.adapters.nvae.layers import stored_shapes
from vaeaudit.adapters.nvae.network import Network

#: The published CelebA-64 recipe: 35 groups and 153 million parameters.
CELEBA_64 = {
    "dataset": "celeba_64",
    "arch_instance": "res_mbconv",
    "num_latent_scales": 3,
    "num_groups_per_scale": 20,
    "ada_groups": True,
    "num_latent_per_group": 20,
    "num_channels_enc": 64,
    "num_channels_dec": 64,
    "num_preprocess_blocks": 1,
    "num_postprocess_blocks": 1,
    "num_preprocess_cells": 2,
    "num_postprocess_cells": 2,
    "num_cell_per_cond_enc": 2,
    "num_cell_per_cond_dec": 2,
    "num_nf": 1,
    "use_se": True,
    "res_dist": True,
    "num_mixture_dec": 10,
    "num_x_bits": 8,
}

# Layers that feed a log-scale or shift a latent: at a gain of 1, 35 groups would saturate.
_QUIET_LAYERS = ("enc_sampler.", "dec_sampler.", "nf_cells.")


def unloaded_network(args: dict[str, Any]) -> Network:
    return Network(config_in({"args": args}, "the recipe"))


def random_weights(args: dict[str, Any]) -> dict[str, Tensor]:
    """Return seeded weights under which every layer's output stays of order 1."""
    generator = torch.Generator().manual_seed(0)
    weights: dict[str, Tensor] = {}
    for name, shape in stored_shapes(unloaded_network(args)).items():
        layer, _, kind = name.rpartition(".")
        if kind == "weight_normalized":
            weights[name] = weights[f"{layer}.weight"]
        elif kind == "num_batches_tracked":
            weights[name] = torch.tensor(0)
        elif kind == "log_weight_norm":
            weights[name] = torch.full(shape, -1.5 if name.startswith(_QUIET_LAYERS) else 0.0)
        elif kind == "weight" and len(shape) > 1:
            weights[name] = torch.randn(shape, generator=generator) / math.sqrt(
                math.prod(shape[1:])
            )
        else:
            centre = 1 if kind in ("weight", "running_var") else 0
            weights[name] = centre + 0.1 * torch.randn(shape, generator=generator)
    return weights


def write_checkpoint(path: Path, args: dict[str, Any]) -> None:
    cells = config_in({"args": args}, "the recipe").arch_instance
    stored = {"args": argparse.Namespace(**args), "arch_instance": cells}
    torch.save({**stored, "state_dict": random_weights(args)}, path)
