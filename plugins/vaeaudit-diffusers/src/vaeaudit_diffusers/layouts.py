"""The Stable Diffusion family's weights, in any of their key layouts. Their shapes give the
sizes, so a single file needs no config from the Hub."""

import re
from collections.abc import Callable
from typing import Any

from torch import Tensor

import vaeaudit

Weights = dict[str, Tensor]

MAX_BLOCKS = 12
MAX_LAYERS_PER_BLOCK = 32
#: One weight of each half, in each key layout, that only this family has.
MARKS = tuple(
    f"{half}.{block}.conv1.weight"
    for half in ("encoder", "decoder")
    for block in ("mid_block.resnets.0", "mid.block_1")
)
# Where a checkpoint of a whole pipeline keeps its VAE.
_PREFIXES = ("first_stage_model.", "vae.", "")
# Training checkpoints also hold a discriminator and averaging state.
_PARTS = ("encoder.", "decoder.", "quant_conv.", "post_quant_conv.", "quantize.")
# What the original code and early versions of diffusers call the layers of an attention block.
_ATTENTION = {
    **{"q": "to_q", "k": "to_k", "v": "to_v", "proj_out": "to_out.0", "norm": "group_norm"},
    **{"query": "to_q", "key": "to_k", "value": "to_v", "proj_attn": "to_out.0"},
}
_EARLY = re.compile(r"(\.attentions\.\d+\.)(query|key|value|proj_attn)(?=\.)")


def require_both_halves(weights: Weights, name: str) -> None:
    parts = {part for key in weights for part in key.split(".")}
    for present, absent in (("decoder", "encoder"), ("encoder", "decoder")):
        if present in parts and not any(part.startswith(absent) for part in parts):
            raise vaeaudit.InputError(
                f"{name} has no {absent}, only the {present}, and an audit needs both. Use the "
                "checkpoint of the whole autoencoder."
            )


def with_current_names(weights: Weights) -> Weights:
    """Rename the attention layers of early versions of diffusers."""
    return {_EARLY.sub(lambda m: m[1] + _ATTENTION[m[2]], k): v for k, v in weights.items()}


def in_diffusers_layout(weights: Weights, name: str) -> Weights:
    """Return the VAE's weights under diffusers' names. An unknown name is kept, to be refused."""
    weights = _vae_part(weights)
    require_both_halves(weights, name)
    blocks = _count(weights, "decoder.up.")
    rules: dict[str, str | Callable[[re.Match[str]], str]] = {
        r"^(?:en|de)coder\.(?=(post_)?quant_conv)": "",
        r"^encoder\.down\.": "encoder.down_blocks.",
        # The original code counts these from the image.
        r"^decoder\.up\.(\d{1,4})\.": lambda m: f"decoder.up_blocks.{blocks - 1 - int(m[1])}.",
        r"\.mid\.block_([12])\.": lambda m: f".mid_block.resnets.{int(m[1]) - 1}.",
        r"\.mid\.attn_1\.": ".mid_block.attentions.0.",
        r"\.block\.": ".resnets.",
        r"\.attn\.": ".attentions.",
        r"\.(down|up)sample\.": r".\1samplers.0.",
        r"\.nin_shortcut\.": ".conv_shortcut.",
        r"\.norm_out\.": ".conv_norm_out.",
        rf"(\.attentions\.\d+\.)({'|'.join(_ATTENTION)})(?=\.)": lambda m: m[1] + _ATTENTION[m[2]],
    }
    renamed = {}
    for key, weight in weights.items():
        for old, new in rules.items():
            key = re.sub(old, new, key)
        if key in renamed:
            raise vaeaudit.InputError(
                f"{name} holds the weight {key} under two names. Save one copy of the model."
            )
        # The original attention has 1×1 convolutions where diffusers has linear layers.
        pointwise = ".attentions." in key and weight.ndim > 2
        renamed[key] = weight.flatten(1) if pointwise else weight
    return renamed


def architecture(weights: Weights, name: str) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the config of the model, and what differs in its decoder."""
    try:
        widths, layers, attends = _half(weights, "encoder.down_blocks.", name)
        up_widths, up_layers, up_attends = _half(weights, "decoder.up_blocks.", name)
        config = {
            "_class_name": "AutoencoderKL",
            "in_channels": weights["encoder.conv_in.weight"].shape[1],
            "out_channels": weights["decoder.conv_out.weight"].shape[0],
            "latent_channels": weights["decoder.conv_in.weight"].shape[1],
            "block_out_channels": widths,
            "layers_per_block": layers,
            "down_block_types": ["Attn" * has + "DownEncoderBlock2D" for has in attends],
            "up_block_types": ["Attn" * has + "UpDecoderBlock2D" for has in up_attends],
            "mid_block_add_attention": any(".mid_block.attentions." in key for key in weights),
        }
        if any(key.startswith("quantize.") for key in weights):
            codebook = weights["quantize.embedding.weight"].shape
            config["_class_name"] = "VQModel"
            config |= {"num_vq_embeddings": codebook[0], "vq_embed_dim": codebook[1]}
        else:
            has_convs = any("quant_conv" in key for key in weights)
            config |= {"use_quant_conv": has_convs, "use_post_quant_conv": has_convs}
    except (KeyError, IndexError) as error:
        raise vaeaudit.InputError(
            f"{name} lacks weights that an AutoencoderKL has ({error}). Use a whole checkpoint, "
            "or for another class put its config.json beside the file."
        ) from error
    if len(widths) != len(up_widths):
        raise vaeaudit.InputError(
            f"{name} has {len(widths)} blocks in its encoder and {len(up_widths)} in its decoder, "
            "so images would not keep their size. Use a whole checkpoint of one model."
        )
    decoder = {"block_out_channels": up_widths[::-1], "layers_per_block": up_layers - 1}
    return config, {key: value for key, value in decoder.items() if value != config[key]}


def _half(weights: Weights, prefix: str, name: str) -> tuple[list[int], int, list[bool]]:
    """Return the blocks' widths, the layers in one, and which of them attend."""
    blocks, layers = _count(weights, prefix), _count(weights, f"{prefix}0.resnets.")
    # A decoder's blocks have one layer more.
    if blocks > MAX_BLOCKS or layers > MAX_LAYERS_PER_BLOCK + prefix.startswith("decoder"):
        raise vaeaudit.InputError(
            f"{name} is over the limit of {MAX_BLOCKS} blocks of {MAX_LAYERS_PER_BLOCK} layers. "
            "Check that it is the right file."
        )
    starts = [f"{prefix}{block}." for block in range(max(blocks, 1))]
    widths = [weights[f"{start}resnets.0.conv1.weight"].shape[0] for start in starts]
    return widths, layers, [_count(weights, f"{start}attentions.") > 0 for start in starts]


def _vae_part(weights: Weights) -> Weights:
    for prefix in _PREFIXES:
        parts = tuple(prefix + part for part in _PARTS)
        if found := {k.removeprefix(prefix): v for k, v in weights.items() if k.startswith(parts)}:
            return found
    return {}


def _count(weights: Weights, prefix: str) -> int:
    """Return how many numbered modules lie under `prefix`."""
    return len({k.removeprefix(prefix).split(".")[0] for k in weights if k.startswith(prefix)})
