"""Follow each page of the docs from top to bottom, in a folder of small stand-ins.

A `python` block that starts with `# name.py` is saved under that name, and any other is run. A
`yaml` block is read as a policy or a config file. A `sh` block is run unless a line of it matches
`HEAVY`; then its vaeaudit commands are parsed, and its scripts and targets must exist.
"""

import importlib.util
import re
import runpy
import shlex
import shutil
import sys
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import yaml
from markdown_it import MarkdownIt
from PIL import Image
from torch.distributions import Normal

import vaeaudit
from tests.models import LinearVAE, TwoGroupVAE
from vaeaudit.adapters import registry
from vaeaudit.adapters.registry import load_adapter
from vaeaudit.catalog.command import flags_of
from vaeaudit.cli import flags as cli_flags
from vaeaudit.cli.demo import IMAGES
from vaeaudit.gate.policy import load_policy

ROOT = Path(__file__).parents[1]
#: Installs, downloads, several processes and long studies.
HEAVY = re.compile(r"^(sudo|pip|make|torchrun|vaeaudit harden|python (-m |examples/))", re.M)
SMALL_SCORE = {"anomaly_samples": 2, "calibration": 19}
SMALL_RUN = SMALL_SCORE | {"references": 3, "targets": 1, "starts": 2, "steps": 40}

#: What the docs call things that the reader is taken to have.
MODELS = ("M", "model.ckpt", "new.ckpt", "nvae.ckpt", "v1.pt", "v2.pt")
FOLDERS = ("images", "normal", "inputs", "anomalies", "FASHION_MNIST")
RESULTS = re.compile(r"result|beta[\d.]+")


class PumpVAE(LinearVAE):
    def encode(self, x):
        return super().encode(x - 8)

    def decode(self, z):
        return Normal(super().decode(z).mean + 8, self.sigma)


class ImageVAE(vaeaudit.Adapter):
    """Principal components, which a few steps attack as well as many."""

    input_shape = (1, 28, 28)

    def __init__(self, path):
        super().__init__()
        for name, values in vaeaudit.read_weights(path).items():
            self.register_buffer(name, values)

    def encode(self, x):
        mean = (x.flatten(1) - self.centre) @ self.axes.T
        return Normal(mean, torch.full_like(mean, 0.2))

    def decode(self, z):
        return Normal((z @ self.axes + self.centre).view(-1, *self.input_shape), 0.2)


