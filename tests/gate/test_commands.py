import csv
import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import pytest
from markdown_it import MarkdownIt

from tests.gate.made import failed_check, make_result, scaled, with_record
from vaeaudit.common.hashing import hash_arrays, hash_path
from vaeaudit.report.compare.figures import Comparison
from vaeaudit.report.compare.plot import draw
from vaeaudit.report.markdown import result_markdown

HOSTILE = "<script>[red]=1+1`|*a*[/x](y)$\\b$:smile:.png"


def words(text):
    return " ".join(text.split())


@pytest.fixture
def baseline(tmp_path):
    return make_result().save(tmp_path / "baseline")


@pytest.mark.parametrize(
    ("candidate", "code", "word", "element"),
    [
        ({}, 0, "passed", None),
        ({"change": scaled("output", "msssim_recon", 0.5)}, 1, "failed", "failure"),
        ({"checks": [failed_check("output")]}, 3, "inconclusive", "error"),
    ],
)
def test_exit_code_table_junit_and_markdown_agree(
    cli, tmp_path, baseline, candidate, code, word, element
):
    result = make_result(**candidate).save(tmp_path / "candidate")
    junit, markdown = tmp_path / "out/gate.xml", tmp_path / "out/gate.md"

    done = cli("gate", result, "--baseline", baseline, "--junit", junit, "--markdown", markdown)

    suite = ElementTree.parse(junit).find("testsuite")
    marked = [
        (case.get("name"), child.tag)
        for case in suite.iter("testcase")
        for child in case
        if child.tag != "system-out"
    ]
    assert done.exit_code == code
    assert done.stdout.splitlines()[-1].startswith(f"Gate {word}")
    assert markdown.read_text(encoding="utf-8").splitlines()[0].endswith(f"Gate {word}")
    assert marked == ([("output.msssim_recon (L2 1)", element)] if element else [])
    assert int(suite.get("failures")) + int(suite.get("errors")) == len(marked)


def test_a_gate_without_policy_or_baseline_is_bad_usage(cli, baseline):
    done = cli("gate", baseline)

    assert (done.exit_code, "--policy" in done.stderr) == (2, True)


def test_users_text_stays_text_in_every_output(cli, tmp_path, baseline):
    name = f"{HOSTILE}\x1b\n# x"
    shown = f"{HOSTILE}\\x1b\\n# x"
    result = make_result(name=name, data={"name": name}, checks=[failed_check(detail=name)])
    folder = result.save(tmp_path / "=[red]$\\b$")
    junit, markdown, table = tmp_path / "a.xml", tmp_path / "a.md", tmp_path / "a.csv"

    gated = cli("gate", folder, "--baseline", baseline, "--junit", junit, "--markdown", markdown)
    compared = cli("compare", folder, baseline, "--csv", table, "--plot", tmp_path / "a.svg")

    blocks = MarkdownIt().enable("table").parse(markdown.read_text(encoding="utf-8"))
    inline = [child for block in blocks for child in block.children or []]
    assert words(gated.stdout).count(shown) == 2
    assert f"=[red]$\\b$: {shown}" in words(compared.stdout)
    assert ElementTree.parse(junit).find("testsuite").get("name") == shown
    assert {token.type for token in inline} == {
        "text",
        "code_inline",
        "strong_open",
        "strong_close",
    }
    assert sum(shown in token.content for token in inline) == 4
    assert table.read_text(encoding="utf-8").splitlines()[1].startswith("'=[red]")


def test_a_model_card_marks_lower_bounds():
    card = result_markdown(make_result(checks=[failed_check("unsupervised")]))

    assert "| unsupervised (lower bound) | L2 1 | 105 " in card
    assert "| supervised | L2 1 | 105 " in card
    assert "Gate" not in card


def test_last_weeks_result_does_not_approve_this_weeks_weights(cli, tmp_path, baseline):
    weights = tmp_path / "model.pt"
    weights.write_bytes(b"last week")
    made = make_result()
    model = made.record.model.model_copy(update={"file_sha256": hash_path(weights)})
    result = with_record(made, model=model).save(tmp_path / "result")
    command = ["gate", result, "--baseline", baseline, "--model", weights]
    watched = (
        "import sys, atexit; from vaeaudit.cli import main;"
        "atexit.register(lambda: print({'torch', 'matplotlib'} & set(sys.modules))); main()"
    )

    same = subprocess.run([sys.executable, "-c", watched, *command], capture_output=True)
    weights.write_bytes(b"this week")
    changed = cli(*command)

    assert (same.returncode, same.stdout.splitlines()[-1]) == (0, b"set()")
    assert (changed.exit_code, changed.stdout) == (2, "")
    assert "is not of" in changed.stderr


