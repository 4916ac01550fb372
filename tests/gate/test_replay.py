"""A replay scores stored inputs, and is never taken for an audit."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import vaeaudit
from tests.models import LinearVAE, TwoGroupVAE
from tests.report.reading import both_reports
from vaeaudit.auditing.replay import replay
from vaeaudit.cli.demo import IMAGES, MODEL

ROWS = LinearVAE().data(100)
SMALL = {"references": 6, "targets": 2, "starts": 2, "anomaly_samples": 4, "calibration": 20}
LINEAR = ("--model", "m", "--adapter", "tests.models:LinearVAE")


@pytest.fixture(scope="module")
def audited(tmp_path_factory):
    out = tmp_path_factory.mktemp("replay") / "audit"
    options = {"attack": "supervised,unsupervised,output,stealth,conceal", "radius": "0.1,1"}
    vaeaudit.audit(LinearVAE(), ROWS, anomalies=ROWS[:9] + 2, out=out, **options, **SMALL)
    return vaeaudit.load_result(out)


def test_the_same_model_gets_the_audits_figures(audited):
    replayed = replay(audited, LinearVAE())

    assert np.array_equal(replayed.tensors()["adversarial"], audited.tensors()["adversarial"])
    pd.testing.assert_frame_equal(replayed.summary, audited.summary, rtol=1e-4, atol=1e-5)
    assert not replayed.samples["steps"].any()


def test_another_linear_model_gets_the_closed_form(audited):
    other, tensors = LinearVAE(seed=5), audited.tensors()
    delta = torch.tensor(tensors["adversarial"] - tensors["clean"][audited.samples["reference"]])
    # Between Gaussians of one variance, each KL is half the squared shift in deviations.
    omega = ((delta @ other.jacobian.T).square() / other.variance).sum(dim=1) / 2

    replayed = replay(audited, other)

    assert replayed.samples["omega"].tolist() == pytest.approx(omega.tolist(), rel=1e-3, abs=1e-6)
    assert replayed.samples["omega"].sum() < 0.9 * audited.samples["omega"].sum()


def test_the_number_of_groups_may_differ(audited):
    deep = vaeaudit.audit(TwoGroupVAE(), ROWS, k_a="1,2", **SMALL)
    columns = ["attack", "radius", "omega"]

    on_flat, on_deep = replay(deep, LinearVAE()), replay(audited, TwoGroupVAE())

    # The two are one model, so over all groups they agree.
    whole = deep.summary.query("k_a == 2")[columns].reset_index(drop=True)
    pd.testing.assert_frame_equal(on_flat.summary[columns], whole, rtol=1e-4)
    ours, theirs = (r.summary.query("attack == 'output'")["omega"] for r in (on_deep, audited))
    assert ours.tolist() == pytest.approx(theirs.tolist(), rel=1e-4)
    assert all(on_deep.control(case) for case in on_deep.record.summaries)


def test_images_are_replayed_in_the_models_own_range():
    class Centred(vaeaudit.Adapter):
        input_shape, bounds = (1, 28, 28), (-1, 1)

        def __init__(self):
            super().__init__()
            self.inner = vaeaudit.load_adapter(str(MODEL))

        def encode(self, x):
            return self.inner.encode((x + 1) / 2)

        def decode(self, z):
            return torch.distributions.Normal(2 * self.inner.decode(z).mean - 1, 1.0)

    options = {"references": 3, "targets": 1, "attack": "supervised", "anomaly": False}
    source = vaeaudit.audit(Centred().inner, IMAGES, steps=5, **options)

    replayed = replay(source, Centred())

    for name in ("omega", "msssim_recon", "distance"):
        assert replayed.samples[name].tolist() == pytest.approx(source.samples[name], rel=1e-3)


def test_a_replay_is_never_taken_for_an_audit(cli, audited, tmp_path):
    out, policy = tmp_path / "replay", tmp_path / "gate.yaml"
    policy.write_text("require: {supervised.omega: {max: 1e9}}")

    done = cli("replay", audited.folder, *LINEAR, "--out", out)

    assert done.exit_code == 0, done.stderr
    assert vaeaudit.load_result(out).record.command.startswith("vaeaudit replay ")
    for arguments in (
        ("gate", out, "--policy", policy),
        ("gate", out, "--baseline", audited.folder),
        ("gate", audited.folder, "--baseline", out),
        ("run", *LINEAR, "--baseline", out, "--out", tmp_path / "run"),
        ("replay", out, *LINEAR, "--out", tmp_path / "again"),
        ("policy", out),
    ):
        refused = cli(*arguments)
        assert (refused.exit_code, "is a replay" in refused.stderr) == (2, True), arguments


def test_a_replay_that_breaks_nothing_does_not_say_so_as_an_audit_would():
    source = vaeaudit.audit(LinearVAE(), ROWS, attack="output", radius=0.01, **SMALL)

    for audit, text in zip(*map(both_reports, (source, replay(source, LinearVAE()))), strict=True):
        assert "No reference was broken" in audit
        assert "No reference was broken" not in text
        assert text.lower().index("replay") < text.index("RMSE")


def test_an_audits_folder_is_not_taken_up_as_the_replay(audited):
    with pytest.raises(vaeaudit.InputError):
        replay(audited, LinearVAE(), out=audited.folder)


def test_no_setting_of_the_search_is_taken(audited):
    with pytest.raises(vaeaudit.InputError, match="takes no --steps"):
        replay(audited, LinearVAE(), steps=10_000)


def test_a_result_of_format_1_is_replayed():
    old = vaeaudit.load_result(Path(__file__).with_name("result_v011"))

    replayed = replay(old, vaeaudit.load_adapter(str(MODEL)))

    assert np.allclose(replayed.tensors()["adversarial"], old.tensors()["adversarial"], atol=1e-6)


@pytest.mark.parametrize("norm", ["l2", "linf"])
def test_smallest_changes_are_replayed_whole_and_those_that_fail_count_at_the_cap(norm):
    settings = {"attack": "breaking", "norm": norm, "references": 6, "anomaly": False, "cap": 9}
    found = vaeaudit.audit(LinearVAE(), ROWS, **settings)

    same, blunt = (replay(found, LinearVAE(sigma=sigma)).samples for sigma in (0.5, 3))

    assert same["broken"].all()
    assert same["distance"].tolist() == pytest.approx(found.samples["distance"].tolist())
    assert not blunt["broken"].any() and (blunt["distance"] == 9).all()
