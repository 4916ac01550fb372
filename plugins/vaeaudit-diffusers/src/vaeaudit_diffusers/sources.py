"""From the value of --model to a config and its weights. Only a Hub id uses the network."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import vaeaudit
from vaeaudit_diffusers.layouts import MARKS, Weights

Find = Callable[[str], Path | None]

# What diffusers' pipelines call their autoencoder.
_FOLDERS = ("", "vae/", "vqvae/", "movq/")
_STEM = "diffusion_pytorch_model"
_WEIGHT_FILES = [
    _STEM + end
    for kind in ("safetensors", "bin")
    for end in (f".{kind}", f".{kind}.index.json", f".fp16.{kind}", f".{kind}.index.fp16.json")
]
_SHARDED = re.compile(rf"{_STEM}.*(-\d+-of-\d+\.|\.index\.)")


@dataclass(frozen=True)
class Source:
    #: What messages call it.
    name: str
    #: Empty for a file with no config beside it.
    config: dict[str, Any]
    #: Fetches the weights, if need be, and reads them.
    read: Callable[[], Weights]
    #: The config and, once read, the weights, by their names in a model folder.
    files: dict[str, Path] = field(default_factory=dict)


def is_source(model: str) -> bool:
    """Say whether `model` is for this plugin, without using the network."""
    path = Path(model)
    if path.is_dir():
        if any((path / folder / name).is_file() for folder in _FOLDERS for name in _WEIGHT_FILES):
            return True
        configs = [*path.glob("config.json"), *path.glob("*/config.json")]
        return any("_class_name" in vaeaudit.read_config(config) for config in configs)
    if path.is_file():
        return (
            _SHARDED.match(path.name) is not None
            or any(name.endswith(MARKS) for name in vaeaudit.read_weights(path))
            or bool(_config_beside(path))
        )
    return _is_hub_id(model)


def locate(model: str, revision: str | None, subfolder: str | None) -> Source:
    """Return the config and weights of the autoencoder that `model` names."""
    path = Path(model)
    folders = _FOLDERS if subfolder is None else ((subfolder.rstrip("/") + "/").lstrip("/"),)
    if not path.is_dir() and _is_hub_id(model):
        return _search(model, folders, partial(_download, model, revision))
    if revision is not None:
        raise vaeaudit.InputError(f"--revision is for a Hub id, and {model} is none. Drop it.")
    if path.is_dir():
        return _search(model, folders, partial(_local, path))
    if subfolder is not None:
        raise vaeaudit.InputError(f"{model} is no folder and no Hub id. Drop --subfolder.")
    if _SHARDED.match(path.name):
        raise vaeaudit.InputError(
            f"{model} is one part of sharded weights. Give --model its folder, {path.parent}."
        )
    config, kind = _config_beside(path), "safetensors" if path.suffix == ".safetensors" else "bin"
    files = {"config.json": path.with_name("config.json"), f"{_STEM}.{kind}": path}
    return Source(model, config, partial(vaeaudit.read_weights, path), files if config else {})


def _config_beside(weights: Path) -> dict[str, Any]:
    path = weights.with_name("config.json")
    config = vaeaudit.read_config(path) if path.is_file() else {}
    kind = str(config.get("_class_name", ""))
    # Beside a file of another name, it may be the config of something else.
    its_own = weights.name.startswith(_STEM) or re.search("Autoencoder|VAE|VQModel", kind)
    return config if kind and its_own else {}


def _is_hub_id(model: str) -> bool:
    # A mistyped path must not be sent to the Hub: it has an extension or starts in a folder here.
    return (
        re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", model, re.ASCII) is not None
        and not re.search(r"\.[A-Za-z][A-Za-z0-9]*$", model)
        and not Path(model).parent.exists()
    )


def _search(model: str, folders: tuple[str, ...], find: Find) -> Source:
    for folder in folders:
        if path := find(f"{folder}config.json"):
            config = vaeaudit.read_config(path)
            if "_class_name" in config:
                name = f"{model.rstrip('/')}/{folder}".rstrip("/")
                files = {"config.json": path}
                return Source(name, config, partial(_read_folder, name, folder, find, files), files)
    places = ", ".join(f"{folder}config.json" for folder in folders)
    if Path(model).is_dir():
        raise vaeaudit.InputError(
            f"{model} has no diffusers config ({places}). Give the model's folder or its weights "
            "file, or name the folder inside with --subfolder."
        )
    raise vaeaudit.InputError(
        f"{model} is no file or folder here, and no diffusers config ({places}) was found under "
        "that name on the Hugging Face Hub or in its cache. Check the name, --subfolder and the "
        "network."
    )


def _read_folder(name: str, folder: str, find: Find, met: dict[str, Path]) -> Weights:
    def required(*files: str) -> Path:
        if path := next(filter(None, (find(folder + file) for file in files)), None):
            return met.setdefault(path.name, path)
        raise vaeaudit.InputError(
            f"{name} has no {files[0]}. Fetch all the weights too, or give --model a file that "
            "holds them."
        )

    path = required(*_WEIGHT_FILES)
    if path.suffix != ".json":
        return vaeaudit.read_weights(path)
    weights: Weights = {}
    for file, keys in _shards(path).items():
        shard = vaeaudit.read_weights(required(file))
        if set(shard) != keys:
            raise vaeaudit.InputError(
                f"{file} in {name} does not hold the weights that {path.name} lists for it. Copy "
                "the whole model again."
            )
        weights |= shard
    return weights


def _shards(index: Path) -> dict[str, set[str]]:
    """Return the names of the weights in each file."""
    places = vaeaudit.read_config(index).get("weight_map")
    # Plain names only: an index must not lead out of its folder.
    if not isinstance(places, dict) or not all(
        isinstance(file, str) and re.fullmatch(r"\w[\w.-]{,200}", file) for file in places.values()
    ):
        raise vaeaudit.InputError(
            f"{index} has no weight_map of files that lie beside it. Copy the whole model again."
        )
    shards: dict[str, set[str]] = {}
    for key, file in places.items():
        shards.setdefault(file, set()).add(key)
    return shards


def _local(folder: Path, name: str) -> Path | None:
    return folder / name if (folder / name).is_file() else None


def _download(repository: str, revision: str | None, name: str) -> Path | None:
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError, HfHubHTTPError, HFValidationError

    try:
        return Path(hf_hub_download(repository, name, revision=revision))
    except EntryNotFoundError:
        # Also what the client raises offline for a file that is not in its cache.
        return None
    except (HfHubHTTPError, HFValidationError) as error:
        raise vaeaudit.InputError(
            f"{repository} is no file or folder here, and the Hugging Face Hub refused it "
            f"({type(error).__name__}). Check the name{' and --revision' if revision else ''}; "
            "for a gated model, run `hf auth login`."
        ) from error
