import re
import shlex
import subprocess
import sys
from pathlib import Path
from typing import Annotated

import pytest
import typer
from typer.testing import CliRunner

import vaeaudit
from vaeaudit.catalog.command import command_line
from vaeaudit.catalog.option import GROUPS, SEARCH, Option
from vaeaudit.catalog.settings import Names, Settings
from vaeaudit.cli.flags import add_commands
from vaeaudit.cli.options import RunOptions

STORED = next(Path(__file__).parents[1].glob("gate/result_v1/**/report.json")).parent


class Extended(RunOptions):
    tries: Annotated[int, Option(SEARCH, "N", "How often.")] = 7
    tags: Annotated[Names, Option(SEARCH, "A,B", "Words.")] = ()
    warm_up: Annotated[bool, Option(SEARCH, "", "Start gently.")] = True


def parsed(*words):
    """Return the outcome of a command that takes `Extended`, and the options that it got."""
    app, got = typer.Typer(), []

    def probe(options: Extended):
        got.append(options)

    add_commands(app, probe=probe)
    return CliRunner().invoke(app, list(map(str, words))), got[0] if got else None


def test_one_declaration_gives_a_flag_a_yaml_name_and_help(tmp_path):
    (tmp_path / "a.yaml").write_text("tries: 3\nno-warm-up: true\ntags: [z]")

    _, options = parsed("--config", tmp_path / "a.yaml", "--tags", "a,b", "--tags", "c")

    assert (options.tries, options.warm_up, options.tags) == (3, False, ("a", "b", "c"))
    assert re.search(r"--tries +N +How often. Default: 7\.", parsed("--help")[0].stdout)


def test_baselines_add_up_and_their_names_may_hold_commas(tmp_path):
    (tmp_path / "a.yaml").write_text("baseline: a,b")
    _, options = parsed("--baseline", "a,b", "--baseline", "c d")

    assert list(map(str, options.baseline)) == ["a,b", "c d"]
    assert options.command() == "vaeaudit run --baseline a,b --baseline 'c d'"
    assert parsed("--config", tmp_path / "a.yaml")[1].baseline == options.baseline[:1]


def test_the_last_of_a_plain_option_wins():
    assert parsed("--tries", 1, "--tries", 2)[1].tries == 2


@pytest.mark.parametrize("name", ["model", "data", "anomalies", "policy", "config"])
def test_a_second_source_is_refused(name):
    done, _ = parsed(f"--{name}", "a", f"--{name}", "b")
    assert (done.exit_code, done.stderr) == (2, f"Error: --{name} is given twice. Keep one.\n")


def test_the_recorded_command_gives_the_same_options():
    options = RunOptions(
        model="my model.pt",
        trust_pickle=False,
        refine=False,
        radius="8/255,1",
        bounds="age=0:120,weight=0:",
        seed=0,
        junit="gate.xml",
    )

    words = shlex.split(command_line(options.repeatable()))[2:]

    assert words[:2] == ["--model", "my model.pt"]
    again = parsed(*words)[1].model_dump(include=set(RunOptions.model_fields))
    assert again == options.model_dump() | {"junit": None}


def test_settings_are_found_by_their_properties():
    assert Settings.names_where(local=True) == {"device", "batch_size"}
    chosen = Settings.names_where(chooses_inputs=True)
    assert chosen > {"seed", "references", "targets", "calibration", "frozen", "normal_label"}
    assert not chosen & {"search_seed", "steps", "radius"}


def test_help_is_in_groups(cli):
    assert re.findall(r"─ (\w.*?) ─", cli("run", "--help").stdout) == ["Options", *GROUPS]


@pytest.mark.parametrize(
    "command", ["", "run", "demo", "score", "gate", "adapter", "adapter check"]
)
def test_a_plain_flag_shows_no_type(cli, command):
    done = cli(*command.split(), "--help")
    assert done.exit_code == 0 and "--help" in done.stdout and "<bool>" not in done.stdout


@pytest.mark.parametrize(
    "words", [["--help"], ["report", STORED], ["gate", STORED, "--baseline", STORED]]
)
def test_stored_results_and_help_need_no_torch(words):
    command = [sys.executable, "-X", "importtime", "-m", "vaeaudit", *words]
    done = subprocess.run(command, capture_output=True, text=True)
    imported = set(re.findall(r"\| +(\w+)\n", done.stderr))
    assert done.stdout and "typer" in imported and "torch" not in imported


def test_every_public_name_loads():
    assert [getattr(vaeaudit, name).__name__ for name in vaeaudit.__all__] == vaeaudit.__all__
