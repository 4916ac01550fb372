"""Which files load, and how the others are refused."""

import gzip
import json
import shutil
from pathlib import Path

import pytest
import torch

from benchmarks.nvae_baseline import unfolded
from benchmarks.nvae_random import CELEBA_64, unloaded_network, write_checkpoint
from tests.nvae.pairs import FASHION, REFERENCE, assert_matches, contents
from vaeaudit.adapters.nvae import NVAE
from vaeaudit.adapters.nvae.config import ARCHITECTURES, config_in
from vaeaudit.adapters.nvae.folding import load_folded
from vaeaudit.adapters.nvae.layers import stored_shapes
from vaeaudit.adapters.nvae.network import Network
from vaeaudit.adapters.registry import load_adapter
from vaeaudit.errors import InputError
from vaeaudit.model.passes import infer

ORIGINAL = REFERENCE / "d_cifar_normal.pt"
TINY = CELEBA_64 | {
    "dataset": "cifar10",
    "num_channels_enc": 8,
    "num_channels_dec": 8,
    "num_latent_scales": 2,
    "num_groups_per_scale": 2,
    "num_latent_per_group": 2,
    "num_cell_per_cond_enc": 1,
    "num_cell_per_cond_dec": 1,
    "num_mixture_dec": 2,
}


@pytest.fixture
def edited(tmp_path):
    def save(edit, **options):
        checkpoint = contents(ORIGINAL)
        edit(checkpoint)
        torch.save(checkpoint, tmp_path / "nvae.ckpt", **options)
        return str(tmp_path / "nvae.ckpt")

    return save


def with_args(**values):
    return lambda checkpoint: vars(checkpoint["args"]).update(values)


def with_weight(name, value):
    return lambda checkpoint: checkpoint["state_dict"].update({name: value})


def without_weight(name):
    return lambda checkpoint: checkpoint["state_dict"].pop(name)


def with_cell(role, operations):
    return lambda checkpoint: checkpoint["arch_instance"].update({role: operations})


def named_only(architecture):
    def edit(checkpoint):
        del checkpoint["arch_instance"]
        checkpoint["args"].arch_instance = architecture

    return edit


def assert_is_the_original(path):
    torch.testing.assert_close(
        NVAE(path).state_dict(), NVAE(str(ORIGINAL)).state_dict(), rtol=0, atol=0
    )


@pytest.mark.parametrize("name", ["nvae.ckpt", "checkpoint", "nvae.safetensors"])
def test_a_checkpoint_is_recognised_under_any_name(tmp_path, name):
    path = str(shutil.copy(ORIGINAL, tmp_path / name))
    assert NVAE.recognises(path)
    assert_is_the_original(path)


def test_another_models_checkpoint_is_not_recognised(tmp_path):
    torch.save({"args": {}, "state_dict": {"stem.weight": torch.ones(1)}}, tmp_path / "other.pt")
    assert not NVAE.recognises(str(tmp_path / "other.pt"))


def test_an_old_checkpoint_from_a_gpu_loads(edited, monkeypatch):
    def age(checkpoint):
        for field in ("ada_groups", "min_groups_per_scale"):
            delattr(checkpoint["args"], field)
        del checkpoint["arch_instance"]
        checkpoint["args"].a_later_option = None

    monkeypatch.setattr(torch.serialization, "location_tag", lambda storage: "cuda:0")
    path = edited(age, _use_new_zipfile_serialization=False)
    assert b"cuda:0" in Path(path).read_bytes()
    assert_is_the_original(path)


def test_the_model_does_not_depend_on_the_file_once_loaded(tmp_path):
    path = shutil.copy(ORIGINAL, tmp_path / "nvae.ckpt")
    adapter = NVAE(str(path))
    with path.open("r+b") as file:
        file.write(bytes(path.stat().st_size))
    torch.testing.assert_close(adapter.state_dict(), NVAE(str(ORIGINAL)).state_dict())


def test_the_state_dict_changes_with_any_stored_weight(edited):
    original = NVAE(str(ORIGINAL)).state_dict()
    weights = contents(ORIGINAL)["state_dict"]
    of_each_kind = {name.rpartition(".")[2]: name for name in weights}
    del of_each_kind["num_batches_tracked"]
    for name in of_each_kind.values():
        changed = NVAE(edited(with_weight(name, weights[name] + 0.1))).state_dict()
        assert any(not torch.equal(changed[key], original[key]) for key in original), name


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_folding_keeps_the_function_of_every_architecture(tmp_path, architecture):
    path = tmp_path / "nvae.ckpt"
    write_checkpoint(path, TINY | {"arch_instance": architecture})
    x = torch.rand(1, 3, 32, 32, generator=torch.Generator().manual_seed(0))
    folded, plain = infer(NVAE(str(path)), x), infer(unfolded(str(path)), x)
    assert_matches(folded.code().mean, plain.code().mean)
    assert_matches(folded.reconstruction(), plain.reconstruction())


