import argparse
import collections
import os
import pickle
import pickletools
import random
import sys
import types
import zipfile

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

import vaeaudit
from vaeaudit import InputError, load_adapter, read_checkpoint, read_weights
from vaeaudit.adapters.config import read_config

FORMATS = pytest.mark.parametrize("zipped", [True, False], ids=["zip", "legacy"])


def save(content, path, zipped=True):
    torch.save(content, path, _use_new_zipfile_serialization=zipped)
    return path


def assert_loads(path, weights):
    expected = {name: weight.float() for name, weight in weights.items()}
    torch.testing.assert_close(dict(load_adapter(path).net.state_dict()), expected, rtol=0, atol=0)


def test_the_beta_vae_matches_the_reference_outputs(shared):
    expected = load_file(shared / "beta_vae" / "beta10.expected.safetensors")
    adapter = load_adapter(shared / "beta_vae" / "beta10.ckpt")

    posterior = adapter.encode(expected["x"])
    decoded = adapter.decode(posterior.loc)

    found = {
        "mean": posterior.loc,
        "log_var": posterior.variance.log(),
        "reconstruction": decoded.mean,
        "log_px": decoded.log_prob(expected["x"]).sum((1, 2, 3)),
    }
    for name, values in found.items():
        torch.testing.assert_close(values, expected[name].view_as(values), rtol=0, atol=1e-4)


@FORMATS
@pytest.mark.parametrize("prefix", ["", "vae.", "module.vae.", "vae._orig_mod.module."])
@pytest.mark.parametrize("container", [None, "state_dict"])
def test_state_dicts_and_lightning_files_load_under_any_wrapper(
    weights, tmp_path, zipped, prefix, container
):
    content = {prefix + name: weight for name, weight in weights.items()}
    content = {container: content, "epoch": 3} if container else content

    assert_loads(save(content, tmp_path / "model.ckpt", zipped), weights)


@pytest.mark.parametrize("write", [save_file, torch.save])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64], ids=str)
def test_any_float_precision_loads_as_float32(weights, tmp_path, write, dtype):
    stored = {name: weight.to(dtype) for name, weight in weights.items()}
    write(stored, tmp_path / "model")

    assert_loads(tmp_path / "model", stored)


@pytest.mark.parametrize(("write", "name"), [(save_file, "a.pt"), (torch.save, "模型.safetensors")])
def test_the_format_is_told_from_the_content_and_not_the_name(weights, tmp_path, write, name):
    write(weights, tmp_path / name)

    assert_loads(tmp_path / name, weights)


def test_a_loaded_model_outlives_its_file(weights, tmp_path):
    adapter = load_adapter(save(weights, tmp_path / "model.pt"))
    with (tmp_path / "model.pt").open("r+b") as file:
        file.write(bytes((tmp_path / "model.pt").stat().st_size))

    torch.testing.assert_close(adapter.net.state_dict(), weights)


@FORMATS
def test_classes_of_packages_that_are_not_installed_do_not_stop_it(weights, tmp_path, zipped):
    module = sys.modules["absent_package"] = types.ModuleType("absent_package")
    source = """
import enum, typing
class Config: pass
class Mapping(dict): pass
class Items(list): pass
class Mode(enum.Enum): FAST = 1
class Pair(typing.NamedTuple): a: int
class Slotted: __slots__ = ("a",)
"""
    exec(source, vars(module))
    config, slotted = module.Config(), module.Slotted()
    config.beta, config.itself, slotted.a = 10, config, 1
    extras = {
        "config": config,
        "mapping": module.Mapping(a=1, b=2),
        "items": module.Items([1, 2]),
        "others": [module.Mode.FAST, module.Pair(1), slotted, tmp_path, {1, 2}, range(3)],
        "numbers": [np.float64(1), np.arange(3), np.dtype("f4"), 2**80, b"\xff", 1j],
        "containers": [collections.defaultdict(list, a=[1]), collections.deque([1, 2])],
        "args": argparse.Namespace(lr=0.1),
    }
    path = save({"state_dict": weights, **extras}, tmp_path / "model.ckpt", zipped)
    del sys.modules["absent_package"]

    content = read_checkpoint(path)

    assert (content["config"].beta, content["args"].lr) == (10, 0.1)
    assert (content["mapping"], content["items"]) == ({"a": 1, "b": 2}, [1, 2])
    assert_loads(path, weights)


