"""What CI and the user find on disk and in the exit code when something goes wrong."""

import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

from tests import models
from tests.gate.made import make_result, scaled
from vaeaudit.gate import judge

STORED = Path(__file__).with_name("result_v1")
FILES = ("--junit", "gate.xml", "--markdown=gate.md")
PROGRAM = [sys.executable, "-m", "vaeaudit"]


@pytest.fixture(autouse=True)
def earlier_pass(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    make_result().save("good")
    make_result(scaled("output", "msssim_recon", 0.5)).save("bad")
    Path("cap.yaml").write_text("require: {supervised.omega: {max: 1e-9}}")
    assert cli("gate", "good", "--baseline", "good", *FILES).exit_code == 0


def assert_no_verdict(cause):
    (error,) = ElementTree.parse("gate.xml").iter("error")
    text = Path("gate.md").read_text(encoding="utf-8")
    assert cause in error.get("message") and cause in text
    assert "No verdict" in text and "passed" not in text


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        (["gate", "gone", "--baseline", "good"], "not a result folder"),
        (["gate", "good", "--polcy", "x"], "--polcy"),
        (["gate"], "Missing argument"),
        (["run", "--baseline", "good"], "--model"),
        (["run", "--model", "m", "--steps", "many"], "--steps"),
        (["run", "--model", "m", "--radius", "-1"], "radius"),
        (["run", "--model", "m", "--policy", "cap.yaml"], "--data"),
    ],
)
def test_a_refusal_replaces_the_earlier_verdict(cli, command, cause):
    assert cli(*command, *FILES).exit_code == 2
    assert_no_verdict(cause)


@pytest.mark.parametrize(("line", "cause"), [("radus: 1", "radus"), ("radius: [1", "YAML")])
def test_so_does_a_faulty_config_that_names_the_files(cli, line, cause):
    Path("run.yaml").write_text(f"model: m\nJUnit: gate.xml\nmarkdown: 'gate.md'\n{line}\n")

    assert cli("run", "--config", "run.yaml").exit_code == 2
    assert_no_verdict(cause)


def test_no_verdict_stands_while_the_gate_works_or_after_a_crash(cli, monkeypatch):
    def crash(*_):
        assert_no_verdict("killed")
        raise MemoryError

    monkeypatch.setattr(judge, "judge", crash)

    assert cli("gate", "good", "--baseline", "good", *FILES).exit_code == 3
    assert_no_verdict("MemoryError")


@pytest.mark.parametrize(
    "command",
    [
        ("report", STORED, "--html", "a.html"),
        ("report", "good", "--markdown", "a.md"),
        ("gate", "good", "--baseline", "good", "--junit", "a.xml"),
        ("gate", "good", "--baseline", "good", "--markdown", "a.md"),
        ("compare", "good", "bad", "--csv", "a.csv"),
        *(
            ("compare", "good", "bad", "--metric", "omega", "--plot", f"a.{kind}")
            for kind in ("png", "svg", "pdf")
        ),
    ],
)
def test_only_an_empty_file_or_our_own_is_replaced(cli, command):
    file = Path(command[-1])
    file.touch()
    assert [cli(*command).exit_code for _ in range(2)] == [0, 0]
    mine = b"My notes\n" + file.read_bytes()
    file.write_bytes(mine)

    refused = cli(*command)

    assert (refused.exit_code, "left alone" in refused.stderr) == (2, True)
    assert file.read_bytes() == mine


def test_run_refuses_a_foreign_file_before_it_loads_the_model(cli):
    refused = cli("run", "--model", "gone", "--baseline", "good", "--junit", "cap.yaml")

    assert (refused.exit_code, "left alone" in refused.stderr) == (2, True)
    assert Path("cap.yaml").read_text().startswith("require")


def test_a_failing_run_shows_no_reassuring_headline(cli):
    np.save("rows.npy", models.LinearVAE().data(20))
    model = ("--model", "m", "--adapter", f"{models.__file__}:LinearVAE", "--data", "rows.npy")
    few = ("--attack", "supervised", "--references", 3, "--targets", 1, "--no-anomaly")

    done = cli("run", *model, *few, "--radius", 0.01, "--policy", "cap.yaml", *FILES)

    assert (done.exit_code, "No reference was broken" in done.stdout) == (1, False)
    assert ElementTree.parse("gate.xml").getroot().get("failures") == "1"


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
@pytest.mark.parametrize(
    ("command", "redirection", "code"),
    [
        ("gate gone --baseline good", "2>/dev/full", 2),
        ("gate --wrong", "2>/dev/full", 2),
        ("gate good --baseline good", "2>/dev/full", 0),
        ("gate good --baseline good", ">&- 2>&-", 0),
        ("gate bad --baseline good", ">/dev/full 2>&1", 1),
        ("policy good", ">/dev/full", 2),
        ("--help", ">/dev/full 2>&1", 2),
    ],
)
def test_exit_1_means_a_failed_gate_whatever_is_behind_the_streams(command, redirection, code):
    shell = ["sh", "-c", f'"$@" {redirection}', "sh", *PROGRAM, *command.split()]

    assert subprocess.run(shell, capture_output=True).returncode == code


@pytest.mark.parametrize(("command", "code"), [("policy good", 0), ("gate gone", 2), ("-x", 2)])
def test_closed_pipes_change_no_exit_code(command, code):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*PROGRAM, *command.split()], **pipes) as process:
        process.stdout.close()
        process.stderr.close()

    assert process.returncode == code


def test_dev_stdout_adds_to_a_log():
    Path("log").write_text("earlier\n")
    with Path("log").open("a") as log:
        command = ["gate", "good", "--baseline", "good", "--markdown", "/dev/stdout"]
        subprocess.run([*PROGRAM, *command], stdout=log, check=True)

    text = Path("log").read_text(encoding="utf-8")
    assert text.startswith("earlier\n") and "## ✅ Gate passed" in text
    assert "No verdict" not in text
