import csv
import re
import runpy
import shlex
import sys
from pathlib import Path

import numpy as np
import pytest

PAGE = (Path(__file__).parents[2] / "docs" / "adapters.md").read_text(encoding="utf-8")
TUTORIAL = PAGE.split("\n## ")[1]


@pytest.fixture(scope="module")
def followed(cli, tmp_path_factory):
    """The folder in which the tutorial was followed, and each command's outcome."""
    folder, runs = tmp_path_factory.mktemp("tutorial"), []
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.syspath_prepend(folder)
        for language, block in re.findall(r"```(\w+)\n(.*?)```", TUTORIAL, re.DOTALL):
            if language == "python":
                Path(block.split()[1]).write_text(block)
                continue
            for program, *arguments in map(shlex.split, block.splitlines()):
                if program == "python":
                    runpy.run_path(*arguments)
                else:
                    runs.append(cli(*arguments))
    yield folder, runs
    sys.modules.pop("model", None)


def test_every_command_of_the_tutorial_succeeds(followed):
    folder, runs = followed

    assert [run.exit_code for run in runs] == [0, 0, 0], [run.stdout + run.stderr for run in runs]
    assert "7 passed" in runs[0].stdout
    assert (folder / "result" / "report.json").is_file()
    assert (folder / "my-vae" / "pyproject.toml").is_file()


def test_the_plain_adapter_runs_every_attack(followed, cli, every_attack, monkeypatch):
    monkeypatch.chdir(followed[0])
    np.save("bars.npy", np.load("images.npy")[:8].max(2, keepdims=True).repeat(28, axis=2))
    model = ["--adapter", "my_adapter.py:MyVAE", "--model", "vae.pt", "--data", "images.npy"]

    run = cli("run", *model, *every_attack("bars.npy"), "--out", "every")

    assert run.exit_code == 0, run.stdout + run.stderr
    with Path("every/samples.csv").open() as file:
        attacks = {row["attack"] for row in csv.DictReader(file)}
    assert attacks > {"supervised", "unsupervised", "output", "stealth", "conceal"}
