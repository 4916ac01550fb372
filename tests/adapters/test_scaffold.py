import csv
import os
import site
import subprocess
import sys
import venv
from pathlib import Path

import numpy as np
import pytest

import vaeaudit


@pytest.mark.parametrize("name", ["", "1st", "../up", "my vae", "a--b", "é", "x" * 61, "beta-vae"])
def test_a_name_that_makes_no_package_is_refused(cli, tmp_path, name):
    run = cli("adapter", "new", name, "--out", tmp_path / "package")

    assert (run.exit_code, "name" in run.stderr) == (2, True)
    assert not any(tmp_path.iterdir())


def test_an_existing_folder_is_left_alone(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("mine").mkdir()
    Path("mine/README.md").write_text("my work")

    assert cli("adapter", "new", "mine").exit_code == 2
    assert Path("mine/README.md").read_text() == "my work"


def test_a_generated_package_installs_passes_its_test_and_runs_every_attack(
    cli, tmp_path, every_attack
):
    assert cli("adapter", "new", "My_VAE", "--out", tmp_path / "package").exit_code == 0
    # A new environment that borrows this one's torch, so that nothing is downloaded.
    venv.create(tmp_path / "env", symlinks=os.name != "nt")
    python = tmp_path / "env" / Path(sys.executable).relative_to(sys.prefix)
    borrowed = [*site.getsitepackages(), str(Path(vaeaudit.__file__).parents[1])]
    (next((tmp_path / "env").rglob("site-packages")) / "outer.pth").write_text("\n".join(borrowed))

    def run(*arguments):
        command = [python, "-m", *arguments]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    run("pip", "install", "--no-index", "--no-deps", "--no-build-isolation", "./package")
    assert "2 passed" in run("pytest", "package", "--basetemp", "trained")
    centres = np.random.default_rng(0).uniform(6, 22, (300, 2, 1))
    rows, columns = np.exp(-((np.arange(28) - centres) ** 2) / 50).transpose(1, 0, 2)
    np.save(tmp_path / "blobs.npy", rows[:, :, None] * columns[:, None, :])
    np.save(tmp_path / "bars.npy", rows[:8, :, None].repeat(28, axis=2))
    model = next((tmp_path / "trained").rglob("model.pt"))

    arguments = ["--model", model, "--data", "blobs.npy", *every_attack("bars.npy")]
    run("vaeaudit", "run", *arguments, "--out", "result")

    with (tmp_path / "result" / "samples.csv").open() as file:
        attacks = {row["attack"] for row in csv.DictReader(file)}
    assert attacks > {"supervised", "unsupervised", "output", "stealth", "conceal"}
