"""Build an AutoencoderKL from weights in either key layout. Their shapes give its sizes, so a
single file needs no config from the Hub."""

import re
from typing import Any

import torch
from torch import Tensor

import vaeaudit
from vaeaudit_diffusers.sources import Source

Weights = dict[str, Tensor]

MAX_BLOCKS = 12
MAX_LAYERS_PER_BLOCK = 32
# Where a checkpoint of a whole pipeline keeps its VAE.
_PREFIXES = ("first_stage_model.", "vae.", "")
# Training checkpoints also hold a discriminator and averaging state.
_PARTS = ("encoder.", "decoder.", "quant_conv.", "post_quant_conv.")
# What early versions of diffusers called the attention layers.
_OLD_NAMES = {"query": "to_q", "key": "to_k", "value": "to_v", "proj_attn": "to_out.0"}
# The settings that whole weights cannot be told from.
_FROM_CONFIG = (
    "act_fn",
    "norm_num_groups",
    "down_block_types",
    "up_block_types",
    "use_quant_conv",
    "use_post_quant_conv",
    "mid_block_add_attention",
)


def build(source: Source) -> Any:
    """Return the float32 AutoencoderKL in `source`, loaded strictly."""
    name = str(source.weights)
    weights = _vae_part(vaeaudit.read_weights(source.weights))
    from diffusers import AutoencoderKL

    try:
        weights = _in_diffusers_layout(weights, name)
        config = _architecture(weights, name)
    except (KeyError, IndexError) as error:
        raise vaeaudit.InputError(
            f"{name} lacks weights that an AutoencoderKL has ({error}). Use a whole checkpoint."
        ) from error
    config.update({key: source.config[key] for key in _FROM_CONFIG if key in source.config})
    try:
        with torch.device("meta"):
            net: Any = AutoencoderKL(**config)
    except (ValueError, TypeError, AttributeError, IndexError, ZeroDivisionError) as error:
        raise vaeaudit.InputError(
            f"The weights in {name} make no AutoencoderKL ({error}). Give --model the folder that "
            "holds them with their own config.json."
        ) from error
    vaeaudit.load_weights(net, weights, name)
    return net


def _vae_part(weights: Weights) -> Weights:
    for prefix in _PREFIXES:
        parts = tuple(prefix + part for part in _PARTS)
        if found := {k.removeprefix(prefix): v for k, v in weights.items() if k.startswith(parts)}:
            return found
    return {}


def _in_diffusers_layout(weights: Weights, name: str) -> Weights:
    if blocks := _count(weights, "encoder.down."):
        from diffusers.loaders.single_file_utils import convert_ldm_vae_checkpoint

        _require_modest(blocks, 0, name)
        sides = {"down_block_types": range(blocks), "up_block_types": range(blocks)}
        converted = convert_ldm_vae_checkpoint(weights, sides)
        # The converter drops what it does not know, which would audit another network.
        if len(converted) != len(weights):
            raise vaeaudit.InputError(
                f"{name} has layers that an AutoencoderKL has no place for. Write an adapter for "
                "it: `vaeaudit adapter new NAME`."
            )
        return converted
    old = re.compile(rf"(?<=attentions\.0\.)({'|'.join(_OLD_NAMES)})(?=\.)")
    return {old.sub(lambda match: _OLD_NAMES[match[0]], k): v for k, v in weights.items()}


def _architecture(weights: Weights, name: str) -> dict[str, Any]:
    blocks = _count(weights, "encoder.down_blocks.")
    layers = _count(weights, "encoder.down_blocks.0.resnets.")
    _require_modest(blocks, layers, name)
    firsts = [f"encoder.down_blocks.{block}.resnets.0.conv1.weight" for block in range(blocks)]
    return {
        "in_channels": weights["encoder.conv_in.weight"].shape[1],
        "out_channels": weights["decoder.conv_out.weight"].shape[0],
        "latent_channels": weights["decoder.conv_in.weight"].shape[1],
        "block_out_channels": [weights[key].shape[0] for key in firsts],
        "layers_per_block": layers,
        "down_block_types": ["DownEncoderBlock2D"] * blocks,
        "up_block_types": ["UpDecoderBlock2D"] * blocks,
        "use_quant_conv": any("quant_conv" in key for key in weights),
        "use_post_quant_conv": any("quant_conv" in key for key in weights),
        "mid_block_add_attention": any(".mid_block.attentions." in key for key in weights),
    }


def _require_modest(blocks: int, layers: int, name: str) -> None:
    if blocks > MAX_BLOCKS or layers > MAX_LAYERS_PER_BLOCK:
        raise vaeaudit.InputError(
            f"{name} is over the limit of {MAX_BLOCKS} blocks of {MAX_LAYERS_PER_BLOCK} layers. "
            "Check that it is the right file."
        )


def _count(weights: Weights, prefix: str) -> int:
    """Return how many numbered modules lie under `prefix`."""
    return len({k.removeprefix(prefix).split(".")[0] for k in weights if k.startswith(prefix)})
