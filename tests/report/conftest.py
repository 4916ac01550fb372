import shutil
from importlib.resources import files

import numpy as np
import pytest
from PIL import Image

import vaeaudit
from tests.models import LinearVAE, TwoGroupVAE
from tests.report.reading import HOSTILE

DEMO = files("vaeaudit") / "demo"


@pytest.fixture(autouse=True)
def eighty_columns(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")


@pytest.fixture(scope="session")
def image_folder(cli, tmp_path_factory):
    """The result of the demo model at two radii. Model, data and images have hostile names."""
    root = tmp_path_factory.mktemp("images")
    data = root / "data" / HOSTILE
    data.mkdir(parents=True)
    images = np.load(DEMO / "images.npz")["images"][:5]
    for index, image in enumerate(images):
        name = f"={index}{HOSTILE}" if index else HOSTILE
        Image.fromarray(image.squeeze()).save(data / name)
    model = shutil.copy(DEMO / "model.safetensors", root / HOSTILE)
    sizes = ("--references", 3, "--targets", 2, "--radius", "0.1,4", "--anomaly-samples", 4)
    run = cli("run", "--model", model, "--data", data, *sizes, "--out", root / "result")
    assert run.exit_code == 0, run.stderr
    return root / "result"


@pytest.fixture(scope="session")
def table_result():
    """A linear model on a table, with the attacks on its detector."""
    model = LinearVAE()
    model.feature_names = [HOSTILE, *"bcdefgh"]
    return vaeaudit.audit(
        model,
        model.data(200),
        anomalies=model.data(20, seed=2) + 1.5,
        attack="unsupervised,stealth,conceal",
        radius="0.1,4",
        references=8,
        targets=2,
        frozen="d,e,f,g,h",
    )


@pytest.fixture(scope="session")
def hierarchical_result():
    model = TwoGroupVAE()
    return vaeaudit.audit(
        model, model.data(100), attack="supervised", k_a="1,2", references=6, targets=2
    )


class Windows(LinearVAE):
    """Its inputs are far from 0, which gives the axes long labels."""

    LEVEL = 12345.0

    def __init__(self):
        super().__init__()
        self.input_shape, self.scale, self.feature_names = (2, 4), None, ["speed", "heat"]

    def encode(self, x):
        return super().encode(x.flatten(1) - self.LEVEL)

    def decode(self, z):
        return super().decode(z).mean.view(-1, 2, 4) + self.LEVEL


@pytest.fixture(scope="session")
def window_result():
    model = Windows()
    windows = model.data(20).view(20, 2, 4) + model.LEVEL
    return vaeaudit.audit(model, windows, attack="output", references=3, anomaly=False)
