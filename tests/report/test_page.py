import base64
import csv
import io

import numpy as np
import pytest
from PIL import Image

import vaeaudit
from tests.gate.made import make_result
from tests.models import LinearVAE
from tests.report.browser import CHROMIUM, browser
from tests.report.reading import HOSTILE, Page, with_samples
from vaeaudit.gate.verdict import Outcome, Row, Verdict
from vaeaudit.report.html import render_page
from vaeaudit.report.sections.examples import MAX_SIDE, chosen_rows, galleries, png_uri
from vaeaudit.result import load_result


class Windows(LinearVAE):
    def __init__(self):
        super().__init__()
        self.input_shape, self.scale, self.feature_names = (2, 4), None, ["speed", "heat"]

    def encode(self, x):
        return super().encode(x.flatten(1))

    def decode(self, z):
        return super().decode(z).mean.view(-1, 2, 4)


def decoded(uri):
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(uri.partition(",")[2])))) / 255


@pytest.mark.skipif(CHROMIUM is None, reason="Chromium is not on PATH")
def test_the_page_opens_offline_with_its_pictures_and_no_errors(image_folder, tmp_path):
    with browser(tmp_path) as tab:
        for width in (1280, 360):
            tab.open(image_folder / "report.html", width)
            # Two cases of each attack: seven pictures with a target, and five without.
            widths = tab.evaluate("[...document.images].map(image => image.naturalWidth)")
            assert widths == [28] * 2 * (7 + 5 + 5)
            lengths = "[...document.querySelectorAll('.line')].map(p => p.getTotalLength())"
            assert min(tab.evaluate(lengths)) > 0
            problems = ("Log.entryAdded", "Runtime.exceptionThrown", "Runtime.consoleAPICalled")
            assert tab.reported(*problems, "Network.loadingFailed") == []
            asked = [event["request"]["url"] for event in tab.reported("Network.requestWillBeSent")]
            assert [url[:5] for url in asked if not url.startswith("data:")] == ["file:"]
            assert tab.evaluate("document.documentElement.scrollWidth") <= width
            assert tab.evaluate("document.scripts.length") == 0
            assert tab.evaluate("document.querySelector('h1').innerText").endswith(HOSTILE)
            assert HOSTILE in tab.evaluate("document.querySelector('.example').innerText")


def test_no_cell_of_a_table_is_a_formula(image_folder):
    with (image_folder / "samples.csv").open(encoding="utf-8") as table:
        rows = list(csv.DictReader(table))
    names = {row[column] for row in rows for column in ("reference_name", "target_name")}
    assert names == {"", HOSTILE, *(f"'={index}{HOSTILE}" for index in range(1, 5))}


def test_the_first_pictures_are_those_of_the_worst_case(image_folder):
    result = load_result(image_folder)
    tensors = result.tensors()
    worst = result.samples.query("attack == 'supervised' and radius == 4")["msssim_recon"].idxmin()
    reference, target = result.samples.loc[worst, ["reference", "target"]]
    expected = {
        "Inputs: reference": tensors["clean"][reference],
        "Inputs: attacked": tensors["adversarial"][worst],
        "Inputs: target": tensors["clean"][target],
        "Reconstructions: of reference": tensors["clean_reconstruction_1"][reference],
        "Reconstructions: of attacked": tensors["reconstruction"][worst],
        "Reconstructions: of target": tensors["clean_reconstruction_1"][target],
    }
    images = [attributes for tag, attributes in Page(render_page(result)).tags if tag == "img"]
    shown = {image["alt"]: decoded(image["src"]) for image in images[:7]}
    for label, values in expected.items():
        np.testing.assert_allclose(shown.pop(label), values[0], atol=1 / 255)
    (change,) = shown.values()
    true_change = expected["Inputs: attacked"] - expected["Inputs: reference"]
    assert np.corrcoef(change.ravel(), true_change.ravel())[0, 1] > 0.95


def test_the_worst_case_of_conceal_is_one_that_was_hidden():
    result = make_result(attack="conceal", references=3)
    result = with_samples(result, anomaly_rise=[-9, -5, -1], detected_before=1, detected=[1, 1, 0])
    assert chosen_rows(result, result.record.summaries[0]) == {2: "Worst", 1: "Typical"}


def test_windows_are_drawn_feature_by_feature():
    model = Windows()
    windows = model.data(20).view(20, 2, 4)
    result = vaeaudit.audit(model, windows, attack="output", references=3, anomaly=False)
    worst = result.samples.query("attack == 'output'")["rmse_recon"].idxmax()
    attacked = result.tensors()["adversarial"][worst]
    charts = galleries(result)[0].examples[0].blocks[0].charts
    drawn = {chart.title: chart.lines[1].y.tolist() for chart in charts}
    assert drawn == {"speed": attacked[0].tolist(), "heat": attacked[1].tolist()}
    assert "step in the window" in render_page(result)


def test_colours_keep_their_order_and_large_images_shrink():
    red = np.zeros((3, 512, 256))
    red[0] = 1
    shown = decoded(png_uri(red))
    assert shown.shape == (MAX_SIDE, MAX_SIDE // 2, 3)
    assert shown[0, 0].tolist() == [1, 0, 0]


def test_the_verdict_comes_first(table_result):
    row = Row("require", "stealth.omega", "", "70", "at most 60", Outcome.FAILED, reason=HOSTILE)
    page = Page(render_page(table_result, Verdict((row,), baseline="last week")))
    order = [page.text.index(part) for part in ("Gate failed", HOSTILE, "at most 60", "Fooled")]
    assert order == sorted(order)
    assert "script" not in dict(page.tags)


def test_no_headline_reassures_beside_a_verdict():
    model = LinearVAE()
    few = {"references": 3, "targets": 1, "attack": "supervised", "anomaly": False}
    result = vaeaudit.audit(model, model.data(20), radius=0.01, **few)
    row = Row("require", "supervised.omega", "", "70", "at most 60", Outcome.FAILED)

    assert "No reference was broken" in render_page(result)
    assert "No reference was broken" not in render_page(result, Verdict((row,)))


def test_the_page_has_every_part_that_applies(table_result, hierarchical_result):
    swept, deep = (Page(render_page(r)).text for r in (table_result, hierarchical_result))
    for part in ("Damage against radius", "The smallest radius that breaks each input"):
        assert part in swept
        assert part not in deep
    for part in ("Ω per group", "Anomaly curves"):
        assert part in deep
        assert part not in swept
    record = table_result.record
    for part in ("Latent space", "ROC curve", "Score on the path", record.command):
        assert part in swept
    assert all(check.name in swept for check in record.checks)
