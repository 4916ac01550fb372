"""Build one of the installed diffusers' autoencoders from a config, and load it strictly."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.nn.modules.module import register_module_parameter_registration_hook

import vaeaudit
from vaeaudit_diffusers import layouts
from vaeaudit_diffusers.layouts import Weights
from vaeaudit_diffusers.sources import Source

#: For tables that a class computes from its config, whose size no weight bears out.
MAX_BUFFER_BYTES = 2**30
# An AutoencoderKL's settings that whole weights cannot be told from.
_FROM_CONFIG = (
    "act_fn",
    "norm_num_groups",
    "down_block_types",
    "up_block_types",
    "use_quant_conv",
    "use_post_quant_conv",
    "mid_block_add_attention",
)
_SOUND = {"sample_rate", "sampling_rate", "mel_bins"}


def build(source: Source) -> Any:
    """Return the float32 autoencoder in `source`, in eval mode."""
    config, name = source.config, source.name
    decoder: dict[str, Any] = {}
    if config.get("_class_name", "AutoencoderKL") == "AutoencoderKL":
        weights = layouts.in_diffusers_layout(source.read(), name)
        sizes, decoder = layouts.architecture(weights, name)
        config = sizes | {key: config[key] for key in _FROM_CONFIG if key in config}
        kind = _class_of(config, name)
    else:
        # Before the weights, which may be a long download.
        kind = _class_of(config, name)
        weights = layouts.with_current_names(source.read())
        layouts.require_both_halves(weights, name)
        for computed in kind._keys_to_ignore_on_load_unexpected or ():
            weights.pop(computed, None)

    def construct(config: dict[str, Any]) -> Any:
        net = kind.from_config(config)
        if decoder:
            net.decoder = kind.from_config(config | decoder).decoder
        return net

    with torch.device("meta"):
        outline = _without_weights(partial(construct, _outlined(config)), weights, kind, name)
    stored = outline.state_dict()
    vaeaudit.load_weights(outline, weights, name)
    tables = sum(buffer.nbytes for key, buffer in outline.named_buffers() if key not in stored)
    if config.get("regularizer") == "fsq":
        # It lists all its codes, of 8 levels a channel, in several int64 tables.
        tables += 128 * 8 ** min(outline.config.z_channels, 32)
    if tables > MAX_BUFFER_BYTES:
        raise vaeaudit.InputError(
            f"The config of {name} asks for over 1 GiB of tables. Check that it is the model's own."
        )
    # Now that the sizes are borne out, again with memory for what no checkpoint holds.
    net = _without_weights(partial(construct, config), weights, kind, name)
    net.load_state_dict(outline.state_dict(), assign=True)
    return net.eval()


def _outlined(config: dict[str, Any]) -> dict[str, Any]:
    """Leave out VidTok's FSQ, which has no weights and cannot be built without memory."""
    return config | {"regularizer": "kl"} if config.get("regularizer") == "fsq" else config


def _class_of(config: dict[str, Any], name: str) -> Any:
    import diffusers
    from diffusers.models import autoencoders

    kind = vars(autoencoders).get(called := str(config["_class_name"]))
    if not isinstance(kind, type):
        raise vaeaudit.InputError(
            f"{name} is a diffusers {called}, which is no autoencoder of diffusers "
            f"{diffusers.__version__}. Give the autoencoder's folder, or upgrade diffusers; code "
            "that comes with a model is never run."
        )
    if _SOUND & set(inspect.signature(kind).parameters):
        cause = "it takes sound, not images"
    elif not (hasattr(kind, "encode") and hasattr(kind, "decode")):
        cause = "it is not both an encoder and a decoder"
    elif len(needs := _required(kind.encode)) > 1:
        cause = f"it takes no image, but {' and '.join(needs)}"
    else:
        return kind
    raise vaeaudit.InputError(
        f"Cannot audit diffusers' {called} in {name}: {cause}. Use an image or video autoencoder, "
        "or write an adapter: `vaeaudit adapter new NAME`."
    )


def _required(method: Callable[..., Any]) -> list[str]:
    _self, *parameters = inspect.signature(method).parameters.values()
    return [p.name for p in parameters if p.default is p.empty and p.kind != p.VAR_KEYWORD]


def _without_weights(construct: Callable[[], Any], weights: Weights, kind: type, name: str) -> Any:
    """Construct a network whose parameters have no memory, and stop if they are far too many."""
    # Some layers are built and then replaced, and a few missing weights are better named.
    left = 4 * len(weights) + 1000

    def unallocated(module: nn.Module, key: str, parameter: nn.Parameter) -> nn.Parameter:
        nonlocal left
        if (left := left - 1) < 0:
            raise ValueError("it asks for far more layers than the weights fill")
        return nn.Parameter(parameter.to("meta"), parameter.requires_grad)

    try:
        with register_module_parameter_registration_hook(unallocated):  # type: ignore[arg-type]
            return construct()
    except Exception as error:
        # diffusers names the classes of transformers without having imported them.
        if isinstance(error, NameError | ImportError):
            remedy = "It needs another package: pip install transformers"
        else:
            remedy = "Give --model the folder that holds the weights with their own config.json."
        raise vaeaudit.InputError(
            f"The config of {name} makes no {kind.__name__} ({error}). {remedy}"
        ) from error
