"""Teams keep old results as baselines, so result_v1 must stay as format version 1 wrote it."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from vaeaudit import load_result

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
