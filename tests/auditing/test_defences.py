"""An attack knows the defence, and the judge runs the real one."""

import io

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.ndimage import gaussian_filter

import vaeaudit
from tests.models import LinearVAE
from vaeaudit.cli.demo import IMAGES, MODEL
from vaeaudit.defences.draws import Draws
from vaeaudit.defences.hmc import moved_code

LINEAR = LinearVAE()
DATA = LINEAR.data(300)
SMALL = {"references": 4, "targets": 2, "anomaly": False}


def jpeg(image):
    file = io.BytesIO()
    Image.fromarray(np.uint8((255 * image[0]).round())).save(file, "JPEG", quality=50)
    return np.asarray(Image.open(file))[None] / 255


FILTERS = {
    "jpeg:50": jpeg,
    "bits:3": lambda image: (7 * image).round() / 7,
    "blur:1": lambda image: gaussian_filter(image, (0, 1, 1), mode="nearest", truncate=3),
}


@pytest.mark.parametrize("name", FILTERS)
def test_the_judge_runs_the_real_filter_and_the_attack_gets_through_it(name):
    model = vaeaudit.load_adapter(MODEL)
    result = vaeaudit.audit(model, IMAGES, attack="output", defence=name, **SMALL | {"steps": 30})

    def reconstructed(images):
        x = torch.tensor(np.stack([FILTERS[name](image) for image in images])).float()
        return model.decode(model.encode(x).mean).mean.detach()

    attack, noise = result.record.summaries
    rows, stored = result.rows(attack), result.tensors()
    pairs = stored["clean"][rows["reference"]], stored["adversarial"][rows.index]
    expected = vaeaudit.msssim(*map(reconstructed, pairs))
    assert rows["msssim_recon"].tolist() == pytest.approx(expected.tolist(), abs=1e-3)
    damage, by_noise = (1 - each.figures["msssim_recon"].mean for each in (attack, noise))
    assert damage > 5 * by_noise


@pytest.mark.parametrize("body", ["x / 2", "torch.from_numpy(x.detach().numpy() / 2)"])
def test_halving_the_input_quarters_omega_with_or_without_a_gradient(body, tmp_path):
    (tmp_path / "mine.py").write_text(f"import torch\n\ndef halve(x):\n    return {body}\n")
    defence = f"{tmp_path}/mine.py:halve"
    record = vaeaudit.audit(LINEAR, DATA, attack="unsupervised", defence=defence, **SMALL).record

    defended, bare = (r.summaries[0].figures["omega"].mean for r in (record, record.undefended))
    assert defended == pytest.approx(bare / 4, rel=0.01)
    assert record.conclusive


@pytest.mark.parametrize("name", ["noise:0.05", "hmc:2"])
def test_a_random_defence_is_reproducible_and_does_not_mask_the_attack(name):
    first, again = (
        vaeaudit.audit(LINEAR, DATA, attack="output", defence=name, radius=3, steps=40, **SMALL)
        for _ in range(2)
    )

    defended, bare = (
        r.summaries[0].figures["rmse_recon"].mean for r in (first.record, first.record.undefended)
    )
    assert first.samples.equals(again.samples)
    assert defended > 0.7 * bare


def test_the_judges_draws_differ_between_inputs_and_not_between_batches():
    x = torch.rand(3, 5, generator=torch.Generator().manual_seed(0))
    whole, alone = Draws.for_judge(x, 0).normal(x), Draws.for_judge(x[1:2], 0).normal(x[1:2])

    assert torch.equal(whole[1:2], alone)
    assert not torch.equal(whole, Draws.for_judge(x + 1e-6, 0).normal(x))


def test_hmc_reaches_a_gaussian_posterior_from_a_wrong_start():
    def log_joint(z, x):
        return -0.5 * (z.square() + ((x - z) / 0.5).square()).sum(dim=1)

    x = torch.linspace(1, 1.001, 2000)[:, None]
    start, width = torch.full_like(x, 3.0), torch.full_like(x, 0.5)
    z = moved_code(log_joint, x, start, width, 10, Draws.for_judge(x, 0), straight=True)

    assert (float(z.mean()), float(z.var())) == pytest.approx((0.8, 0.2), abs=0.03)


@pytest.mark.parametrize(
    ("name", "message"),
    [("jpeg:50", "for images"), ("median:3", "write jpeg:75"), ("bits:2.5", "whole number")],
)
def test_an_impossible_defence_is_refused(name, message):
    with pytest.raises(vaeaudit.InputError, match=message):
        vaeaudit.audit(LINEAR, DATA, defence=name, **SMALL)
