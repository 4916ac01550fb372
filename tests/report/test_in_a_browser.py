"""Every kind of page on a phone, on a desktop and on paper.

To add a kind, add a line to PAGES. The screenshots and PDFs stay under pytest's --basetemp.
"""

import re
from collections import Counter

import numpy as np
import pandas as pd
import pypdfium2
import pytest

import vaeaudit
from tests.gate.made import failed_check, with_record
from tests.hardening import fragile
from tests.models import LinearVAE
from tests.report.browser import CHROMIUM, CLIPPED, browser, opened
from tests.report.reading import HOSTILE
from tests.report.test_compare import compared, lifted
from tests.report.test_scores import Series
from vaeaudit.gate.judge import judge
from vaeaudit.report.compare.page import render_comparison
from vaeaudit.report.html import render_page

pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="Chromium is not on PATH")

LONG = "a_name_without_any_place_to_break_it_" * 2
NUMBER = re.compile(r"\d+(?:[.,]\d+)*")


def gated_with_a_failed_check(get):
    result = get("hierarchical_result")
    model = result.record.model.model_copy(update={"name": f"/runs/{'long_name_' * 9}.ckpt"})
    doubted = with_record(result, checks=[failed_check(detail="site" * 30)], model=model)
    return render_page(doubted, judge(doubted, None, result))


def defended_at_many_radii(get):
    model = LinearVAE()
    settings = {"attack": "unsupervised,breaking", "defence": "noise:0.01", "anomaly": False}
    radii = [levels / 255 for levels in (1, 2, 4, 8, 16, 32, 64, 128, 256)]
    few = {"references": 6, "steps": 5, "norm": "linf", "radius": radii}
    return render_page(vaeaudit.audit(model, model.data(20), **settings, **few))


def scores(get):
    model = LinearVAE()
    return vaeaudit.score(model, model.data(100), model.data(30, seed=2) + 0.5)._page()


def series_scores(get):
    rows = pd.DataFrame(np.random.default_rng(0).normal(size=(400, 2)), columns=[LONG, "heat"])
    test = rows.assign(kind=["ok"] * 380 + [LONG] * 20)
    test.index = pd.date_range("2027-01-01", periods=400, freq="h")
    options = {"window": 4, "label_column": "kind", "normal_label": "ok", "anomaly_samples": 2}
    return vaeaudit.score(Series(), rows.assign(kind="ok"), test, **options)._page()


def comparison(get):
    results = {LONG: lifted(0.05, radius="1,2"), "old": lifted(0, radius="1,2")}
    return render_comparison(compared(**results))


def hardening(get):
    folder = get("tmp_path_factory").mktemp("hardened")
    quick = fragile.QUICK | {"attack": "output,breaking"}
    vaeaudit.harden(fragile.Fragile(), fragile.rows(), out=folder, **quick)
    return (folder / "report.html").read_text("utf-8")


#: Each gets a function that returns fixtures by name, and returns the page's HTML.
PAGES = {
    "images": lambda get: (get("image_folder") / "report.html").read_text("utf-8"),
    "table": lambda get: render_page(get("table_result")),
    "windows": lambda get: render_page(get("window_result")),
    "gated": gated_with_a_failed_check,
    "defended": defended_at_many_radii,
    "scores": scores,
    "series": series_scores,
    "comparison": comparison,
    "hardening": hardening,
}


@pytest.fixture(scope="module")
def chromium():
    with browser() as running:
        yield running


@pytest.fixture(scope="module", params=PAGES)
def page(request, tmp_path_factory):
    file = tmp_path_factory.mktemp(f"page-{request.param}") / "page.html"
    file.write_text(PAGES[request.param](request.getfixturevalue), encoding="utf-8")
    return file


@pytest.mark.parametrize("theme", ["light", "dark"])
@pytest.mark.parametrize("width", [360, 1280])
def test_nothing_is_clipped_and_nothing_is_fetched(chromium, page, width, theme):
    with opened(chromium, page, width, theme) as (tab, problems):
        tab.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
        tab.screenshot(path=page.with_name(f"{width}-{theme}.png"), full_page=True)
        assert tab.evaluate(CLIPPED) == []
        paper = tab.evaluate("getComputedStyle(document.body).backgroundColor")
        assert (paper == "rgb(255, 255, 255)") == (theme == "light")
        assert tab.evaluate("[...document.images].every(image => image.naturalWidth)")
        assert tab.evaluate("document.scripts.length") == 0
        assert problems == []


def test_every_number_of_every_table_is_on_paper(chromium, page):
    with opened(chromium, page, theme="dark") as (tab, _):
        cells = tab.locator("td, th, .bars span").all_text_contents()
        paper = pypdfium2.PdfDocument(tab.pdf(path=page.with_suffix(".pdf"), format="A4"))
        # Chromium shrinks a page that is too wide, and other browsers cut it off.
        tab.emulate_media(media="print")
        tab.set_viewport_size({"width": 688, "height": 900})
        assert tab.evaluate(CLIPPED) == []
        assert tab.evaluate("getComputedStyle(document.body).color") == "rgb(27, 34, 48)"
    printed = " ".join(sheet.get_textpage().get_text_bounded() for sheet in paper)
    wanted = Counter(NUMBER.findall(" ".join(cells)))
    assert wanted and not wanted - Counter(NUMBER.findall(printed))


def test_bars_are_printed_without_backgrounds(chromium, table_result, tmp_path):
    (file := tmp_path / "page.html").write_text(render_page(table_result), encoding="utf-8")
    with opened(chromium, file) as (tab, _):
        tab.evaluate("document.body.replaceChildren(document.querySelector('.bars'))")
        sheet = pypdfium2.PdfDocument(tab.pdf(format="A4", print_background=False))[0]
    pixels = np.asarray(sheet.render().to_pil().convert("RGB"), dtype=int)
    assert (np.ptp(pixels, axis=2) > 50).sum() > 1000


def test_pictures_lines_and_names_arrive(chromium, image_folder):
    with opened(chromium, image_folder / "report.html") as (tab, _):
        # Two cases of each attack: seven pictures with a target, and five without.
        widths = tab.evaluate("[...document.images].map(image => image.naturalWidth)")
        assert widths == [28] * 2 * (7 + 5 + 5)
        lengths = "[...document.querySelectorAll('.line')].map(p => p.getTotalLength())"
        assert min(tab.evaluate(lengths)) > 0
        assert tab.locator("h1").inner_text() == HOSTILE
        assert HOSTILE in tab.locator(".example").first.inner_text()
