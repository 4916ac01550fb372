import csv

import pandas as pd
import pytest
from sklearn.metrics import average_precision_score, roc_auc_score

from tests.models import LinearVAE
from tests.report.reading import HOSTILE, Page, prose
from vaeaudit.report.scores import render_scores_page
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
        assert highest in text.partition("Highest scores")[2]
        assert "Score distributions" in text
        assert "AUROC" not in text


def test_scores_that_are_not_finite_are_reported_first(score, tmp_path):
    score("--ignore", "kind")
    scoring = Scoring.model_validate_json((tmp_path / "out" / "scores.json").read_bytes())
    faulty = Scores(scoring.model_copy(update={"not_finite": 3}), pd.DataFrame())
    text = Page(render_scores_page(faulty)).text
    assert text.index("not finite for 3 inputs") < text.index("raised the alarm")
