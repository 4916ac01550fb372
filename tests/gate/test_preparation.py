"""A baseline's inputs must be what the candidate would make of the same data."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.distributions import Normal
from torch.nn.functional import interpolate

import vaeaudit
from tests.models import LinearVAE
from vaeaudit.auditing import originals
from vaeaudit.gate.judge import judge

FEW = {"references": 4, "targets": 1, "attack": "supervised", "anomaly": False, "radius": 0.1}
STORED = Path(__file__).with_name("result_v1")
DEMO = Path(vaeaudit.__file__).with_name("demo")


CONTRAST = 5


class Pictures(LinearVAE):
    def __init__(self):
        super().__init__(features=64)
        self.input_shape, self.scale = (1, 8, 8), None

    def encode(self, x):
        return super().encode(CONTRAST * (x.flatten(1) - 0.5))

    def decode(self, z):
        return Normal(super().decode(z).mean.view(-1, 1, 8, 8) / CONTRAST + 0.5, 0.1)


class Signed(Pictures):
    bounds = (-1.0, 1.0)

    def encode(self, x):
        return super().encode((x + 1) / 2)

    def decode(self, z):
        return Normal(2 * super().decode(z).mean - 1, 0.2)


def preparing(step, kind=Pictures):
    return type("Release", (kind,), {"prepare": lambda self, x: step(x)})()


def pixels(side):
    images = LinearVAE(features=64, sigma=0.05).data(12).view(-1, 1, 8, 8) / CONTRAST + 0.5
    return (255 * interpolate(images, side).clamp(0, 1)).to(torch.uint8).numpy()


def as_format_1(result, **data):
    inputs = [info.model_copy(update={"original": None}) for info in result.record.inputs]
    update = {"format_version": 1, "search_version": 2, "inputs": inputs}
    update["data"] = result.record.data.model_copy(update=data)
    return replace(result, record=result.record.model_copy(update=update))


@pytest.fixture(scope="module", params=[8, 20], ids=["as stored", "resized"])
def released(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    vaeaudit.audit(Pictures(), pixels(request.param), out=folder, **FEW)
    return vaeaudit.load_result(folder)


@pytest.mark.parametrize(
    "step", [lambda x: 1 - x, lambda x: x / 2, lambda x: 2 * x - 1, lambda x: x.flip(-1)]
)
def test_a_release_that_breaks_its_preprocessing_is_refused(released, step):
    with pytest.raises(vaeaudit.InputError, match=r"prepare\(\)"):
        vaeaudit.audit(preparing(step), baseline=released)


def test_a_darkening_prepare_is_no_other_range_to_the_gate():
    released, dark = (
        vaeaudit.audit(model, pixels(8), **FEW)
        for model in (Pictures(), preparing(lambda x: x / 2))
    )

    with pytest.raises(vaeaudit.InputError, match="differ in inputs"):
        judge(dark, None, released)


def test_an_equivalent_adapter_passes_and_hands_the_originals_on(released):
    signed = vaeaudit.audit(Signed(), baseline=released)

    assert judge(signed, None, released).outcome == "passed"
    assert signed.summary["omega"][0] == pytest.approx(released.summary["omega"][0], rel=0.01)
    assert judge(vaeaudit.audit(Pictures(), baseline=signed), None, signed).outcome == "passed"
    with pytest.raises(vaeaudit.InputError, match="prepares"):
        vaeaudit.audit(preparing(lambda x: x.flip(-1)), baseline=signed)


def test_originals_are_kept_as_bytes_up_to_the_cap(monkeypatch):
    monkeypatch.setattr(originals, "MAX_BYTES", 1)
    data = pixels(20)

    tensors = vaeaudit.audit(Pictures(), data, **FEW).tensors()

    (kept,) = (values for name, values in tensors.items() if name.startswith("original"))
    assert kept.dtype == np.uint8 and any(np.array_equal(kept, image) for image in data)


def test_a_table_models_new_scaler_is_seen():
    rows = LinearVAE().data(20)
    released = vaeaudit.audit(preparing(lambda x: x - 1, LinearVAE), rows, **FEW)

    again = vaeaudit.audit(preparing(lambda x: x - 1, LinearVAE), baseline=released)

    assert again.record.data.sha256 == released.record.data.sha256
    with pytest.raises(vaeaudit.InputError, match="prepares"):
        vaeaudit.audit(LinearVAE(), baseline=released)


def test_data_and_anomalies_beside_a_baseline_must_be_its_own():
    rows = LinearVAE().data(60)
    options = {"attack": "conceal", "references": 3, "calibration": 20, "anomaly_samples": 2}
    released = vaeaudit.audit(LinearVAE(), rows, anomalies=rows[:5] + 3, **options)

    same = vaeaudit.audit(LinearVAE(), rows, anomalies=rows[:5] + 3, baseline=released)

    assert same.record.data.sha256 == released.record.data.sha256
    for data, anomalies, flag in (
        (rows + 1, None, "from --data"),
        (rows, rows[:5] + 4, "from --anomalies"),
        (None, rows[:5] + 4, "with --data"),
    ):
        with pytest.raises(vaeaudit.InputError, match=flag):
            vaeaudit.audit(LinearVAE(), data, anomalies=anomalies, baseline=released)


def test_format_1_needs_its_data_only_if_that_was_converted(tmp_path):
    np.save(tmp_path / "data.npy", pixels(20))
    plain, resized = (vaeaudit.audit(Pictures(), pixels(side), **FEW) for side in (8, 20))
    at_hand = as_format_1(resized, name=str(tmp_path / "data.npy"))

    for baseline in (as_format_1(plain), at_hand):
        again = vaeaudit.audit(Pictures(), baseline=baseline)
        assert torch.tensor(again.tensors()["clean"] == baseline.tensors()["clean"]).all()
        with pytest.raises(vaeaudit.InputError):
            vaeaudit.audit(preparing(lambda x: x.flip(-1)), baseline=baseline)
    with pytest.raises(vaeaudit.InputError, match="with --data"):
        vaeaudit.audit(Pictures(), baseline=as_format_1(resized, name=str(tmp_path / "gone")))


def test_only_its_own_model_is_audited_for_a_baseline_of_an_older_search(cli, tmp_path):
    other = shutil.copytree(STORED, tmp_path / "other")
    fields = json.loads((other / "report.json").read_bytes())
    fields["model"] |= {"file_sha256": "0", "weights_sha256": "0"}
    (other / "report.json").write_text(json.dumps(fields))
    command = ["run", "--model", DEMO / "model.safetensors", "--out", tmp_path / "new"]

    refused = cli(*command, "--baseline", other)
    assert (refused.exit_code, (tmp_path / "new").exists()) == (2, False)
    assert "Audit the baseline's model again" in refused.stderr

    renewed = cli(*command, "--baseline", STORED)
    assert (renewed.exit_code, "keep the newer result" in renewed.stderr) == (2, True)
    assert cli("gate", tmp_path / "new", "--baseline", tmp_path / "new").exit_code == 0
