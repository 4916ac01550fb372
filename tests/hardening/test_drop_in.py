"""The written model has the original's form, and loads in the user's own code."""

import argparse
import zipfile
from fractions import Fraction
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

import vaeaudit
from tests.hardening import fragile
from tests.hardening.fragile import QUICK, rows
from vaeaudit.adapters.checkpoint.rewriting import Rewritable
from vaeaudit.adapters.writing import copy_of
from vaeaudit.catalog.settings import Settings
from vaeaudit.data.inputs import Inputs
from vaeaudit.hardening.delivery import Delivery
from vaeaudit.model.setup import set_up

NVAE = Path(__file__).parents[1] / "nvae" / "reference"


def tried_out(adapter, folder):
    """Write the model with all of its encoder's weights changed, which also proves the files."""
    copy, settings = copy_of(adapter, adapter), Settings()
    trainable = copy.trainable(adapter)
    x = torch.rand(2, *adapter.input_shape, generator=torch.Generator().manual_seed(0))
    with set_up(trainable, settings, "cpu") as pipeline:
        Delivery.of(copy, trainable, pipeline, settings, Inputs.of(x)).try_out(folder)


def changed(old, new):
    assert {n: (t.shape, t.dtype) for n, t in old.items()} == {
        n: (t.shape, t.dtype) for n, t in new.items()
    }
    return {name for name in old if not torch.equal(old[name], new[name])}


@pytest.mark.parametrize("zipped", [True, False])
@pytest.mark.parametrize("protocol", [2, 4])
def test_a_rewritten_checkpoint_keeps_all_else(tmp_path, zipped, protocol):
    base = torch.arange(6.0)
    tensors = {f"t{n}": torch.zeros(n % 3) for n in range(14)} | {"a": base[:2], "b": base[2:]}
    content = {"args": argparse.Namespace(rate=Fraction(1, 3)), "state": tensors}
    form = {"_use_new_zipfile_serialization": zipped, "pickle_protocol": protocol}
    torch.save(content, tmp_path / "old", **form)
    stored = (tmp_path / "old").read_bytes()

    file = Rewritable(tmp_path / "old")
    file.content["state"]["t11"] += 7
    file.content["state"]["a"] += 1
    file.write(tmp_path / "new")

    new = torch.load(tmp_path / "new", weights_only=False, mmap=zipped)
    assert new["args"].rate == Fraction(1, 3)
    assert changed(tensors, new["state"]) == {"t11", "a"}
    assert new["state"]["t11"].tolist() == [7, 7]
    assert (tmp_path / "old").read_bytes() == stored
    if zipped:
        assert zipfile.ZipFile(tmp_path / "new").testzip() is None
        assert new["state"]["t11"].data_ptr() % 64 == 0


def test_a_wrapped_half_precision_checkpoint_comes_back_as_one(cli, tmp_path):
    state = {f"module.vae.{n}": t.half() for n, t in fragile.Gaussian().state_dict().items()}
    torch.save({"state_dict": state, "epoch": 3}, tmp_path / "old.ckpt")
    spec, out = f"{fragile.__name__}:Gaussian", tmp_path / "out"

    vaeaudit.harden(vaeaudit.load_adapter(tmp_path / "old.ckpt", spec), rows(), out=out, **QUICK)

    whole, bare = torch.load(out / "model.ckpt"), load_file(out / "model.safetensors")
    assert whole["epoch"] == 3 and not changed(whole["state_dict"], bare)
    assert "module.vae.encoder.weight" in changed(state, bare)
    assert not any("decoder" in name for name in changed(state, bare))
    (tmp_path / "policy.yaml").write_text("require:\n  output.rmse_recon: {max: 0.5}\n")
    gate = ("--policy", tmp_path / "policy.yaml")
    assert cli("gate", out / "before", *gate).exit_code == 1
    assert cli("gate", out / "after", *gate, "--model", out / "model.safetensors").exit_code == 0


def test_only_the_chosen_copy_of_the_weights_changes(tmp_path):
    raw, ema = (fragile.Gaussian(steepness).state_dict() for steepness in (3.0, 4.0))
    torch.save({"model": raw, "ema": ema}, tmp_path / "old.pt")
    spec = f"{fragile.__name__}:Fragile"

    tried_out(vaeaudit.load_adapter(tmp_path / "old.pt", spec, weights="ema"), tmp_path)

    new = torch.load(tmp_path / "model.pt")
    assert not changed(raw, new["model"])
    assert changed(ema, new["ema"]) == {"encoder.weight", "log_std"}
    assert not changed(new["ema"], load_file(tmp_path / "model.safetensors"))


@pytest.mark.parametrize("name", ["d_cifar_normal", "h_grouped"])
def test_of_an_nvae_only_the_bottom_up_side_changes(tmp_path, name):
    tried_out(vaeaudit.load_adapter(NVAE / f"{name}.pt"), tmp_path)

    old, new = (vaeaudit.read_weights(p) for p in (NVAE / f"{name}.pt", tmp_path / "model.pt"))
    parts = {key.split(".")[0] for key in changed(old, new)}
    assert parts == {"stem", "pre_process", "enc_tower", "enc0", "enc_sampler"}
    assert not any("running_" in key for key in changed(old, new))


def test_a_diffusers_model_comes_back_as_a_folder(tmp_path):
    pytest.importorskip("vaeaudit_diffusers")
    kind = pytest.importorskip("diffusers").AutoencoderKL
    torch.manual_seed(0)
    old = kind(block_out_channels=(4,), norm_num_groups=2)
    old.save_pretrained(tmp_path / "pipeline" / "vae", max_shard_size="8KB")

    tried_out(vaeaudit.load_adapter(tmp_path / "pipeline", size=8, subfolder="vae"), tmp_path)

    new = kind.from_pretrained(tmp_path / "model")
    parts = {key.split(".")[0] for key in changed(old.state_dict(), new.state_dict())}
    assert parts == {"encoder", "quant_conv"}
