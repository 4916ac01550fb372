"""Tell one model, and one run's environment, from another."""

import os
import platform
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

import torch
from torch import Tensor

from vaeaudit import __version__
from vaeaudit.adapters.registry import origin_of
from vaeaudit.adapters.source_files import code_sha256
from vaeaudit.common.hashing import hash_arrays, hash_path
from vaeaudit.common.text import printable
from vaeaudit.data.space import valid_range
from vaeaudit.data.spec import InputSpec
from vaeaudit.model.adapter import Adapter
from vaeaudit.model.pipeline import Pipeline
from vaeaudit.result.record import ModelInfo

_PACKAGES = ("torch", "numpy", "pandas", "pillow", "diffusers", "pythae")


def weights_sha256(adapter: Adapter) -> str:
    """Hash the adapter's tensors by value, whatever their device, layout or float type."""
    tensors = {name: t for name, t in adapter.state_dict().items() if isinstance(t, Tensor)}
    return hash_arrays(
        {
            name: (t.float() if t.is_floating_point() else t).cpu().numpy()
            for name, t in tensors.items()
        }
    )


def declares_range(spec: InputSpec) -> bool:
    """Say whether black and white become the adapter's bounds, so that its range is meant."""
    if not spec.is_image:
        return False
    found, bounds = (
        valid_range(spec),
        (0, 1) if spec.bounds is None else spec.bounds,
    )
    return all(
        bool((limit.flatten() == torch.as_tensor(declared).to(limit).flatten()).all())
        for limit, declared in zip(found, bounds, strict=True)
    )


def describe_model(adapter: Adapter, pipeline: Pipeline | None = None) -> ModelInfo:
    """Without its `pipeline`, what takes a pass through the model is left out."""
    origin = origin_of(adapter)
    # os.path answers False for a name that is too long, where pathlib raises.
    on_disk = origin.model and os.path.exists(origin.model)  # noqa: PTH110
    return ModelInfo(
        name=printable(origin.model or type(adapter).__name__),
        adapter=printable(origin.adapter),
        options=origin.options,
        file_sha256=hash_path(Path(str(origin.model))) if on_disk else None,
        weights_sha256=weights_sha256(adapter),
        code_sha256=code_sha256(adapter),
        parameters=sum(p.numel() for p in adapter.parameters())
        or sum(buffer.numel() for buffer in adapter.buffers()),
        input_shape=adapter.input_shape,
        latents=pipeline.latents if pipeline else (),
        code=pipeline.code if pipeline else "gaussian",
        declares_range=declares_range(Pipeline(adapter).spec),
        notes=list(adapter.notes),
    )


def environment(device: torch.device, processes: int) -> dict[str, str]:
    found = {"vaeaudit": __version__, "python": platform.python_version()}
    for package in _PACKAGES:
        try:
            found[package] = version(package)
        except PackageNotFoundError:
            continue
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else platform.machine()
    return found | {"device": f"{device} ({name})", "processes": str(processes)}
