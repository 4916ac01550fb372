"""The gate and the reports know an attack or a metric only by its declaration."""

import dataclasses
import io
import re
from pathlib import Path

import pytest
from rich.console import Console

import vaeaudit
from tests.report.reading import both_reports
from vaeaudit import InputError, load_result
from vaeaudit.catalog.metric import Metric
from vaeaudit.catalog.registry import ATTACKS, METRICS
from vaeaudit.gate.judge import judge
from vaeaudit.gate.policy import parse_policy
from vaeaudit.report.compare.figures import Comparison
from vaeaudit.report.compare.plot import draw
from vaeaudit.report.compare.terminal import print_comparison
from vaeaudit.report.formatting import ALL_METRICS
from vaeaudit.report.markdown import result_markdown
from vaeaudit.result.record import Record

WOBBLE = Metric("wobble", "Wobble", "how it shakes", "high", tolerance={"by": "7%"})


def foreign(main_metric):
    """Return a real result with `unsupervised` called `jolt`, and `mean_shift` `wobble`."""
    result = load_result(Path(__file__).with_name("result_v011"))
    text = result.record.model_dump_json().replace("unsupervised", "jolt")
    record = Record.model_validate_json(text.replace('"mean_shift":', '"wobble":'))
    jolt = record.attacks["jolt"].model_copy(update={"main_metrics": (main_metric,)})
    samples, curves = (
        table.replace({"attack": {"unsupervised": "jolt"}}).rename(columns={"mean_shift": "wobble"})
        for table in (result.samples, result.curves)
    )
    record = record.model_copy(update={"attacks": record.attacks | {"jolt": jolt}})
    return dataclasses.replace(result, record=record, samples=samples, curves=curves)


def every_report(folder):
    result, screen = load_result(folder), io.StringIO()
    comparison = Comparison.of([folder, folder], (), (), "x")
    print_comparison(comparison, Console(file=screen))
    titles = " ".join(axes.get_title() for axes in draw(comparison).axes)
    return [*both_reports(result), result_markdown(result), screen.getvalue(), titles]


@pytest.fixture
def installed(monkeypatch):
    for known in (METRICS, ALL_METRICS):
        monkeypatch.setitem(known, "wobble", WOBBLE)


def test_a_result_is_reported_and_gated_without_its_attack_and_metric(tmp_path):
    result = load_result(foreign("omega").save(tmp_path))

    assert all("jolt" in text for text in every_report(tmp_path))
    assert result.summary["wobble"].notna().all()
    assert "jolt.omega" in [row.rule for row in judge(result, None, result).rows]


def test_the_default_gate_does_not_skip_a_main_metric_that_it_lacks():
    with pytest.raises(InputError, match="judged by wobble"):
        judge(foreign("wobble"), None, foreign("wobble"))


def test_a_new_metric_is_in_every_report_and_usable_in_a_policy(tmp_path, installed):
    result = foreign("omega")
    policy = parse_policy({"require": {"output.wobble": {"max": 0}}})

    assert all("Wobble" in text for text in every_report(result.save(tmp_path)))
    assert judge(result, policy, None).outcome == "failed"


@pytest.mark.parametrize(("main_metric", "rules"), [("wobble", 1), ("omega", 5)])
def test_a_tolerance_gates_the_attack_that_names_it_or_else_all(installed, main_metric, rules):
    result = foreign(main_metric)

    rows = [row for row in judge(result, None, result).rows if row.rule.endswith(".wobble")]

    assert [row.limit for row in rows] == ["≤ +7%"] * rules
    assert "jolt.wobble" in [row.rule for row in rows]


@pytest.mark.parametrize("folder", ["gate", "report", "result"])
def test_no_attack_is_named(folder):
    # Reports also use these as plain words, the last two only outside quotes.
    words = {"noise", "output", "breaking", "hiding"}
    plain = (rf"\b{name}\b" for name in ATTACKS.keys() - words)
    names = re.compile("|".join([*plain, '"breaking"', '"hiding"']))
    files = (Path(vaeaudit.__file__).parent / folder).rglob("*")
    sources = [file for file in files if file.suffix in (".py", ".html", ".css")]

    assert [file.name for file in sources if names.search(file.read_text("utf-8"))] == []
