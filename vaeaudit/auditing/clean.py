"""The model on inputs that nobody attacked."""

from dataclasses import replace

import torch
from torch import Tensor

from vaeaudit.catalog.settings import Settings
from vaeaudit.catalog.shapes import is_image
from vaeaudit.data.inputs import Draw, Inputs, Space
from vaeaudit.model.codes import Code
from vaeaudit.model.pipeline import infer
from vaeaudit.model.setup import Subject
from vaeaudit.model.similarity import msssim, squared_error
from vaeaudit.runtime.batching import Columns
from vaeaudit.runtime.winograd import Winograd
from vaeaudit.search.context import AuditContext

#: A latent is active if its mean varies by more than this over inputs (Burda et al. 2016).
ACTIVE_VARIANCE = 0.01


def roles_of(draw: Draw) -> dict[str, Inputs]:
    """Return the sets that make up the clean inputs, in their order."""
    roles = {"reference": draw.references, "target": draw.targets}
    return roles | ({"anomaly": draw.anomalies} if draw.anomalies else {})


def on_device(space: Space, device: torch.device) -> Space:
    tensors = {name: t.to(device) for name, t in vars(space).items() if isinstance(t, Tensor)}
    return replace(space, **tensors)  # type: ignore[arg-type]


def set_scene(subject: Subject, draw: Draw, settings: Settings) -> AuditContext:
    """Encode and reconstruct the clean inputs, which every attack is measured against."""
    adapter, footprint = subject.adapter, subject.footprint
    inputs = torch.cat([part.values for part in roles_of(draw).values()]).to(subject.device)
    depths = sorted({*(settings.k_a or ()), adapter.groups})

    def passed(part: slice) -> Columns:
        inference = infer(adapter, inputs[part])
        code = inference.code()
        return {"mean": code.mean, "std": code.std} | {
            str(k): inference.reconstruction(k) for k in depths
        }

    model_batches = subject.batches(footprint.model)
    clean = model_batches.columns(passed, len(inputs))
    ends = [len(draw.references.names), len(draw.references.names) + len(draw.targets.names)]
    references, targets, anomalies = torch.arange(len(inputs)).to(subject.device).tensor_split(ends)
    return AuditContext(
        adapter=adapter,
        settings=settings,
        space=on_device(draw.space, subject.device),
        inputs=inputs,
        references=references,
        targets=targets,
        anomalies=anomalies,
        codes=Code(clean["mean"], clean["std"]),
        latents=footprint.latents,
        reconstructions={k: clean[str(k)] for k in depths},
        encoder_batches=subject.batches(footprint.encoder),
        model_batches=model_batches,
        winograd=Winograd(adapter),
    )


def clean_quality(scene: AuditContext) -> Columns:
    """Return how well each clean input is reconstructed from all groups."""
    x, reconstruction = scene.inputs, scene.reconstructions[scene.adapter.groups]
    quality = {"rmse": squared_error(x, reconstruction, scene.space.scale).sqrt()}
    if is_image(x.shape[1:]):
        quality["msssim"] = msssim(scene.in_unit_range(x), scene.in_unit_range(reconstruction))
    return quality


def latent_variance(scene: AuditContext) -> Tensor:
    """Return the variance of each latent's mean over the normal inputs; 0 for a single one."""
    means = scene.codes.mean[scene.normal].double()
    return means.var(dim=0, correction=min(1, len(means) - 1))


class LatentMap:
    """Projects codes on the two directions in which the clean inputs' top groups vary most."""

    def __init__(self, scene: AuditContext) -> None:
        means = scene.top_codes(min(scene.reconstructions)).mean.double().nan_to_num(0, 0, 0).cpu()
        self._centre = means.mean(dim=0)
        axes = torch.linalg.svd(means - self._centre, full_matrices=False).Vh[:2]
        self._axes = torch.cat([axes, torch.zeros_like(axes)])[:2]

    def __call__(self, code: Code) -> Columns:
        means = code.mean[:, : len(self._centre)].double().cpu()
        x, y = ((means - self._centre) @ self._axes.T).to(code.mean.device).unbind(dim=1)
        return {"latent_x": x, "latent_y": y}
