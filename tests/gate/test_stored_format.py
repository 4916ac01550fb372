"""Teams keep old results as baselines, so result_v1 must stay as format version 1 wrote it."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from tests.gate.made import failed_check, make_result
from vaeaudit import InputError, load_result

STORED = Path(__file__).with_name("result_v1")


def test_a_version_1_result_opens_whole():
    stored = json.loads((STORED / "report.json").read_text(encoding="utf-8"))

    result = load_result(STORED)

    rows, tensors = result.samples, result.tensors()
    change = tensors["adversarial"] - tensors["clean"][rows["reference"]]
    assert stored["format_version"] == 1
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
