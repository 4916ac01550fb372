"""Codes in two dimensions, for the picture of the latent space."""

import torch

from vaeaudit.model.clean import CleanPass
from vaeaudit.model.codes import Code
from vaeaudit.runtime.batching import Columns


class LatentMap:
    """Projects codes on the two directions in which the clean inputs' top groups vary most."""

    def __init__(self, clean: CleanPass) -> None:
        means = clean.top_codes(min(clean.reconstructions)).mean.double().nan_to_num(0, 0, 0).cpu()
        self._centre = means.mean(dim=0)
        axes = torch.linalg.svd(means - self._centre, full_matrices=False).Vh[:2]
        self._axes = torch.cat([axes, torch.zeros_like(axes)])[:2]

    def __call__(self, code: Code) -> Columns:
        means = code.mean[:, : len(self._centre)].double().cpu()
        x, y = ((means - self._centre) @ self._axes.T).to(code.mean.device).unbind(dim=1)
        return {"latent_x": x, "latent_y": y}
