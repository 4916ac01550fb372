import re
import subprocess
import sys

import numpy as np
import pytest
import torch

import vaeaudit
from tests.gate.made import with_record
from tests.models import LinearVAE
from tests.report.reading import HOSTILE, both_reports, prose, terminal
from vaeaudit.report.sections.features import leaned_on
from vaeaudit.result import load_result


def figures_after(label, text):
    line = next(line for line in text.splitlines() if line.strip().startswith(label))
    words = line.strip().removeprefix(label).replace(",", "").replace("–", " ").split()
    return [float(word.removesuffix("%")) for word in words]


@pytest.fixture(scope="module")
def linear_result():
    model = LinearVAE()
    return vaeaudit.audit(model, model.data(60), attack="unsupervised", references=4)


def test_omega_is_printed_beside_its_value_before_and_the_noise_control(linear_result):
    model = LinearVAE()
    # Both codes have one variance, so Ω is half the squared shift in its units.
    largest = 0.5 * np.linalg.norm(model.jacobian / model.variance.sqrt()[:, None], 2) ** 2
    samples = linear_result.samples
    noise = samples.loc[samples["attack"] == "noise", "omega"].mean()
    printed = figures_after("Ω", terminal(linear_result))
    assert printed == pytest.approx([0, noise, largest, largest, largest], rel=0.01)


def test_detection_stands_beside_the_noise_control_and_the_rise(linear_result):
    text = terminal(linear_result).partition("Anomaly detection")[2]
    for attack in ("unsupervised", "noise"):
        rows = linear_result.samples.query("attack == @attack and counted")
        score, rise, _, detected, _ = figures_after(attack, text)
        expected = rows["anomaly_score"], rows["anomaly_rise"], 100 * rows["detected"]
        assert [score, rise, detected] == pytest.approx([v.mean() for v in expected], rel=0.01)


@pytest.mark.parametrize(("mean", "median"), [(2e10, 1e10), (50, 5)])
def test_a_huge_or_heavy_tailed_omega_gets_steadier_figures_beside_it(linear_result, mean, median):
    assert "Mean shift" not in terminal(linear_result)
    summaries = [summary.model_copy(deep=True) for summary in linear_result.record.summaries]
    for summary in summaries:
        omega = summary.figures["omega"]
        summary.figures["omega"] = omega.model_copy(update={"mean": mean, "median": median})
    text = terminal(with_record(linear_result, summaries=summaries))
    assert figures_after("Ω, median", text)[2] == median
    assert "Ω per latent" in text
    assert "Mean shift" in text


def test_several_k_a_give_a_row_and_a_curve_for_each(hierarchical_result):
    text = terminal(hierarchical_result)
    columns = ["rmse_input", "rmse_recon", "rmse_recon_full", "rmse_target", "omega"]
    for k_a in (1, 2):
        rows = hierarchical_result.samples.query("attack == 'supervised' and k_a == @k_a")
        expected = rows[columns].mean().tolist()
        assert figures_after(f"k_A {k_a}", text) == pytest.approx(expected, rel=0.01)
    assert text.count("−L(>k) in nats") == 2
    assert re.search(r"AUROC +k = 0 +k = 1", text)


def test_the_features_that_changed_most_come_first(table_result):
    tensors, samples = table_result.tensors(), table_result.samples
    rows = samples.query("attack == 'unsupervised' and radius == 4 and counted")
    change = abs(tensors["adversarial"][rows.index] - tensors["clean"][rows["reference"]]).mean(0)
    bars = leaned_on(table_result).blocks[0].charts[0]
    assert bars.rows[0] == (table_result.record.data.features[change.argmax()], change.max())
    assert {name for name, size in bars.rows if size} == {HOSTILE, "b", "c"}
    for text in both_reports(table_result):
        assert "could not change 5 of the 8 features" in text


@pytest.mark.parametrize("width", [50, 80, 100])
def test_nothing_is_cut_off(table_result, hierarchical_result, image_folder, width):
    for result in (table_result, hierarchical_result, load_result(image_folder)):
        text = terminal(result, width) + terminal(result, width, verbose=False)
        wrapped = [line for line in text.splitlines() if not line.startswith("  vaeaudit ")]
        assert max(map(len, wrapped)) <= width
        assert "…" not in text


@pytest.mark.parametrize(
    "settings", [{"references": 1, "targets": 1}, {"radius": 0}, {"anomaly": False}]
)
def test_the_smallest_audits_have_a_report(settings):
    model = LinearVAE()
    result = vaeaudit.audit(model, model.data(8), **{"references": 2, "targets": 1} | settings)
    for text in both_reports(result):
        assert not re.search(r"\b(nan|None)\b", text)
        assert ("Anomaly detection" in text) == result.record.settings.anomaly


@pytest.mark.parametrize("limit", [1.0, -100.0])
def test_a_model_that_gives_nan_for_some_or_all_inputs_is_reported(limit):
    class Faulty(LinearVAE):
        def decode(self, z):
            return super().decode(z).mean.where(z[:, :1] < limit, torch.nan)

    model = Faulty()
    result = vaeaudit.audit(model, model.data(60), references=8, targets=2, radius="1,3", steps=5)
    for text in both_reports(result):
        assert "Inconclusive" in text[:150]
        assert not re.search(r"\b(nan|None)\b", text)


def test_names_stay_text(table_result):
    name = f"{HOSTILE} :smile: \x1b[2J \udcff"
    model = table_result.record.model.model_copy(update={"name": name})
    for text in both_reports(with_record(table_result, model=model)):
        assert rf"{HOSTILE} :smile: \x1b[2J \udcff" in text
        assert text.count(HOSTILE) > 1


def test_a_stored_result_is_printed_and_exported_without_torch(image_folder, tmp_path):
    program = (
        "import sys; sys.modules['torch'] = sys.modules['matplotlib'] = None;"
        "from vaeaudit.cli.app import main; main()"
    )
    command = [sys.executable, "-X", "utf8", "-c", program, "report", image_folder]
    printed = subprocess.run(command, capture_output=True, encoding="utf-8", check=True).stdout
    assert prose(printed) == prose(terminal(load_result(image_folder), verbose=False))
    page, card = tmp_path / "page.html", tmp_path / "card.md"
    subprocess.run([*command, "--html", page, "--markdown", card], check=True)
    assert page.read_bytes() == (image_folder / "report.html").read_bytes()
    assert "supervised" in card.read_text("utf-8")


def test_a_folder_without_a_result_is_refused(cli, tmp_path):
    run = cli("report", tmp_path)
    assert run.exit_code == 2
    assert "not a result folder" in run.stderr
