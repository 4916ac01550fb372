import base64
import csv
import io
import re

import numpy as np
import pytest
from PIL import Image

import vaeaudit
from tests.gate.made import failed_check, make_result, with_record
from tests.models import LinearVAE
from tests.report.reading import HOSTILE, Page, with_samples
from vaeaudit.gate.verdict import Outcome, Row, Verdict
from vaeaudit.report.formatting import change_text
from vaeaudit.report.html import render_page
from vaeaudit.report.render import svg
from vaeaudit.report.sections.cases import DOUBTED_MEANS, attacks, worst_settings
from vaeaudit.report.sections.curves import depth
from vaeaudit.report.sections.examples import MAX_SIDE, chosen_rows, galleries, png_uri
from vaeaudit.result import load_result


def decoded(uri):
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(uri.partition(",")[2])))) / 255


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


def test_windows_are_drawn_feature_by_feature_with_their_reconstructions(window_result):
    worst = window_result.samples.query("attack == 'output'")["rmse_recon"].idxmax()
    tensors = window_result.tensors()
    charts = galleries(window_result)[0].examples[0].blocks[0].charts
    for line, tensor in ((1, "adversarial"), (3, "reconstruction")):
        drawn = {chart.title: chart.lines[line].y.tolist() for chart in charts}
        assert drawn == dict(zip(("speed", "heat"), tensors[tensor][worst].tolist(), strict=True))
    assert "step in the window" in render_page(window_result)


def test_a_table_shows_what_became_of_the_reconstruction(table_result):
    summary = next(s for s in worst_settings(table_result) if s.attack == "unsupervised")
    worst, tensors = next(iter(chosen_rows(table_result, summary))), table_result.tensors()
    clean = tensors["clean_reconstruction_1"][table_result.samples.loc[worst, "reference"]]
    for row in galleries(table_result)[0].examples[0].blocks[0].rows:
        feature = table_result.record.data.features.index(row.cells[0])
        expected = [clean[feature], tensors["reconstruction"][worst, feature]]
        assert list(map(float, row.cells[3].split(" → "))) == pytest.approx(expected, rel=0.01)


@pytest.mark.parametrize(
    ("before", "after", "text"),
    [
        (306.2, 306.4, "306.2 → 306.4"),
        (306, 306, "306, unchanged"),
        (2e6, 2.0004e6, "2.0000e6 → 2.0004e6"),
    ],
)
def test_a_change_gets_the_digits_that_show_it(before, after, text):
    assert change_text(before, after) == text


def test_the_weakest_depth_is_named(hierarchical_result):
    for weakest in (1, 2):
        damage = np.where(hierarchical_result.samples["k_a"] == weakest, 0.9, 0.1)
        result = with_samples(hierarchical_result, rmse_recon=damage, rmse_recon_full=0.1)
        assert f"does most harm at k_A {weakest}" in Page(render_page(result)).text
    rows = result.samples.query("attack == 'supervised' and k_a == 2")
    group = 1 + rows[["omega_group_0", "omega_group_1"]].mean().argmax()
    assert f"moves group {group} most" in Page(render_page(result)).text


def test_the_panels_of_depths_share_their_axes_and_name_the_noise(hierarchical_result):
    charts = depth(hierarchical_result, attacks(hierarchical_result.record))[1].charts
    first, second = map(svg.drawing, charts)
    assert (first.x_ticks, first.y_ticks) == (second.x_ticks, second.y_ticks)
    assert [trace.name[2] for trace in first.traces if trace.name] == ["noise"]


def test_notation_is_typeset_and_the_title_is_the_files_name(hierarchical_result):
    model = hierarchical_result.record.model.model_copy(update={"name": "/runs/7/vae.pt"})
    check = failed_check(detail="`vaeaudit adapter check` says <how>.")
    html = render_page(with_record(hierarchical_result, model=model, checks=[check]))
    assert "<h1>vae.pt</h1>" in html and "−L<sup>&gt;k</sup>" in html
    assert "<code>vaeaudit adapter check</code> says &lt;how&gt;." in html
    assert not re.search(r"`|\^\{|k_A", re.sub("<[^>]*>", "", html[html.index("<body>") :]))


def test_every_section_with_a_dagger_has_its_footnote(table_result, hierarchical_result):
    for result in (table_result, hierarchical_result):
        parts = render_page(with_record(result, checks=[failed_check()])).split("<section>")
        marked = [part for part in parts if "†" in part]
        assert len(marked) > 1 and all(DOUBTED_MEANS in part for part in marked)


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
