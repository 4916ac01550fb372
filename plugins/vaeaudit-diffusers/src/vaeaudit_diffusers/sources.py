"""From the value of --model to a weights file and its config. Only a Hub id uses the network."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import vaeaudit

_FOLDERS = ("", "vae/")
_STEM = "diffusion_pytorch_model"
_WEIGHT_FILES = [_STEM + end for end in (".safetensors", ".fp16.safetensors", ".bin", ".fp16.bin")]
# One weight in each key layout that only this architecture has.
_MARKS = ("encoder.mid_block.resnets.0.conv1.weight", "encoder.mid.block_1.conv1.weight")


@dataclass(frozen=True)
class Source:
    weights: Path
    #: Empty for a file with no config beside it.
    config: dict[str, Any]


def is_source(model: str) -> bool:
    """Say whether `model` is for this plugin, without using the network."""
    path = Path(model)
    if path.is_dir():
        if any((path / folder / name).is_file() for folder in _FOLDERS for name in _WEIGHT_FILES):
            return True
        configs = (path / folder / "config.json" for folder in _FOLDERS)
        return any("_class_name" in vaeaudit.read_config(c) for c in configs if c.is_file())
    if path.is_file():
        return any(name.endswith(_MARKS) for name in vaeaudit.read_weights(path))
    return _is_hub_id(model)


def locate(model: str) -> Source:
    """Return the weights and config of the AutoencoderKL that `model` names."""
    path = Path(model)
    if path.is_dir():
        return _search(model, lambda name: path / name if (path / name).is_file() else None)
    if _is_hub_id(model):
        return _search(model, lambda name: _download(model, name))
    config = path.with_name("config.json")
    if config.is_file():
        described = vaeaudit.read_config(config)
        # Beside a file of another name, it may be the config of something else.
        if path.name.startswith(_STEM) or described.get("_class_name") == "AutoencoderKL":
            return Source(path, _require_autoencoder_kl(described, model))
    return Source(path, {})


def _is_hub_id(model: str) -> bool:
    # A mistyped path must not be sent to the Hub: it has an extension or starts in a folder here.
    return (
        re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", model, re.ASCII) is not None
        and not re.search(r"\.[A-Za-z][A-Za-z0-9]*$", model)
        and not Path(model).parent.exists()
    )


def _search(model: str, find: Callable[[str], Path | None]) -> Source:
    for folder in _FOLDERS:
        if config_path := find(f"{folder}config.json"):
            config = vaeaudit.read_config(config_path)
            if "_class_name" not in config:
                continue
            _require_autoencoder_kl(config, model)
            for name in _WEIGHT_FILES:
                if weights := find(folder + name):
                    return Source(weights, config)
            raise vaeaudit.InputError(
                f"{model} has no {folder}{_WEIGHT_FILES[0]}. Fetch the weights too, or give "
                "--model the weights file itself."
            )
    if Path(model).is_dir():
        raise vaeaudit.InputError(
            f"{model} has no diffusers config.json, at its top or in vae/. Give the model's "
            "folder or its weights file."
        )
    raise vaeaudit.InputError(
        f"{model} is no file or folder here, and no diffusers VAE of that name was found on the "
        "Hugging Face Hub or in its cache. Check the name and the network."
    )


def _require_autoencoder_kl(config: dict[str, Any], model: str) -> dict[str, Any]:
    if (kind := config.get("_class_name")) != "AutoencoderKL":
        raise vaeaudit.InputError(
            f"{model} is a diffusers {kind}, and this plugin reads only AutoencoderKL. If it has "
            "a Gaussian posterior, write an adapter: `vaeaudit adapter new NAME`."
        )
    return config


def _download(repository: str, name: str) -> Path | None:
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError, HfHubHTTPError, HFValidationError

    try:
        return Path(hf_hub_download(repository, name))
    except EntryNotFoundError:
        # Also what the client raises offline for a file that is not in its cache.
        return None
    except (HfHubHTTPError, HFValidationError) as error:
        raise vaeaudit.InputError(
            f"{repository} is no file or folder here, and the Hugging Face Hub refused it "
            f"({type(error).__name__}). Check the name; for a gated model, run `hf auth login`."
        ) from error
