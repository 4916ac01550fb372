"""Teams keep old results as baselines, so the fixtures stay as each release wrote them."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from tests.gate.made import failed_check, make_result
from tests.report.reading import both_reports
from vaeaudit import InputError, load_result
from vaeaudit.catalog.settings import Settings
from vaeaudit.gate.judge import judge
from vaeaudit.gate.policy import parse_policy

STORED = Path(__file__).with_name("result_v1")
OF_0_1_1 = Path(__file__).with_name("result_v011")
OF_0_2_0 = Path(__file__).with_name("result_v2")


@pytest.mark.parametrize(("old", "version"), [(STORED, 1), (OF_0_1_1, 1), (OF_0_2_0, 2)])
def test_a_stored_result_opens_whole(old, version):
    stored = json.loads((old / "report.json").read_text(encoding="utf-8"))

    result = load_result(old)

    rows, tensors = result.samples, result.tensors()
    change = tensors["adversarial"] - tensors["clean"][rows["reference"]]
    assert stored["format_version"] == version
    assert np.linalg.norm(change.reshape(len(rows), -1), axis=1) == pytest.approx(
        rows["distance"].to_numpy(), rel=1e-4
    )
    assert len(result.curves) > 0
    for summary, written in zip(result.record.summaries, stored["summaries"], strict=True):
        omega = written["figures"]["omega"]["mean"]
        assert summary.figures["omega"].mean == omega
        assert result.rows(summary)["omega"].mean() == pytest.approx(omega)


@pytest.mark.parametrize(
    "command", [("gate", "--baseline", STORED), ("compare", STORED), ("report",), ("policy",)]
)
def test_every_reader_takes_version_1_and_refuses_a_newer_format(cli, tmp_path, command):
    newer = shutil.copytree(STORED, tmp_path / "newer")
    fields = json.loads((newer / "report.json").read_bytes())
    (newer / "report.json").write_text(json.dumps(fields | {"format_version": 999}))

    refused = cli(*command, newer)

    assert cli(*command, STORED).exit_code == 0
    assert (refused.exit_code, "Upgrade vaeaudit" in refused.stderr) == (2, True)


@pytest.fixture(params=[1, 2])
def folder(request, tmp_path):
    if request.param == 1:
        return shutil.copytree(STORED, tmp_path / "result")
    return load_result(STORED).save(tmp_path / "result")


def edit(folder, change):
    fields = json.loads((folder / "report.json").read_bytes())
    change(fields)
    (folder / "report.json").write_text(json.dumps(fields))


@pytest.mark.parametrize(("written_by", "version"), [("0.1.0", 1), ("0.1.1", 2)])
def test_format_1_has_the_search_of_the_release_that_wrote_it(tmp_path, written_by, version):
    old = shutil.copytree(STORED, tmp_path / "old")
    edit(old, lambda fields: fields["environment"].update(vaeaudit=written_by))

    again = load_result(load_result(old).save(tmp_path / "again")).record

    assert (again.format_version, again.search_version) == (2, version)


@pytest.mark.parametrize("name", ["summary.csv", "inputs.safetensors", "curves.csv"])
@pytest.mark.parametrize("end", [0, 100, -3, -1])
def test_a_truncated_file_is_refused_on_opening(folder, name, end):
    (folder / name).write_bytes((folder / name).read_bytes()[:end])

    with pytest.raises(InputError, match=f"{name}.* is truncated"):
        load_result(folder)


@pytest.mark.parametrize(
    "change",
    [
        lambda fields: fields["summaries"][0]["figures"]["omega"].update(mean=1.0),
        lambda fields: fields["summaries"][0]["figures"]["omega"].update(high=14.0),
        lambda fields: fields["summaries"][0]["auroc"].update(mean=0.5),
        lambda fields: fields["clean"]["figures"]["msssim"].update(worst=0.9),
        lambda fields: fields["settings"].update(radius=[3.0]),
        lambda fields: fields["summaries"].pop(),
    ],
)
def test_an_edited_figure_is_refused(folder, change):
    edit(folder, change)

    with pytest.raises(InputError, match=r"report\.json.* changed after the run"):
        load_result(folder)


@pytest.mark.parametrize("update", [{"checks": []}, {"checksum": None}, {"format_version": 1}])
def test_a_failed_check_cannot_be_edited_away(tmp_path, update):
    make_result(checks=[failed_check()]).save(tmp_path)
    edit(tmp_path, lambda fields: fields.update(update))

    with pytest.raises(InputError, match="changed after the run"):
        load_result(tmp_path)


def test_gits_line_ends_and_a_json_formatter_change_nothing(folder):
    before = load_result(folder).record
    text = json.dumps(json.loads((folder / "report.json").read_bytes()), indent=4)
    (folder / "report.json").write_text("\ufeff" + text.replace(": 1.0,", ": 1,"), "utf-8")
    for file in (*folder.glob("*.csv"), folder / "report.json"):
        file.write_bytes(file.read_bytes().replace(b"\n", b"\r\n"))

    assert load_result(folder).record == before


def test_a_result_of_0_1_1_is_reported_and_gated():
    result = load_result(OF_0_1_1)
    omega = result.summary.set_index("attack")["omega"]["stealth"]
    limits = ({"require": {"stealth.omega": {"max": share * omega}}} for share in (0.9, 1.1))

    by_default = judge(result, None, result)

    assert result.record.environment["vaeaudit"] == "0.1.1"
    for text in both_reports(result):
        assert all(a.aim in text for a in result.record.attacks.values() if not a.is_control)
    assert [judge(result, parse_policy(p), None).outcome for p in limits] == ["failed", "passed"]
    assert by_default.outcome == "passed"
    assert [row.rule for row in by_default.rows] == [
        "supervised.omega",
        "unsupervised.omega",
        "output.msssim_recon",
        "stealth.undetected_omega",
        "conceal.detected",
        "clean.msssim",
        "clean.rmse",
        "supervised.mean_shift",
        "unsupervised.mean_shift",
    ]


def test_a_result_of_0_2_0_is_reported_and_gated():
    result = load_result(OF_0_2_0)

    verdict = judge(result, None, result)

    assert all("Defence (noise" in text for text in both_reports(result))
    assert verdict.outcome == "passed"
    assert "breaking.distance.median" in [row.rule for row in verdict.rows]


def test_settings_open_whatever_has_become_of_them(tmp_path):
    old = shutil.copytree(OF_0_1_1, tmp_path / "old")
    edit(old, lambda fields: fields["settings"].pop("refine"))
    edit(old, lambda fields: fields["settings"].update(retired=3, starts=999, attack=["gone"]))

    settings = load_result(load_result(old).save(tmp_path / "again")).record.settings

    assert (settings.retired, settings.starts, settings.attack) == (3, 999, ("gone",))
    assert settings.refine is True


def test_stored_settings_equal_the_live_ones(tmp_path):
    given = {"radius": "1,2", "bounds": "age=0:120,weight=0:", "frozen": "age"}

    stored = load_result(make_result(**given).save(tmp_path)).record.settings

    live = Settings(**given)
    assert all(getattr(stored, name) == getattr(live, name) for name in given)
    assert Settings(**stored.model_dump()).bounds == live.bounds