@FORMATS
@pytest.mark.parametrize("call", ["mkdir", "exec", "method"])
def test_code_in_a_pickle_never_runs(weights, tmp_path, zipped, call):
    marker = tmp_path / "ran"

    class Payload:
        def __reduce__(self):
            return {
                "mkdir": (os.mkdir, (str(marker),)),
                "exec": (exec, (f"open({str(marker)!r}, 'w')",)),
                "method": (type(marker).touch, (marker,)),
            }[call]

    path = save({"state_dict": weights, "extra": Payload()}, tmp_path / "model.ckpt", zipped)

    try:
        assert_loads(path, weights)
    except InputError as error:
        assert "without running code" in str(error)
    assert not marker.exists()
    # The same file does run its code under torch's unrestricted loader.
    torch.load(path, weights_only=False)
    assert marker.exists()


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(InputError, match=r"no file or folder .*absent\.pt"):
        load_adapter(tmp_path / "absent.pt")
    with pytest.raises(InputError, match=r"Cannot open the checkpoint .*absent\.pt"):
        load_adapter(tmp_path / "absent.pt", "beta-vae")


@pytest.mark.parametrize("write", [save_file, save, lambda w, path: save(w, path, zipped=False)])
def test_a_file_cut_anywhere_is_called_truncated(weights, tmp_path, write):
    write(weights, tmp_path / "whole")
    content = (tmp_path / "whole").read_bytes()

    for length in [20, 300, len(content) - 1, *random.Random(0).sample(range(9, len(content)), 5)]:
        (tmp_path / "cut").write_bytes(content[:length])
        with pytest.raises(InputError, match="truncated"):
            load_adapter(tmp_path / "cut")


@pytest.mark.parametrize("content", [b"", b"version https://git-lfs.github.com/spec/v1\n"])
def test_a_file_that_is_no_checkpoint_is_named(tmp_path, content):
    (tmp_path / "model.pt").write_bytes(content)

    with pytest.raises(InputError, match="is not a checkpoint"):
        load_adapter(tmp_path / "model.pt")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ({"layer.weight": torch.ones(2)}, "No adapter recognises"),
        ({"epoch": 1}, "holds no weights"),
        (torch.nn.Linear(2, 2), r"pickled .*Linear.*state_dict\(\)"),
    ],
)
def test_an_unknown_checkpoint_gets_its_cause(tmp_path, content, cause):
    with pytest.raises(InputError, match=cause):
        load_adapter(save(content, tmp_path / "model.pt"))


BIAS = "decoder.p_x_layers.6.bias"


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({BIAS: None}, f"lacks the weight {BIAS}"),
        ({"encoder.extra": torch.ones(1)}, "encoder.extra, which this model has no place for"),
        ({BIAS: torch.ones(3)}, r"has shape \(3,\), not \(1,\)"),
        ({BIAS: torch.tensor([torch.nan])}, f"{BIAS} .* NaN"),
        ({BIAS: torch.tensor([1e300], dtype=torch.float64)}, "NaN or infinite"),
        ({f"module.{BIAS}": torch.ones(1)}, "twice"),
        ({BIAS: torch.ones(1).expand(10**13)}, "claims .* GiB"),
        ({"encoder.q_z_mean.0.weight": torch.ones(10**8, 0)}, "has shape"),
    ],
)
def test_loading_is_strict_about_weights(weights, tmp_path, changes, cause):
    with pytest.raises(InputError, match=cause):
        load_adapter(save({**weights, **changes}, tmp_path / "model.pt"))


def test_an_archive_that_unpacks_to_more_than_memory_is_refused(tmp_path, monkeypatch):
    stored = save({"weight": torch.zeros(10**6)}, tmp_path / "stored.pt")
    packed = tmp_path / "packed.pt"
    with zipfile.ZipFile(stored) as old, zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as new:
        for name in old.namelist():
            new.writestr(name, old.read(name))
    assert read_weights(packed)["weight"].shape == (10**6,)

    monkeypatch.setattr("psutil.virtual_memory", lambda: types.SimpleNamespace(total=10**6))
    with pytest.raises(InputError, match="claims"):
        read_weights(packed)


