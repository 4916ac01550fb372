"""Reports and the gate on point and quantised codes, whose results are made here from Gaussian."""

import dataclasses
import io
import re

import pytest
import yaml
from rich.console import Console

from tests.report.reading import both_reports
from vaeaudit import load_result
from vaeaudit.catalog.metric import Metric
from vaeaudit.catalog.registry import METRICS
from vaeaudit.gate.judge import judge
from vaeaudit.gate.policy import parse_policy
from vaeaudit.gate.starter import starting_policy
from vaeaudit.report.compare import figures
from vaeaudit.report.compare.plot import draw
from vaeaudit.report.compare.terminal import print_comparison
from vaeaudit.report.formatting import ALL_METRICS
from vaeaudit.report.markdown import result_markdown
from vaeaudit.report.verdict.terminal import print_verdict

RENAMED = {
    "target_skl": "target_shift",
    "target_skl_before": "target_shift_before",
    "undetected_omega": "undetected_shift",
}
ALTERNATIVES = {"omega": "mean_shift", "undetected_omega": "undetected_shift"}


@pytest.fixture(autouse=True)
def declared(monkeypatch):
    side, terms = {"main": False}, {"tolerance": {"by": "10%"}}
    for metric in (
        dataclasses.replace(METRICS["mean_shift"], **terms),
        Metric("target_shift", "Shift to target", "", "low", **side),
        Metric("target_shift_before", "Shift to target, before", "", None, **side),
        Metric("undetected_shift", "Undetected shift", "", "high", of="detector", **side, **terms),
        Metric("tokens_changed", "Tokens changed", "their share", "high", "rate", **terms),
    ):
        for known in (METRICS, ALL_METRICS):
            monkeypatch.setitem(known, metric.name, metric)


def recoded(result, code, shift=1):
    """Return `result` as a model with that code gives it, with `shift` times the mean shift."""
    record, gaussian = result.record, code == "gaussian"

    def columns(named, share):
        if gaussian:
            return dict(named)
        kept = {RENAMED.get(n, n): v for n, v in named.items() if not n.startswith("omega")}
        return kept | ({"tokens_changed": share} if code == "quantised" else {})

    share = record.clean.figures[record.likeness].model_copy(
        update=dict.fromkeys(("mean", "low", "high", "median", "worst"), 0.37)
    )
    no_omega = {"omega_sum": None, "omega_all_starts": None, "omega_groups": []}
    detector = record.detector.model_copy(update={"score": "reconstruction", "likelihood": None})
    update = {
        "model": record.model.model_copy(update={"code": code}),
        "detector": detector,
        "summaries": [
            s.model_copy(update={"figures": columns(s.figures, share), **no_omega})
            for s in record.summaries
        ],
        "attacks": {name: with_alternatives(each) for name, each in record.attacks.items()},
    }
    samples = result.samples[[]].assign(**columns(result.samples, 0.37))
    samples["mean_shift"] *= shift
    return dataclasses.replace(result, record=record.model_copy(update=update), samples=samples)


def with_alternatives(attack):
    first = attack.main_metrics[:1]
    if not first or first[0] not in ALTERNATIVES:
        return attack
    return attack.model_copy(update={"main_metrics": (*first, ALTERNATIVES[first[0]])})


def at_one_radius(result):
    summaries = [s for s in result.record.summaries if s.radius == 4]
    record = result.record.model_copy(update={"summaries": summaries})
    return dataclasses.replace(result, record=record)


def every_report(result, tmp_path, monkeypatch):
    monkeypatch.setattr(figures, "load_result", lambda path: result)
    comparison = figures.Comparison.of([tmp_path, tmp_path], (), (), "x")
    screen, verdict = io.StringIO(), judge(result, None, result)
    print_comparison(comparison, Console(file=screen))
    print_verdict(verdict, result, Console(file=screen))
    titles = " ".join(axes.get_title() for axes in draw(comparison).axes)
    return [*both_reports(result), result_markdown(result, verdict), screen.getvalue(), titles]


@pytest.mark.parametrize("code", ["point", "quantised"])
@pytest.mark.parametrize("kind", ["table", "images", "one radius"])
def test_reports_speak_of_the_shift(code, kind, table_result, image_folder, tmp_path, monkeypatch):
    result = table_result if kind == "table" else load_result(image_folder)
    result = recoded(at_one_radius(result) if kind == "one radius" else result, code)

    texts = every_report(result, tmp_path, monkeypatch)

    for text in texts:
        # The details of the checks are stored text, and were written for the Gaussian model.
        assert re.findall(r"Ω|ELBO|SKL|omega|shift n/a", text.split("Checks of the audit")[0]) == []
        assert "Mean shift" in text
        assert ("Tokens changed" in text) == (code == "quantised")
    assert ("Tokens changed 37%" in texts[0]) == (code == "quantised")
    assert ("Shift to target" in texts[0]) == (kind == "one radius")
    assert ("Undetected shift" in texts[1]) >= (kind == "table")


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("gaussian", {"unsupervised.omega", "stealth.undetected_omega"}),
        ("point", {"unsupervised.mean_shift", "stealth.undetected_shift"}),
        ("quantised", {"unsupervised.mean_shift", "unsupervised.tokens_changed"}),
    ],
)
def test_the_default_gate_and_the_starting_policy_use_what_stands_in(table_result, code, expected):
    result = recoded(table_result, code)
    policy = yaml.safe_load(starting_policy(result.record, "10%"))

    rows = judge(result, None, result).rows

    assert expected <= {row.rule for row in rows} == policy["require"].keys()
    assert ("unsupervised.omega" in policy["require"]) == (code == "gaussian")
    assert "not measured" not in {row.measured for row in rows}
    assert judge(result, parse_policy(policy), None).outcome == "passed"


def test_a_code_that_moves_further_fails(table_result):
    verdict = judge(recoded(table_result, "point", shift=2), None, recoded(table_result, "point"))

    assert {row.rule for row in verdict.rows if row.outcome == "failed"} == {
        "unsupervised.mean_shift"
    }


def test_a_rule_on_omega_cannot_pass_and_names_its_stand_in(table_result):
    policy = parse_policy({"require": {"unsupervised.omega": {"max": 1e9}}})

    verdict = judge(recoded(table_result, "point"), policy, None)

    assert verdict.outcome == "inconclusive" and "mean_shift" in verdict.rows[0].reason
