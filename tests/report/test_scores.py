import csv
import re

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import average_precision_score, roc_auc_score

import vaeaudit
from tests.models import LinearVAE
from tests.report.reading import HOSTILE, Page, prose
from vaeaudit.detection.histogram import histogram
from vaeaudit.report.scores import listing, render_scores_page
from vaeaudit.report.scores.timeline import timeline
from vaeaudit.result.scoring import Scores, Scoring


@pytest.fixture
def score(cli, tmp_path):
    """Score 30 normal and 10 shifted rows, and return the two reports and scores.csv."""
    model = LinearVAE()

    def table(name, rows, labels):
        with (tmp_path / name).open("w", newline="") as file:
            lines = ([*row, label] for row, label in zip(rows.tolist(), labels, strict=True))
            csv.writer(file).writerows([[*"abcdefgh", "kind"], *lines])
        return tmp_path / name

    rows = model.data(40, seed=2)
    rows[30:] += 0.5
    normal = table("normal.csv", model.data(100), [HOSTILE] * 100)
    test = table("<script>[red]=1+1.csv", rows, [HOSTILE] * 30 + ["faulty"] * 10)
    common = ["--model", "linear", "--adapter", "tests.models:LinearVAE", "--test", test]

    def run(*options):
        done = cli("score", *common, "--data", normal, "--out", tmp_path / "out", *options)
        assert done.exit_code == 0, done.stderr
        page = Page((tmp_path / "out" / "scores.html").read_text("utf-8"))
        assert "script" not in dict(page.tags)
        with (tmp_path / "out" / "scores.csv").open(encoding="utf-8") as file:
            return (prose(done.stdout), page.text), list(csv.DictReader(file))

    return run


def test_with_labels_the_detector_is_graded(score):
    reports, rows = score("--label-column", "kind")
    truth, scores = [row["label"] == "faulty" for row in rows], [float(r["score"]) for r in rows]
    for text in reports:
        assert f"AUROC {roc_auc_score(truth, scores):.3f}" in text
        assert f"AUPRC {average_precision_score(truth, scores):.3f}" in text
        assert "an AUPRC of 0.250" in text
        assert "ROC curve" in text
        assert f"labelled {HOSTILE}" in text


def test_without_labels_the_alarms_and_the_highest_scores_are_shown(score):
    reports, rows = score("--ignore", "kind", "--score", "elbo", "--threshold", "14")
    above = sum(float(row["score"]) > 14 for row in rows)
    highest = max(rows, key=lambda row: float(row["score"]))["source"]
    for text in reports:
        assert f"{above} of 40 inputs raised the alarm" in text
        assert "above 14, as given" in text
        assert highest in text.partition("Score distributions")[2]
        assert "Score distributions" in text
        assert "AUROC" not in text


def test_scores_that_are_not_finite_are_reported_first(score, tmp_path):
    score("--ignore", "kind")
    scoring = Scoring.model_validate_json((tmp_path / "out" / "scores.json").read_bytes())
    faulty = Scores(scoring.model_copy(update={"not_finite": 3}), pd.DataFrame())
    text = Page(render_scores_page(faulty)).text
    assert text.index("not finite for 3 inputs") < text.index("raised the alarm")


@pytest.fixture(scope="module")
def faults():
    """A table with a fault in one column of 30 rows, and 4 rows that are only labelled so."""
    model, names = LinearVAE(), [HOSTILE, *"bcdefgh"]
    rows = pd.DataFrame(model.data(200, seed=2).numpy(), columns=names)
    rows.loc[:14, HOSTILE] += 12
    rows.loc[15:29, "f"] += 12
    rows["kind"] = ["faulty"] * 34 + ["ok"] * 166
    rows.index = pd.date_range("2027-01-01", periods=200, freq="h")
    normal = pd.DataFrame(model.data(200).numpy(), columns=names).assign(kind="ok")
    return vaeaudit.score(model, normal, rows, label_column="kind", score="reconstruction")


