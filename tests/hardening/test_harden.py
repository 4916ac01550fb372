"""What hardening gains, what it leaves alone, and what it refuses."""

import numpy as np
import pandas as pd
import pytest
import torch

import vaeaudit
from tests.hardening import fragile
from tests.hardening.fragile import FEATURES, QUICK, Fragile, rows
from vaeaudit.hardening.inputs import Lessons


def damage(result):
    return result.summary.query("attack == 'output'")["rmse_recon"].item()


def test_the_slope_across_the_data_goes_and_the_rest_stays(tmp_path):
    model, data = Fragile(), rows()
    before = {name: t.clone() for name, t in model.state_dict().items()}
    settings = QUICK | {"attack": "output,breaking", "steps": 30, "updates": 300}

    hardened = vaeaudit.harden(model, data, out=tmp_path, **settings)

    # An RMSE of 0.5 takes a change of this length, over the encoder's steepest slope.
    longest = 0.5 * FEATURES**0.5
    old, new = (r.summary.query("attack == 'breaking'") for r in hardened.audits[0])
    assert old["distance_median"].item() == pytest.approx(longest / 17**0.5, rel=0.03)
    assert new["distance_median"].item() == pytest.approx(longest, rel=0.1)
    assert hardened.gained
    after = hardened.model.state_dict()
    for name, original in before.items():
        assert torch.equal(model.state_dict()[name], original)
        assert "decoder" not in name or torch.equal(after[name], original)
    codes = [each.encode(data).mean for each in (model, hardened.model)]
    assert (codes[1] - codes[0]).norm() < 0.05 * codes[0].norm()
    assert {path.name for path in tmp_path.iterdir()} == {
        *("before", "after", "before-linf", "after-linf", "model.safetensors", "report.html")
    }
    assert "which was not trained on" in (tmp_path / "report.html").read_text(encoding="utf-8")


def labelled():
    labels = torch.arange(400) % 2
    return rows() + labels[:, None], labels


@pytest.mark.parametrize(
    ("kind", "data"),
    [
        (fragile.Point, rows),
        (fragile.Gaussian, rows),
        (fragile.Quantised, rows),
        (fragile.Conditional, labelled),
        (fragile.Series, lambda: pd.DataFrame(rows(900).numpy()).add_prefix("sensor")),
    ],
)
def test_every_kind_of_model_comes_back_stronger_as_the_same_kind(kind, data):
    hardened = vaeaudit.harden(kind(), data(), **QUICK)

    assert type(hardened.model) is kind
    assert damage(hardened.audits[0].after) < 0.7 * damage(hardened.audits[0].before)


def test_training_sees_no_audited_input_even_if_the_data_repeats_it(monkeypatch):
    seen, batch = [], Lessons.batch
    monkeypatch.setattr(Lessons, "batch", lambda *a: seen.append(batch(*a)) or seen[-1])

    hardened = vaeaudit.harden(Fragile(), rows(150).repeat(3, 1), **QUICK | {"updates": 40})

    trained = torch.cat([inputs.values for inputs in seen])
    for pair in hardened.audits:
        audited = torch.tensor(pair.after.tensors()["clean"])
        assert not (trained[:, None] == audited).all(dim=2).any()


def test_training_shares_no_row_with_an_audited_window(monkeypatch):
    seen, batch = [], Lessons.batch
    monkeypatch.setattr(Lessons, "batch", lambda *a: seen.append(batch(*a)) or seen[-1])
    table = pd.DataFrame(rows(400).numpy()).add_prefix("sensor")

    hardened = vaeaudit.harden(fragile.Series(), table, stride=1, **QUICK | {"updates": 40})

    trained = torch.cat([inputs.values[:, 0].flatten() for inputs in seen])
    assert not np.isin(hardened.audits[0].after.tensors()["clean"][:, 0], trained).any()


def test_a_detector_gets_its_auroc_and_concealment():
    anomalies = rows(6, seed=1) + 3 * fragile.ACROSS[:, 0]
    settings = QUICK | {"anomaly": True, "anomaly_samples": 2, "calibration": 20}

    hardened = vaeaudit.harden(Fragile(), rows(), anomalies=anomalies, **settings)

    page = hardened._page()
    assert "AUROC of real anomalies" in page and "conceal, L2" in page


def test_a_model_that_cannot_be_bettered_gives_exit_code_1(cli, tmp_path):
    torch.save(fragile.Gaussian(steepness=0).state_dict(), tmp_path / "best.pt")
    np.save(tmp_path / "rows.npy", rows())
    flags = "--references 6 --attack output --steps 8 --no-anomaly --updates 40 --max-loss 1e-6"

    done = cli(
        *("harden", "--model", tmp_path / "best.pt", "--adapter", f"{fragile.__name__}:Fragile"),
        *("--data", tmp_path / "rows.npy", "--out", tmp_path / "out", *flags.split()),
    )

    assert done.exit_code == 1, done.output
    assert "Nothing was gained" in done.output
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["report.html"]


@pytest.mark.parametrize(
    ("kind", "count", "cause"),
    [
        (fragile.Tied, 400, "nothing to train"),
        (fragile.SecretlyTied, 400, "stored codes would lose their meaning"),
        (Fragile, 20, "too few to train on"),
    ],
)
def test_what_cannot_be_hardened_is_refused(kind, count, cause):
    with pytest.raises(vaeaudit.InputError, match=cause):
        vaeaudit.harden(kind(), rows(count), **QUICK)


def test_a_file_in_the_way_is_never_overwritten(tmp_path):
    (tmp_path / "model.safetensors").write_text("mine")

    with pytest.raises(vaeaudit.InputError, match="never overwritten"):
        vaeaudit.harden(Fragile(), rows(), out=tmp_path, **QUICK)

    assert (tmp_path / "model.safetensors").read_text() == "mine"


def test_a_model_that_lost_under_one_attack_has_not_gained():
    quick = fragile.QUICK | {"attack": "supervised,output", "targets": 2}
    hardened = vaeaudit.harden(fragile.Fragile(), fragile.rows(), **quick)
    assert hardened.gained

    samples = hardened.audits[0].after.samples
    samples.loc[samples["attack"] == "supervised", "rmse_recon"] += 5

    assert not hardened.gained and "weaker against supervised" in hardened._page()


def test_a_radius_to_train_at_does_not_cap_the_smallest_change():
    hardened = vaeaudit.harden(Fragile(), rows(), **QUICK | {"attack": "breaking", "radius": 0.3})

    before, after = (r.summary.set_index("attack").loc["breaking"] for r in hardened.audits[0])
    assert after["distance_median"] > before["distance_median"] > 0.3
