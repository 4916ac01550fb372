"""What a folder saved by pythae says about its model, and whether that model can be audited."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import vaeaudit

CONFIG = "model_config.json"
WEIGHTS = "model.pt"
MAX_SIZE = 2**28
GAUSSIAN = (
    "VAE",
    "BetaVAE",
    "BetaTCVAE",
    "DisentangledBetaVAE",
    "FactorVAE",
    "INFOVAE_MMD",
    "IWAE",
    "CIWAE",
    "MIWAE",
    "PIWAE",
    "MSSSIM_VAE",
    "VAMP",
    "VAEGAN",
    "Adversarial_AE",
)
POINT = ("AE", "WAE_MMD", "RAE_GP", "RAE_L2", "VQVAE")
SUPPORTED = (*GAUSSIAN, *POINT)
_REFUSED = {
    **dict.fromkeys(("VAE_IAF", "VAE_LinNF"), "its posterior goes through a flow"),
    **dict.fromkeys(("HVAE", "RHVAE"), "its posterior is moved by Hamiltonian steps"),
    "SVAE": "its posterior lies on a sphere",
    "PoincareVAE": "its posterior lies in hyperbolic space",
}


@dataclass(frozen=True)
class Saved:
    """A checked model_config.json."""

    folder: Path
    #: The name of the model's class in pythae.
    kind: str
    #: None if custom networks made it needless.
    input_dim: tuple[int, ...] | None
    latent_dim: int
    bernoulli: bool
    #: Which of "encoder" and "decoder" are custom networks in `.pkl` files.
    pickled: tuple[str, ...]
    #: Pseudo-inputs of a VampPrior, or None for the standard normal prior.
    components: int | None
    #: Whether the code is a point, with no spread.
    deterministic: bool


def folders_of(model: str) -> list[Path]:
    """Return the saved folders that `model` may mean: itself, its own, or those of its runs."""
    path = Path(model)
    if path.name in (WEIGHTS, CONFIG) or (path.suffix == ".pkl" and path.is_file()):
        path = path.parent
    if (path / CONFIG).is_file():
        return [path]
    return _in_run(path) or [
        folder for run in sorted(path.glob("*_training_*")) for folder in _in_run(run)
    ]


def _in_run(run: Path) -> list[Path]:
    """Return a training run's final model, or its checkpoints if it did not finish."""
    found = [*run.glob(f"final_model/{CONFIG}")] or run.glob(f"checkpoint_epoch_*/{CONFIG}")
    return sorted((path.parent for path in found), key=lambda path: (len(path.name), path.name))


def read_saved(model: str) -> Saved:
    folders = folders_of(model)
    if not folders:
        raise vaeaudit.InputError(f"{model} has no {CONFIG}. Give the folder that pythae saved.")
    if len(folders) > 1:
        raise vaeaudit.InputError(
            f"{model} holds {len(folders)} saved models. Give --model the one to audit, such as "
            f"{folders[-1]}."
        )
    (folder,) = folders
    path = folder / CONFIG
    config = vaeaudit.read_config(path)
    kind = _supported_kind(config, folder)
    pickled = tuple(
        part for part in ("encoder", "decoder") if not config.get(f"uses_default_{part}", True)
    )
    shape = config.get("input_dim")
    if shape is not None or len(pickled) < 2 or kind == "VAMP":
        shape = _sizes(shape, "input_dim", path)
    (latents,) = _sizes([config.get("latent_dim")], "latent_dim", path)
    components = None
    if kind == "VAMP":
        (components,) = _sizes([config.get("number_components")], "number_components", path)
    if (loss := config.get("reconstruction_loss", "mse")) not in ("bce", "mse"):
        raise vaeaudit.InputError(f"{path} has the reconstruction_loss {loss!r}. Use bce or mse.")
    point = kind in POINT or bool(config.get("deterministic_posterior"))
    return Saved(folder, kind, shape, latents, loss == "bce", pickled, components, point)


def _supported_kind(config: dict[str, Any], folder: Path) -> str:
    kind = str(config.get("name")).removesuffix("Config").removesuffix("_")
    if kind in SUPPORTED:
        return kind
    reason = _REFUSED.get(kind, "this plugin does not know it")
    raise vaeaudit.InputError(
        f"Cannot audit pythae's {kind} in {folder}: {reason}. Use one of {', '.join(SUPPORTED)}."
    )


def _sizes(values: Any, name: str, path: Path) -> tuple[int, ...]:
    whole = isinstance(values, list) and all(type(size) is int and size > 0 for size in values)
    if not (whole and 1 <= len(values) <= 3 and math.prod(values) <= MAX_SIZE):
        raise vaeaudit.InputError(
            f"{path} has no usable {name}: it takes whole numbers, on at most 3 axes, for at most "
            f"{MAX_SIZE:,} values. Save the model again."
        )
    return tuple(values)