def test_a_stored_result_cannot_choose_code_to_run(cli, tmp_path, baseline):
    (tmp_path / "adapter.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    made = make_result()
    model = made.record.model.model_copy(update={"adapter": f"{tmp_path}/adapter.py:A"})
    result = with_record(made, model=model).save(tmp_path / "result")

    done = cli("gate", result, "--baseline", baseline, "--model", tmp_path / "adapter.py")

    assert done.exit_code == 2
    assert not (tmp_path / "ran").exists()


def test_a_starting_policy_passes_its_result_and_stops_a_worse_or_easier_run(cli, tmp_path):
    policy = tmp_path / "gate.yaml"
    result = make_result(radius="1,3").save(tmp_path / "result")
    worse = make_result(scaled("supervised", "omega", 2.1), radius="1,3").save(tmp_path / "worse")
    retrained = make_result(scaled("supervised", "omega", 1.5), radius="1,3").save(tmp_path / "re")
    easier = make_result(radius=0.1).save(tmp_path / "easier")

    assert cli("policy", result, "--out", policy).exit_code == 0
    assert cli("policy", worse, "--out", policy).exit_code == 2
    assert policy.read_text() == cli("policy", result).stdout
    codes = [cli("gate", each, "--policy", policy).exit_code for each in (result, worse, easier)]
    assert codes == [0, 1, 3]
    assert cli("gate", retrained, "--policy", policy).exit_code == 0
    cli("policy", result, "--margin", "10%", "--out", tmp_path / "tight.yaml")
    assert cli("gate", retrained, "--policy", tmp_path / "tight.yaml").exit_code == 1


def test_a_lower_bound_gives_no_starting_policy(cli, tmp_path):
    done = cli("policy", make_result(checks=[failed_check("output")]).save(tmp_path / "result"))

    assert (done.exit_code, done.stdout) == (2, "")


@pytest.fixture
def sweep(tmp_path):
    betas = (10, 0.5, 1, 2, 4, 20, 40)
    results = (make_result(scaled("supervised", "omega", 1 / b), radius="1,3") for b in betas)
    return {b: result.save(tmp_path / f"beta{b}") for b, result in zip(betas, results, strict=True)}


def test_compare_fits_80_columns_and_exports_every_figure(cli, tmp_path, sweep, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")

    done = cli(
        "compare", *sweep.values(), "--x", ",".join(map(str, sweep)), "--csv", tmp_path / "c"
    )

    rows = csv.DictReader((tmp_path / "c").read_text().splitlines())
    wanted = {"attack": "supervised", "radius": "1.0", "metric": "omega"}
    omega = {float(r["x"]): float(r["mean"]) for r in rows if wanted.items() <= r.items()}
    assert omega == pytest.approx({beta: 105 / beta for beta in sweep})
    assert max(map(len, done.stdout.splitlines())) <= 80
    assert "Ω 10.5 210 105 52.5 26.2 " in words(done.stdout)
    assert "not comparable" not in done.stdout


def test_figure_2_has_a_line_for_each_attack_and_radius_in_the_order_of_x(sweep):
    x = list(map(str, sweep))

    figure = draw(Comparison.of(list(sweep.values()), (), x, "β"))

    panels = {axes.get_title(): axes for axes in figure.axes}
    small, large = panels["supervised: Ω"].lines
    assert list(small.get_xdata()) == sorted(sweep)
    assert large.get_ydata() == pytest.approx([315 / beta for beta in sorted(sweep)])
    assert "unsupervised: MS-SSIM recon" in panels


def test_compare_says_what_is_not_comparable_and_what_is_a_lower_bound(cli, tmp_path, baseline):
    other = make_result(steps=2, data={"sha256": "x"}, checks=[failed_check("output")])

    said = words(cli("compare", baseline, other.save(tmp_path / "other")).stdout)

    assert "other is not comparable with baseline. They differ in inputs" in said
    assert "--steps 2 against 100" in said
    assert "output L2 1 Ω 105 (103–107) 105 (103–107)†" in said


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--x", "1,2,3"], "Give 2 numbers"),
        (["--x", "1,nan"], "Give 2 numbers"),
        (["--metric", "omgea"], "Did you mean 'omega'?"),
        (["--plot", "figure.docx"], ".png"),
    ],
)
def test_compare_refuses_bad_options(cli, baseline, options, message):
    done = cli("compare", baseline, baseline, *options)

    assert (done.exit_code, message in done.stderr) == (2, True)


def test_an_adapter_without_tensors_cannot_vouch_for_any_model(cli, tmp_path, baseline):
    made = make_result()
    model = made.record.model.model_copy(update={"weights_sha256": hash_arrays({})})
    result = with_record(made, model=model).save(tmp_path / "result")

    done = cli("gate", result, "--baseline", baseline, "--model", "any")

    assert (done.exit_code, "held no tensors" in done.stderr) == (2, True)


PLAIN = """import torch
class AE(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder, self.decoder = torch.nn.Linear(4, 2), torch.nn.Linear(2, 4)
    def forward(self, x):
        return self.decoder(self.encoder(x))
"""


def test_a_result_does_not_vouch_for_the_same_weights_under_other_code(cli, tmp_path):
    import torch
    from safetensors.torch import save_file

    source, plane = tmp_path / "model.py", torch.eye(4)[:2]
    source.write_text(PLAIN)
    weights = {"encoder.weight": plane, "decoder.weight": plane.T.contiguous()}
    weights |= {"encoder.bias": torch.zeros(2), "decoder.bias": torch.zeros(4)}
    save_file(weights, tmp_path / "ae.safetensors")
    np.save(tmp_path / "rows.npy", np.random.default_rng(0).normal(size=(40, 2)) @ plane.numpy())
    model = "--model", tmp_path / "ae.safetensors", "--adapter", f"{source}:AE"
    quick = "--attack", "output", "--references", 4, "--no-anomaly", "--out", tmp_path / "result"
    assert cli("run", *model, "--data", tmp_path / "rows.npy", *quick).exit_code == 0
    gate = "gate", tmp_path / "result", "--baseline", tmp_path / "result", *model

    assert cli(*gate).exit_code == 0
    source.write_text(PLAIN.replace("self.encoder(x)", "100 * self.encoder(x)"))
    refused = cli(*gate)

    assert (refused.exit_code, "other code" in " ".join(refused.stderr.split())) == (2, True)
