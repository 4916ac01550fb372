"""A result shows and writes its own page."""

import pytest

import vaeaudit
from tests.models import LinearVAE
from tests.report.reading import Page
from vaeaudit import InputError, load_result


@pytest.fixture
def scores():
    model = LinearVAE()
    return vaeaudit.score(model, model.data(100), model.data(5, seed=2) + 9, anomaly_samples=2)


def test_a_notebook_gets_the_page_in_a_frame_of_its_own(image_folder, scores, tmp_path):
    for shown in (load_result(image_folder), scores):
        [_, (tag, attributes)] = Page(f"<body>{shown._repr_html_()}").tags

        assert tag == "iframe" and attributes["sandbox"] is None
        assert attributes["srcdoc"] == shown.write_page(tmp_path / "p.html").read_text("utf-8")


def test_it_writes_the_page_of_the_run_but_not_over_the_users_file(image_folder, tmp_path):
    result, notes = load_result(image_folder), tmp_path / "notes.html"
    notes.write_text("mine")

    page = result.write_page(str(tmp_path / "page.html"))

    assert page.read_bytes() == (image_folder / "report.html").read_bytes()
    with pytest.raises(InputError, match="left alone"):
        result.write_page(notes)


def test_repr_is_one_line(hierarchical_result, scores):
    assert repr(hierarchical_result).endswith("': supervised, noise; 36 rows>")
    assert repr(scores).endswith("': 5 of 5 inputs flagged>")


def test_a_page_drawn_again_keeps_its_own_verdict(cli, image_folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "cap.yaml").write_text("require: {supervised.omega: {max: 1e-9}}")
    model = load_result(image_folder).record.model.name
    run = ("run", "--model", model, "--baseline", image_folder, "--policy", "cap.yaml")
    assert cli(*run, "--out", "gated").exit_code == 1

    assert cli("report", "gated", "--html", "again.html").exit_code == 0

    again = (tmp_path / "again.html").read_text("utf-8")
    assert "Gate failed" in again and again == (tmp_path / "gated/report.html").read_text("utf-8")
    stored = tmp_path / "gated/verdict.json"
    stored.write_text(stored.read_text().replace('"failed"', '"passed"'))
    assert "is damaged" in cli("report", "gated", "--html", "again.html").stderr
    stored.unlink()
    assert "Gate" not in Page(load_result("gated").write_page("p.html").read_text("utf-8")).text