class PlainVAE(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder, self.decoder = torch.nn.Linear(784, 48), torch.nn.Linear(24, 784)

    def forward(self, x):
        mean, log_variance = self.encoder(x.flatten(1)).chunk(2, dim=1)
        z = mean + (log_variance / 2).exp() * torch.randn_like(mean)
        return self.decoder(z).clamp(0, 1), mean, log_variance


def load_stand_in(model, adapter=None, **options):
    own = f"{__name__}:ImageVAE" if Path(model).name in MODELS else None
    return load_adapter(model, adapter or own, **options)


def blocks_of(page):
    tokens = MarkdownIt().parse(page.read_text(encoding="utf-8"))
    return [t for t in tokens if t.type == "fence" and t.info in ("sh", "python", "yaml")]


PAGES = [page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if blocks_of(page)]


@pytest.fixture(scope="module")
def stand_ins(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stand-ins")
    with np.load(IMAGES) as arrays:
        pictures = max(arrays.values(), key=np.size).reshape(-1, 28, 28)
    for start, name in enumerate(FOLDERS):
        (folder / name).mkdir()
        for index in range(30 * start, 30 * start + 30):
            picture = 255 - pictures[index] if name == "anomalies" else pictures[index]
            Image.fromarray(picture).save(folder / name / f"{index}.png")
    rows = torch.tensor(pictures[:150]).flatten(1) / 255
    axes = torch.linalg.svd(rows - rows.mean(0), full_matrices=False).Vh[:24].clone()
    for name in MODELS:
        torch.save({"centre": rows.mean(0), "axes": axes}, folder / name)
    plain = PlainVAE()
    plain.encoder.weight.data, plain.decoder.weight.data = torch.cat([axes, 0 * axes]), axes.T
    plain.encoder.bias.data = torch.cat([-axes @ rows.mean(0), torch.full((24,), -3.0)])
    plain.decoder.bias.data = rows.mean(0)
    torch.save(plain.state_dict(), folder / "vae.pt")
    (folder / "model.py").write_text(f"from {__name__} import PlainVAE as VAE")
    (folder / "examples").symlink_to(ROOT / "examples")
    (folder / "pump.py").write_text(f"from {__name__} import PumpVAE")
    (folder / "pump.ckpt").touch()
    readings = (8 + PumpVAE().data(40)).clamp(1, 15).numpy()
    table = pd.DataFrame(readings, columns=["age", "pressure", "flow", *"abcde"])
    table.assign(time=range(40), serial="A7", state="normal").to_csv(
        folder / "readings.csv", index=False
    )
    return folder


@pytest.fixture(scope="module")
def stored(stand_ins, tmp_path_factory):
    adapter = load_stand_in(stand_ins / "M")
    result = vaeaudit.audit(adapter, stand_ins / "images", **SMALL_RUN)
    return result.save(tmp_path_factory.mktemp("stored") / "result")


class Reader:
    """Does what a block tells the reader to do."""

    def __init__(self, cli, stored):
        self.cli, self.stored = cli, stored
        # Snippets that explain the adapter's interface take these for granted.
        self.names = {"adapter": TwoGroupVAE(), "x": torch.zeros(2, 8), "k": 1}

    def python(self, text):
        if named := re.match(r"# (\w+\.py)\n", text):
            compile(text, named[1], "exec")
            Path(named[1]).write_text(text)
        else:
            exec(text, self.names)

    def yaml(self, text):
        Path("block.yaml").write_text(text)
        if yaml.safe_load(text).keys() & {"require", "regress"}:
            load_policy(Path("block.yaml"))
        else:
            self.run(["run", "--config", "block.yaml"])

    def sh(self, text):
        lines = [shlex.split(line, comments=True) for line in text.replace("\\\n", "").splitlines()]
        for words in filter(None, lines):
            if HEAVY.search(text):
                self.parse(words)
            elif words[0] == "python":
                runpy.run_path(words[1], run_name="__main__")
            else:
                assert words[0] == "vaeaudit", f"Teach this test {words[0]}, or add it to HEAVY."
                self.run(words[1:])

    def run(self, words):
        for before, word in pairwise(words):
            if RESULTS.fullmatch(word) and before != "--out" and not Path(word).exists():
                shutil.copytree(self.stored, word)
        small = {"run": SMALL_RUN, "score": SMALL_SCORE}.get(words[0], {})
        done = self.cli(*words, *flags_of(small))
        assert done.exit_code == 0, f"{shlex.join(words)}\n{done.stdout}{done.stderr}"

    def parse(self, words):
        match words:
            case ["vaeaudit", *arguments]:
                assert_parses(self.cli, arguments)
            case ["torchrun", *_]:
                assert_parses(self.cli, words[words.index("vaeaudit") + 1 :])
            case ["python", "-m", module, *_]:
                assert importlib.util.find_spec(module)
            case ["python", path, *_] | ["pip", "install", path] if "/" in path:
                assert (ROOT / path).exists()
            case ["make", target]:
                assert re.search(rf"(?m)^{target}:", (ROOT / "Makefile").read_text())


def assert_parses(cli, words):
    """Have the program check the flags and their values, and stop before it acts on them."""
    validated, accepted = cli_flags.validated, []

    def stop(kind, given):
        accepted.append(validated(kind, given))
        raise vaeaudit.InputError("Parsed.")

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cli_flags, "validated", stop)
        done = cli(*words)
    assert accepted or done.exit_code == 0, done.stderr


@pytest.fixture
def reader(cli, stand_ins, stored, tmp_path, monkeypatch):
    folder = shutil.copytree(stand_ins, tmp_path / "work", symlinks=True)
    monkeypatch.chdir(folder)
    monkeypatch.syspath_prepend(folder)
    for home in (vaeaudit, registry):
        monkeypatch.setattr(home, "load_adapter", load_stand_in)
    monkeypatch.setitem(vars(vaeaudit), "audit", partial(vaeaudit.audit, **SMALL_RUN))
    monkeypatch.setitem(vars(vaeaudit), "score", partial(vaeaudit.score, **SMALL_SCORE))
    yield Reader(cli, stored)
    for script in folder.glob("*.py"):
        sys.modules.pop(script.stem, None)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_reader_can_follow_the_page(page, reader):
    for block in blocks_of(page):
        try:
            getattr(reader, block.info)(block.content)
        except Exception as error:
            error.add_note(f"In the block at {page.name}:{block.map[0] + 1}")
            raise


@pytest.mark.parametrize(
    "block",
    [
        "vaeaudit run --model M --radios 3",
        "vaeaudit report missing",
        "torchrun -m vaeaudit run --model M --norm l7",
        "make nothing",
    ],
)
def test_a_wrong_command_is_noticed(block, reader):
    with pytest.raises(AssertionError):
        reader.sh(block)
