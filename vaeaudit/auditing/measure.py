"""Score adversarial inputs afresh, in float32 with SKL in float64, whatever the search used."""

import torch
from torch import Tensor

from vaeaudit.auditing.clean import LatentMap, latent_variance
from vaeaudit.catalog.shapes import is_image
from vaeaudit.model.codes import skl, skl_terms
from vaeaudit.model.pipeline import Inference, infer
from vaeaudit.model.similarity import msssim, squared_error
from vaeaudit.runtime.batching import Columns
from vaeaudit.search.context import AuditContext
from vaeaudit.search.task import Attack


def measure(attack: Attack, rows: Tensor, x_a: Tensor, latent_map: LatentMap) -> Columns:
    """Return the columns of samples.csv for `rows`, and their `reconstruction`."""
    scene = attack.scene
    spread = latent_variance(scene)[: attack.codes.mean.shape[1]].sum().sqrt()

    def of_batch(part: slice) -> Columns:
        x, region = x_a[part], attack.region(rows[part])
        inference = infer(scene.adapter, x)
        delta = region.offset(x.double())
        return {
            "distance": region.size(delta),
            "rms_change": delta.square().mean(dim=1).sqrt(),
            **_latent_damage(attack, rows[part], x, inference, spread),
            **_similarities(attack, rows[part], x, inference),
            **latent_map(inference.code()),
        }

    return scene.model_batches.columns(of_batch, len(rows))


def _latent_damage(
    attack: Attack, rows: Tensor, x_a: Tensor, inference: Inference, spread: Tensor
) -> Columns:
    scene, k_a = attack.scene, attack.case.k_a
    reference = attack.reference[rows]
    code, clean = inference.code(k_a).double(), attack.codes[reference].double()
    # Another batch size rounds another way, which must not pass for damage.
    moved = (x_a != scene.inputs[reference]).flatten(1).any(dim=1)
    terms = skl_terms(code, clean) * moved[:, None]
    columns = {"omega": terms.sum(dim=1), "omega_per_dim": terms.mean(dim=1)}
    if spread > 0:
        columns["mean_shift"] = (code.mean - clean.mean).norm(dim=1) * moved / spread
    if scene.adapter.groups > 1:
        for group, part in enumerate(terms.split(scene.latents[:k_a], dim=1)):
            columns[f"omega_group_{group}"] = part.sum(dim=1)
    if is_image(x_a.shape[1:]):
        rounded = infer(scene.adapter, _in_8_bits(scene, x_a), k_a).code().double()
        columns["omega_8bit"] = skl(rounded, clean)
    if attack.target is not None:
        target = attack.codes[attack.target[rows]].double()
        columns |= {"target_skl": skl(code, target), "target_skl_before": skl(clean, target)}
    return columns


def _similarities(attack: Attack, rows: Tensor, x_a: Tensor, inference: Inference) -> Columns:
    scene, k_a, groups = attack.scene, attack.case.k_a, attack.scene.adapter.groups
    reference, clean = attack.reference[rows], scene.reconstructions[k_a]
    reconstruction = inference.reconstruction(k_a)
    pairs = {"input": (scene.inputs[reference], x_a), "recon": (clean[reference], reconstruction)}
    if groups > 1:
        full = inference.reconstruction() if k_a < groups else reconstruction
        pairs["recon_full"] = scene.reconstructions[groups][reference], full
        pairs["original_reference"] = scene.inputs[reference], reconstruction
    if attack.target is not None:
        target = attack.target[rows]
        pairs["target"] = clean[target], reconstruction
        pairs["target_before"] = clean[target], clean[reference]
        if groups > 1:
            pairs["original_target"] = scene.inputs[target], reconstruction
    columns = {"reconstruction": reconstruction}
    for name, (a, b) in pairs.items():
        if is_image(x_a.shape[1:]):
            columns[f"msssim_{name}"] = msssim(scene.in_unit_range(a), scene.in_unit_range(b))
        else:
            columns[f"rmse_{name}"] = squared_error(a, b, scene.space.scale).sqrt()
    return columns


def _in_8_bits(scene: AuditContext, images: Tensor) -> Tensor:
    steps = 255 * scene.in_unit_range(images)
    return images + (torch.round(steps) - steps) * (scene.space.scale / 255)
