import gzip
import importlib
import shutil
import struct
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

import vaeaudit
from tests.models import LinearVAE

EXAMPLES = Path(__file__).parents[2] / "examples"
DEMO = Path(vaeaudit.__file__).with_name("demo")


@pytest.fixture
def example(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    return importlib.import_module


@pytest.fixture
def run(example, monkeypatch, tmp_path):
    """Run a script on a few of the demo's images, stored as Fashion-MNIST stores its own."""
    with np.load(DEMO / "images.npz") as demo:
        arrays = {"images-idx3": demo["images"].reshape(-1, 28, 28), "labels-idx1": demo["labels"]}
    # Even a model that has hardly been trained finds white bags unusual.
    arrays["images-idx3"][arrays["labels-idx1"] == 8] |= 0xF0
    for split, count in (("train", 300), ("t10k", 40)):
        for name, array in arrays.items():
            values = array[:count].astype(np.uint8)
            header = struct.pack(f">{1 + values.ndim}I", 0x800 + values.ndim, *values.shape)
            content = gzip.compress(header + values.tobytes())
            (tmp_path / f"{split}-{name}-ubyte.gz").write_bytes(content)

    def run_script(name, options):
        folders = ["--data", tmp_path, "--models", tmp_path, "--out", tmp_path / "out"]
        monkeypatch.setattr(sys, "argv", [name, *map(str, folders), *options.split()])
        example(name).main()
        return (tmp_path / "out/results.md").read_text(encoding="utf-8")

    return run_script


def test_table_3_estimates_match_the_closed_form_of_a_linear_model(example):
    class Blurred(LinearVAE):
        def encode(self, x):
            exact = super().encode(x)
            return torch.distributions.Normal(exact.loc, 1.5 * exact.scale)

    model = Blurred()
    x = model.data(4000)
    fit = example("reproduce_paper").fit_to(model, x, images=1000, samples=200)

    exact = -model.marginal().log_prob(x).mean().item()
    # −ELBO exceeds −log p(x) by KL(q‖exact posterior), here of three latents 1.5 times too wide.
    slack = 3 * (0.5 * (1.5**2 - 1) - np.log(1.5))
    q = model.encode(x)
    kl = (0.5 * (q.mean**2 + q.variance - 1) - q.stddev.log()).sum(1).mean().item()
    assert fit["kl"] == pytest.approx(kl, rel=1e-4)
    assert fit["elbo"] == pytest.approx(exact + slack, abs=0.3)
    assert abs(fit["log_px"] - exact) < 3 * fit["error"] < slack


def test_the_reproduction_trains_what_is_missing_and_repeats_no_work(run, tmp_path, monkeypatch):
    shutil.copy(DEMO / "model.safetensors", tmp_path / "beta1.safetensors")
    tiny = (
        "--betas 1 10 --epochs 1 --images 20 --samples 2 --references 2 --targets 1 "
        "--nvae-references 2 --nvae-targets 1 --steps "
    )
    text = run("reproduce_paper", tiny + "2")

    out = tmp_path / "out"
    assert (tmp_path / "beta10.safetensors").exists()
    for name in ("figure2", "supervised", "unsupervised", "depth"):
        with Image.open(out / f"{name}.png") as picture:
            assert np.asarray(picture).std() > 0
    plotted = pd.read_csv(out / "figure2.csv").query("metric == 'omega' and attack == 'supervised'")
    assert set(zip(plotted["x"], plotted["radius"], strict=True)) == {
        (1, 1),
        (1, 6),
        (10, 1),
        (10, 6),
    }
    for point in plotted.itertuples():
        assert f"| {point.x:g} | {point.mean:.1f} (" in text
    # Two steps are too few, and the write-up must not hide that.
    assert "Failed checks" in text

    for dear in ("reproduce_paper.train", "reproduce_paper.fit_to", "vaeaudit.audit"):
        monkeypatch.setattr(dear, lambda *_, **__: pytest.fail("finished work was repeated"))
    assert run("reproduce_paper", tiny + "2") == text
    with pytest.raises(SystemExit, match="another --steps"):
        run("reproduce_paper", tiny + "3")


def test_conceal_halves_the_detection_of_tumours_and_noise_does_not(run, tmp_path):
    text = run(
        "conceal_anomalies",
        "--epochs 1 --steps 10 --bags 2 --scored 19 --bag-radii 1 --tumour-radii 0.1,12",
    )

    tumours = text.partition("## Malignant tumours")[2]
    assert "Detection halves by radius 12" in tumours
    assert "Noise of that size does not" in tumours
    bags = vaeaudit.load_result(tmp_path / "out/bags").record.inputs
    assert [one.role for one in bags].count("anomaly") == 2
    assert "8" not in {one.label for one in bags if one.role == "reference"}


def test_a_missing_data_set_is_named_with_its_remedy(run, tmp_path):
    with pytest.raises(SystemExit, match="Install dataset-fashion-mnist"):
        run("conceal_anomalies", f"--data {tmp_path.name}-absent")