def test_names_of_architectures_stand_for_the_cells_that_checkpoints_store(shared):
    for path in (shared / "nvae").glob("*.pt"):
        checkpoint = contents(path)
        derived = config_in({"args": checkpoint["args"]}, "").arch_instance
        assert derived | {"ar_nn": [""]} == checkpoint["arch_instance"]


@pytest.mark.parametrize(
    ("changes", "parameters"),
    [
        ({}, 153_281_364),
        (
            {
                "dataset": "ffhq",
                "num_channels_enc": 30,
                "num_channels_dec": 30,
                "num_latent_scales": 5,
                "num_groups_per_scale": 16,
                "min_groups_per_scale": 4,
                "num_nf": 2,
            },
            330_798_664,
        ),
    ],
)
def test_published_recipes_have_the_published_number_of_parameters(changes, parameters):
    shapes = stored_shapes(unloaded_network(CELEBA_64 | changes))
    learned = (".weight", ".bias", ".log_weight_norm", "prior_ftr0")
    sizes = [torch.Size(shape).numel() for name, shape in shapes.items() if name.endswith(learned)]
    assert sum(sizes) == parameters


def test_the_full_size_key_list_loads_strictly(shared):
    official = json.loads(gzip.decompress((shared / "nvae/celeba64_keys.json.gz").read_bytes()))
    shapes = {name: tuple(shape) for name, shape in official["state_dict"].items()}
    network = Network(config_in(official, "the key list"))
    assert stored_shapes(network) == shapes == stored_shapes(unloaded_network(CELEBA_64))
    load_folded(network, {name: torch.ones(()).expand(s) for name, s in shapes.items()}, "ones")
    assert network.start(1).shape == (1, 512, 8, 8)


VARIANCE = "pre_process.0._ops.0.bn.bn.running_var"
FAULTS = {
    "lacks the weight prior_ftr0": without_weight("prior_ftr0"),
    "lacks the weight enc_sampler.0.log": without_weight("enc_sampler.0.log_weight_norm"),
    r"stem.bias .* has shape \(99,\)": with_weight("stem.bias", torch.zeros(99)),
    "holds the weight extra.weight": with_weight("extra.weight", torch.zeros(1)),
    "stem.bias .* NaN": lambda checkpoint: checkpoint["state_dict"]["stem.bias"].fill_(torch.nan),
    "pre_process.0._ops.0.bn.bn .* negative variance": lambda c: c["state_dict"][VARIANCE].fill_(
        -1
    ),
    "up_dec uses the unknown operation 'mconv_e9k9g0'": with_cell("up_dec", ["mconv_e9k9g0"]),
    "normal_enc has 0 operations": with_cell("normal_enc", []),
    "architecture 'res_mbconv9' is unknown": named_only("res_mbconv9"),
    "dataset 'stacked_mnist' is unknown": with_args(dataset="stacked_mnist"),
    "lacks args,": lambda checkpoint: checkpoint.pop("args"),
    "lacks args.res_dist": lambda checkpoint: delattr(checkpoint["args"], "res_dist"),
    "1000000000 as num_channels_enc": with_args(num_channels_enc=10**9),
    "1000000000 as num_latent_scales": with_args(num_latent_scales=10**9),
    "'many' as num_nf": with_args(num_nf="many"),
    "0 as num_x_bits": with_args(num_x_bits=0),
    "over the limits": with_args(num_groups_per_scale=200, num_cell_per_cond_enc=4000),
    "under one pixel": with_args(num_latent_scales=8),
    "num_postprocess_blocks differs": with_args(num_postprocess_blocks=3),
    r"enc_tower.* not \(16384,\)": with_args(num_channels_enc=4096),
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_faulty_checkpoint_is_refused_by_name(edited, message):
    with pytest.raises(InputError, match=message):
        load_adapter(edited(FAULTS[message]), None)


def test_the_example_is_found_without_naming_the_adapter():
    adapter = load_adapter(str(FASHION), None)
    assert (type(adapter), adapter.input_shape, adapter.groups) == (NVAE, (1, 28, 28), 9)


@pytest.mark.parametrize(
    ("edit", "name"),
    [
        (without_weight("stem.bias"), "stem.bias"),
        (with_weight("stem.bias", torch.zeros(99)), "stem.bias"),
        (with_cell("up_dec", ["mconv_e9k9g0"]), "mconv_e9k9g0"),
        (with_args(dataset="svhn"), "svhn"),
    ],
)
def test_a_refusal_exits_2_with_the_name(cli, edited, edit, name):
    result = cli("adapter", "check", "--model", edited(edit))
    assert result.exit_code == 2 and name in result.stderr
