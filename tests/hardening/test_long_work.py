"""Stopping, going on, and sharing the work."""

import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import vaeaudit
from tests.hardening import fragile
from tests.hardening.fragile import QUICK, Fragile, rows
from vaeaudit.catalog.command import command_line
from vaeaudit.hardening import run
from vaeaudit.hardening.training import Trainer


@pytest.fixture(scope="module")
def straight(tmp_path_factory):
    """The weights of a run that nothing stopped."""
    out = tmp_path_factory.mktemp("straight")
    vaeaudit.harden(Fragile(), rows(), out=out, **QUICK)
    return out / "model.safetensors"


class Killed(BaseException):
    pass


def test_a_killed_run_goes_on_to_the_same_weights(straight, tmp_path, monkeypatch):
    update, made = Trainer.update, []

    def dying(trainer):
        update(trainer)
        made.append(trainer.steering.updates)
        # Until the first kill every update is saved, and then none, so that some are lost.
        monkeypatch.setattr(run, "_SAVE_EVERY", -1 if len(made) < 50 else 1e9)
        if len(made) in (50, 70):
            raise Killed

    monkeypatch.setattr(Trainer, "update", dying)
    for _ in range(2):
        with pytest.raises(Killed):
            vaeaudit.harden(Fragile(), rows(), out=tmp_path, **QUICK)
    vaeaudit.harden(Fragile(), rows(), out=tmp_path, **QUICK)

    assert made[50] == made[70] == 50
    assert (tmp_path / "model.safetensors").read_bytes() == straight.read_bytes()


def test_the_time_limit_stops_a_run_that_only_the_same_settings_go_on_with(straight, tmp_path):
    with pytest.raises(vaeaudit.Unfinished, match="after 1 of 120 updates"):
        vaeaudit.harden(Fragile(), rows(), out=tmp_path, time_limit=1e-3, **QUICK)
    with pytest.raises(vaeaudit.InputError, match="differs in: max_loss"):
        vaeaudit.harden(Fragile(), rows(), out=tmp_path, max_loss=0.02, **QUICK)

    def stop_in_the_audits(progress):
        if progress.label == "after: audit":
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        vaeaudit.harden(Fragile(), rows(), out=tmp_path, progress=stop_in_the_audits, **QUICK)
    heard = []
    vaeaudit.harden(Fragile(), rows(), out=tmp_path, progress=heard.append, **QUICK)

    assert heard[-1].share == pytest.approx(1)
    assert (tmp_path / "model.safetensors").read_bytes() == straight.read_bytes()


def test_two_processes_give_the_weights_of_one(tmp_path):
    # Over many updates, rounding alone would part the two.
    short = QUICK | {"updates": 20, "steps": 30}
    alone = vaeaudit.harden(Fragile(), rows(), **short).model.state_dict()
    torch.save(fragile.Gaussian().state_dict(), tmp_path / "old.pt")
    np.save(tmp_path / "rows.npy", rows())
    places = {"model": tmp_path / "old.pt", "data": tmp_path / "rows.npy", "out": tmp_path / "out"}
    options = places | short | {"adapter": f"{fragile.__name__}:Fragile"}
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]

    subprocess.run(
        [*torchrun, "-m", "vaeaudit", "harden", *shlex.split(command_line(options))[2:]],
        cwd=Path(__file__).parents[2],
        check=True,
        timeout=120,
    )

    assert (alone["net.encoder.weight"] - fragile.Gaussian().encoder.weight).abs().max() > 0.1
    for name, weight in load_file(tmp_path / "out" / "model.safetensors").items():
        torch.testing.assert_close(weight, alone[f"net.{name}"], atol=0.01, rtol=0)
