"""An attack or a metric is one new file in a copy of the package, with no other edit."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import vaeaudit
from tests.report.reading import Page, prose

ATTACK = """
from vaeaudit.catalog.attack import Attack


def gain(task, x, rows):
    return (task.reconstruction(x, rows) - task.clean_reconstruction(rows)).flatten(1).mean(dim=1)


ATTACKS = [
    Attack(
        name="brighten",
        aim="make the reconstruction brighter",
        through="decoder",
        main_metrics=("glare",),
        gain=gain,
    )
]
"""
METRIC = """
from vaeaudit.catalog.metric import Metric

METRICS = [
    Metric(
        "glare",
        "Glare",
        "rise in the reconstruction's mean",
        "high",
        "score",
        measure=lambda seen: (seen.recon_a - seen.recon_r).flatten(1).mean(dim=1),
        tolerance={"absolute": 0.07},
    )
]
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("extended")
    package = shutil.copytree(Path(vaeaudit.__file__).parent, folder / "vaeaudit")
    (package / "attacks" / "brighten.py").write_text(ATTACK)
    (package / "metrics" / "glare.py").write_text(METRIC)
    return folder


@pytest.fixture(scope="module")
def program(folder):
    def run(line, code=0):
        done = subprocess.run(
            [sys.executable, "-m", "vaeaudit", *line.split()],
            cwd=folder,
            env=os.environ | {"PYTHONPATH": str(folder), "COLUMNS": "100"},
            capture_output=True,
            encoding="utf-8",
        )
        assert done.returncode == code, done.stdout + done.stderr
        return prose(done.stdout)

    return run


@pytest.fixture(scope="module")
def printed(program):
    return program(
        "run --model vaeaudit/demo/model.safetensors --data vaeaudit/demo/images.npz "
        "--attack brighten --references 4 --no-anomaly --verbose --out result"
    )


def test_help_offers_them(program):
    assert "brighten" in program("run --help")
    assert "glare" in program("compare --help")


def test_the_csv_files_have_them(folder, printed):
    samples, summary = (pd.read_csv(folder / f"result/{n}.csv") for n in ("samples", "summary"))
    tensors = vaeaudit.load_result(folder / "result").tensors()
    rise = tensors["reconstruction"] - tensors["clean_reconstruction_1"][samples["reference"]]
    glare = summary.set_index("attack")["glare"]

    assert samples["glare"].to_numpy() == pytest.approx(rise.mean(axis=(1, 2, 3)), abs=1e-5)
    assert glare["brighten"] > 3 * abs(glare["noise"])


def test_the_terminal_and_the_page_show_them(folder, printed):
    for report in (printed, Page((folder / "result/report.html").read_text("utf-8")).text):
        assert "make the reconstruction brighter" in report and "Glare" in report


def test_the_default_gate_has_their_rule(program, printed):
    assert "brighten.glare" in (verdict := program("gate result --baseline result"))
    assert "≤ +0.07" in verdict


def test_a_policy_can_limit_them(folder, program, printed):
    (folder / "gate.yaml").write_text("require: {brighten.glare: {max: 0}}")

    assert "brighten.glare" in program("policy result")
    assert "Glare (rise in" in program("gate result --policy gate.yaml", code=1)