def test_a_network_with_its_own_module_attribute_loads(tmp_path):
    trained, fresh = (torch.nn.ModuleDict({"module": torch.nn.Linear(2, 2)}) for _ in range(2))
    path = save(trained.state_dict(), tmp_path / "model.pt")

    vaeaudit.load_weights(fresh, read_weights(path), str(path))

    torch.testing.assert_close(fresh.state_dict(), trained.state_dict())


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_config_is_read_as_any_editor_saves_it(tmp_path, encoding):
    (tmp_path / "config.json").write_text('{\r\n\t"β": [1e-05]}', encoding=encoding)

    assert read_config(tmp_path / "config.json") == {"β": [1e-05]}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"a":' * 21 + "1" + "}" * 21, "over the limit"),
        ("[" * 10**5, "over the limit"),
        (" " * 2**20 + "{}", "over the limit"),
        ("[1]", "no JSON object"),
        ("", "not valid JSON"),
    ],
    ids=["deep", "deeper", "large", "list", "empty"],
)
def test_a_bad_config_is_refused(tmp_path, text, cause):
    (tmp_path / "config.json").write_text(text)

    with pytest.raises(InputError, match=cause):
        read_config(tmp_path / "config.json")


@FORMATS
@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_every_pickle_protocol_loads_and_runs_no_code(weights, tmp_path, zipped, protocol):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    numbers = [np.float32(1), np.int64(2), np.bool_(True), np.str_("a"), np.ones((2, 2)), {3}]
    extras = {"best": numbers, "by": {np.int64(1): np.float64(2)}, "rng": np.random.get_state()}
    content = {"net": weights, "loss": torch.nn.Parameter(torch.ones(())), "code": Payload()}
    options = {"pickle_protocol": protocol, "_use_new_zipfile_serialization": zipped}
    if protocol == 2 and zipped:
        # torch's own reader refuses the whole file for this name.
        del content["code"]
    torch.save(content | extras, tmp_path / "model.pt", **options)

    assert_loads(tmp_path / "model.pt", weights)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "wrap",
    [
        lambda state: {"module": state, "losses": torch.ones(9)},
        lambda state: {"state_dict": {"vae": state}},
        lambda state: {"vae": state, "critic": {"weight": torch.ones(2)}},
        lambda state: {"model.vae." + k: t for k, t in state.items()} | {"loss.w": torch.ones(1)},
        lambda state: {part: {k[2:]: state[k] for k in state if k[0] == part} for part in "01"},
    ],
    ids=["key", "nested", "beside", "prefix", "parts"],
)
def test_weights_are_found_under_any_key_or_prefix(tmp_path, wrap):
    trained, fresh = (
        torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.Linear(2, 2)) for _ in range(2)
    )
    optimiser = torch.optim.Adam(trained.parameters())
    trained(torch.ones(2)).sum().backward()
    optimiser.step()
    path = save(wrap(trained.state_dict()) | {"opt": optimiser.state_dict()}, tmp_path / "m.pt")

    vaeaudit.load_weights(fresh, read_weights(path), str(path))

    torch.testing.assert_close(fresh.state_dict(), trained.state_dict())


def test_two_networks_that_both_fit_are_refused(tmp_path):
    states = {name: torch.nn.Linear(2, 2).state_dict() for name in ("teacher", "student")}
    weights = read_weights(save(states, tmp_path / "model.pt"))

    with pytest.raises(InputError, match="several networks"):
        vaeaudit.load_weights(torch.nn.Linear(2, 2), weights, "model.pt")


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_a_torchscript_file_is_named_as_one(tmp_path):
    # torch no longer offers this in public, and the files remain.
    torch.jit._script.script(torch.nn.Linear(2, 2)).save(tmp_path / "model.pt")

    with pytest.raises(InputError, match="is a TorchScript file"):
        load_adapter(tmp_path / "model.pt")


def test_a_bare_pickle_is_named_and_pythae_s_asks_for_trust(tmp_path):
    (tmp_path / "encoder.pkl").write_bytes(pickle.dumps(torch.nn.Linear(2, 2)))

    with pytest.raises(InputError, match="written by pickle"):
        load_adapter(tmp_path / "encoder.pkl")
    (tmp_path / "model_config.json").write_text(
        '{"name": "VAEConfig", "input_dim": [2], "latent_dim": 2, "uses_default_encoder": false}'
    )
    with pytest.raises(InputError, match="--trust-pickle"):
        load_adapter(tmp_path / "encoder.pkl")


def test_the_older_format_is_refused_with_a_module_or_with_a_storage_that_it_never_fills(tmp_path):
    with pytest.raises(InputError, match="pickled whole model"):
        read_checkpoint(save(torch.nn.Linear(2, 2), tmp_path / "whole.pt", zipped=False))

    path = save({"weight": torch.ones(2)}, tmp_path / "model.pt", zipped=False)
    with path.open("r+b") as file:
        for _ in range(4):
            list(pickletools.genops(file))
        file.write(pickle.dumps([], 2))
    with pytest.raises(InputError, match="damaged"):
        read_checkpoint(path)
