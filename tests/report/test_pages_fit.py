"""The pages of `compare` and `score` in a real browser."""

import numpy as np
import pandas as pd
import pytest

import vaeaudit
from tests.report.browser import CHROMIUM, browser
from tests.report.test_compare import compared, lifted
from tests.report.test_scores import Series
from vaeaudit.report.compare.page import render_comparison

LONG = "a_name_without_any_place_to_break_it_" * 2
#: What A4 leaves between its margins, in CSS pixels.
PAPER = 718
CLIPPED = """[...document.querySelectorAll('main *:not(svg *)')].filter(
    e => e.getBoundingClientRect().right > document.documentElement.clientWidth + 1
).map(e => e.outerHTML.slice(0, 80))"""


@pytest.mark.skipif(CHROMIUM is None, reason="Chromium is not on PATH")
def test_nothing_is_clipped_on_a_phone_on_a_desktop_or_on_paper(tmp_path):
    results = {LONG: lifted(0.05, radius="1,2"), "old": lifted(0, radius="1,2")}
    (tmp_path / "compare.html").write_text(render_comparison(compared(**results)), "utf-8")
    rows = pd.DataFrame(np.random.default_rng(0).normal(size=(400, 2)), columns=[LONG, "heat"])
    test = rows.assign(kind=["ok"] * 380 + [LONG] * 20)
    test.index = pd.date_range("2027-01-01", periods=400, freq="h")
    options = {"window": 4, "label_column": "kind", "normal_label": "ok", "anomaly_samples": 2}
    scores = vaeaudit.score(Series(), rows.assign(kind="ok"), test, **options)
    scores.write_page(tmp_path / "scores.html")

    with browser(tmp_path / "profile") as tab:
        for page in ("compare.html", "scores.html"):
            for media, width in (("screen", 360), ("screen", 1280), ("print", PAPER)):
                tab.call("Emulation.setEmulatedMedia", media=media)
                tab.open(tmp_path / page, width)
                assert tab.evaluate(CLIPPED) == [], (page, width)
                assert tab.reported("Log.entryAdded") == []