def test_every_alarm_and_miss_is_named_with_its_time_label_and_columns(faults):
    text, table = Page(render_scores_page(faults)).text, faults.table
    alarms, _, missed = text.partition("Alarms: ")[2].partition("Missed: ")
    marks = {("faulty", True): "caught", ("ok", True): "false alarm", ("faulty", False): "missed"}
    seen = set()
    for row in table.to_dict("records"):
        mark = marks.get((row["label"], row["anomalous"]))
        line = re.escape(f"{row['source']} {row['time']}") + rf" \S+ {row['label']} {mark}"
        part = alarms if row["anomalous"] else missed
        assert re.search(line, part) if mark else row["source"] not in alarms + missed
        seen.add(mark)
    assert seen == {None, *marks.values()}
    assert [c.split()[0] for c in table["columns"][:30]] == [HOSTILE] * 15 + ["f"] * 15
    assert table["columns"][0] in alarms


def test_a_column_s_share_is_that_of_the_squared_error():
    model = LinearVAE()
    x = model.data(5) * 3
    errors = (x - x @ model.jacobian.T @ model.weight.T).square()
    table = vaeaudit.score(model, test=x, score="reconstruction", threshold=0).table
    for text, error in zip(table["columns"], errors, strict=True):
        assert text.startswith(f"{error.argmax()} {error.max() / error.sum():.0%}")


def test_a_long_list_says_that_it_is_cut(faults, monkeypatch):
    monkeypatch.setattr(listing, "MAX_LISTED", 5)
    text = Page(render_scores_page(faults)).text
    assert f"Only 5 of the {faults.record.flagged} are listed: scores.csv has all" in text
    assert text.count("faulty caught") == 5


class BreaksFarOut(LinearVAE):
    def score(self, x):
        return (50 - x[:, 0]).sqrt()


def test_rows_whose_score_is_not_finite_are_named():
    model = BreaksFarOut()
    test = model.data(40)
    test[10:22, 0] = 100
    scores = vaeaudit.score(model, model.data(60), test, score="adapter")
    opening, _, listed = Page(render_scores_page(scores)).text.partition("Not scored: 12")
    names = scores.table["source"][10:22]
    assert f"{', '.join(names[:10])} and 2 more" in opening
    assert all(f"{name} n/a" in listed for name in names)


@pytest.mark.parametrize("seed", range(20))
def test_no_score_is_drawn_on_the_wrong_side_of_the_threshold(seed):
    random = np.random.default_rng(seed)
    scores = random.lognormal(0, 2, 300).round(seed % 3) * (seed > 0)
    threshold = [np.quantile(scores, 0.99, method="lower"), np.median(scores), -3, 1e9][seed % 4]
    drawn = histogram({"test": scores}, threshold)
    counts, edges = np.array(drawn.counts["test"]), np.array(drawn.edges)
    assert counts[edges[:-1] >= threshold].sum() == (scores > threshold).sum()
    assert counts[edges[1:] <= threshold].sum() == (scores <= threshold).sum()


class Series(LinearVAE):
    def __init__(self):
        super().__init__()
        self.input_shape, self.scale = (2, 4), None

    def encode(self, x):
        return super().encode(x.flatten(1))

    def decode(self, z):
        return (z @ self.weight.T).unflatten(1, (2, 4))


def test_a_long_series_shows_its_one_peak_and_its_labelled_stretches():
    rows = pd.DataFrame(np.random.default_rng(0).normal(size=(8000, 2)), columns=["speed", "heat"])
    rows["kind"] = "ok"
    test = rows.copy()
    test.loc[2000:2399, "kind"] = test.loc[6000, "kind"] = "faulty"
    test.loc[6000, "heat"] = 500
    options = {"window": 4, "stride": 4, "score": "reconstruction", "label_column": "kind"}
    scores = vaeaudit.score(Series(), rows, test, **options)

    drawn = timeline(scores)
    assert np.array(drawn.labelled) == pytest.approx(np.array([[25, 5], [75, 0.1]]), abs=0.2)
    tops = np.array(re.findall(r"([\d.]+) [\d.]+V([\d.]+)", drawn.line), float)
    x, y = tops[tops[:, 1].argmin()]
    assert x == pytest.approx(75, abs=0.2) and y < drawn.threshold
    assert scores.table["columns"][1500].startswith("heat")
    assert "Score over time" in Page(render_scores_page(scores)).text


def test_scores_that_were_stored_without_the_newer_fields_keep_their_page(faults):
    fields = faults.record.model_dump(exclude={"unscored", "windows"}) | {"format_version": 1}
    table = faults.table[["source", "score", "anomalous", "label"]]
    text = Page(render_scores_page(Scores(Scoring.model_validate(fields), table))).text
    assert f"Alarms: {faults.record.flagged}" in text and "Score over time" not in text
