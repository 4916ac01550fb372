"""The jobs of examples/ci, run in a repository that is laid out as their comments say."""

import os
import shlex
import shutil
from pathlib import Path

import pytest
import yaml

from vaeaudit.cli.demo import IMAGES, MODEL

EXAMPLES = Path(__file__).parents[2] / "examples/ci"


def github(workflow):
    job = workflow["jobs"]["gate"]
    kept = job["steps"][-1]["with"]["path"].split()
    return job["env"], [step["run"] for step in job["steps"] if "run" in step], kept


def gitlab(pipeline):
    job = pipeline["robustness"]
    kept = [*job["artifacts"]["paths"], job["artifacts"]["reports"]["junit"]]
    return job["variables"], job["script"], kept


@pytest.mark.parametrize(("name", "read"), [("github-actions", github), ("gitlab-ci", gitlab)])
def test_the_job_passes_the_released_model_without_its_data(cli, tmp_path, monkeypatch, name, read):
    variables, (install, audit), kept = read(yaml.safe_load((EXAMPLES / f"{name}.yml").read_text()))
    monkeypatch.chdir(tmp_path)
    for key, value in (variables | {"GITHUB_STEP_SUMMARY": "gate.md"}).items():
        monkeypatch.setenv(key, value)
    Path("gate.md").touch()
    Path(variables["MODEL"]).parent.mkdir()
    shutil.copy(MODEL, variables["MODEL"])
    data = Path(shutil.copy(IMAGES, "."))
    small = ("--references", 3, "--targets", 2, "--no-anomaly")
    cli("run", "--model", MODEL, "--data", data, *small, "--out", "audits/released")
    cli("policy", "audits/released", "--out", "gate.yaml")
    data.unlink()

    done = cli(*shlex.split(os.path.expandvars(audit))[1:])

    assert install == "pip install vendor/*.whl"
    assert done.exit_code == 0, done.stdout + done.stderr
    assert all(Path(path).exists() for path in kept)
    assert "Gate passed" in Path("gate.md").read_text(encoding="utf-8")
