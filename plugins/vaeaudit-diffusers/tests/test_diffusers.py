import json
import re
import shutil
import subprocess
import sys

import pytest
import torch
from safetensors.torch import load_file, save_file

import vaeaudit

diffusers = pytest.importorskip("diffusers")
plugin = pytest.importorskip("vaeaudit_diffusers")

WEIGHTS = "diffusion_pytorch_model.safetensors"
FLUX = {"latent_channels": 16, "use_quant_conv": False, "use_post_quant_conv": False}
X = torch.rand(2, 3, 16, 16, generator=torch.Generator().manual_seed(0))


def tiny(**config):
    torch.manual_seed(0)
    blocks = {
        "down_block_types": ["DownEncoderBlock2D"] * 3,
        "up_block_types": ["UpDecoderBlock2D"] * 3,
        "block_out_channels": [32, 32, 64],
    }
    return diffusers.AutoencoderKL(**blocks | config).eval()


def original_layout(weights, blocks=3):
    """Rename weights as the latent-diffusion code names them. It counts `up` from the image."""
    attention = {"to_q": "q", "to_k": "k", "to_v": "v", "to_out.0": "proj_out"}
    rules = {
        r"down_blocks\.(\d)": r"down.\1",
        r"up_blocks\.(\d)": lambda match: f"up.{blocks - 1 - int(match[1])}",
        r"mid_block\.resnets\.(\d)": lambda match: f"mid.block_{int(match[1]) + 1}",
        r"mid_block\.attentions\.0": "mid.attn_1",
        r"samplers\.0": "sample",
        "resnets": "block",
        "attentions": "attn",
        "conv_shortcut": "nin_shortcut",
        "conv_norm_out": "norm_out",
        "group_norm": "norm",
        **attention,
    }
    renamed = {}
    for name, weight in weights.items():
        for old, new in rules.items():
            name = re.sub(old, new, name)
        renamed[name] = weight[:, :, None, None] if weight.ndim == 2 else weight
    return renamed


def assert_same_as(adapter, net):
    from diffusers.image_processor import VaeImageProcessor

    with torch.no_grad():
        expected = net.encode(VaeImageProcessor.normalize(X)).latent_dist
        image = VaeImageProcessor.denormalize(net.decode(expected.mean).sample)
        posterior = adapter.encode(X)
        torch.testing.assert_close(posterior.loc, expected.mean)
        torch.testing.assert_close(posterior.scale, expected.std)
        torch.testing.assert_close(adapter.decode(posterior.loc).mean, image)


@pytest.fixture(scope="module")
def net():
    return tiny()


@pytest.fixture(scope="module")
def saved(net, tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    net.save_pretrained(folder)
    return folder


@pytest.fixture
def folder(saved, tmp_path):
    return shutil.copytree(saved, tmp_path / "vae")


@pytest.fixture(autouse=True)
def hub(monkeypatch):
    """A Hub that has only the files put in `files`, and records what it is asked for."""
    import huggingface_hub

    def download(repository, name, revision):
        name = f"{revision}:{name}" if revision else name
        download.asked.append(repository)
        if name not in download.files:
            raise huggingface_hub.errors.LocalEntryNotFoundError(name)
        return str(download.files[name])

    download.files, download.asked = {}, []
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    return download


@pytest.mark.parametrize("place", [".", "..", WEIGHTS])
def test_a_folder_a_pipeline_and_the_file_inside_match_diffusers_offline(net, folder, place, hub):
    assert_same_as(vaeaudit.load_adapter(folder / place), net)
    assert hub.asked == []


@pytest.mark.parametrize("subfolder", ["", "vae/"])
def test_a_hub_id_gives_the_model_or_its_pipelines_vae(net, saved, hub, subfolder):
    hub.files = {subfolder + name: saved / name for name in ("config.json", WEIGHTS)}

    assert_same_as(vaeaudit.load_adapter("some-lab/FLUX.1-dev"), net)
    assert set(hub.asked) == {"some-lab/FLUX.1-dev"}


def test_an_unknown_hub_id_gets_one_message():
    with pytest.raises(vaeaudit.InputError, match=r"no file or folder here.*Hub"):
        vaeaudit.load_adapter("some-lab/absent")


@pytest.mark.parametrize("path", ["private/model.safetensors", "runs/best"])
def test_a_mistyped_path_is_not_sent_to_the_hub(path, hub, tmp_path, monkeypatch):
    (tmp_path / "runs").mkdir()
    monkeypatch.chdir(tmp_path)

    with pytest.raises(vaeaudit.InputError, match="no file or folder"):
        vaeaudit.load_adapter(path)
    assert hub.asked == []


@pytest.mark.parametrize("config", [{}, FLUX], ids=["sd", "flux"])
@pytest.mark.parametrize("layout", [dict, original_layout])
def test_a_single_file_in_either_layout_matches_diffusers_offline(config, layout, tmp_path, hub):
    net = tiny(**config)
    save_file(layout(net.state_dict()), tmp_path / "ae.safetensors")

    assert_same_as(vaeaudit.load_adapter(tmp_path / "ae.safetensors"), net)
    assert hub.asked == []


def test_the_vae_is_taken_from_a_checkpoint_of_a_whole_pipeline(net, tmp_path):
    weights = {f"first_stage_model.{k}": v for k, v in original_layout(net.state_dict()).items()}
    others = ("model.diffusion_model.out.weight", "first_stage_model.loss.logvar", "encoder.text")
    torch.save({"state_dict": weights | dict.fromkeys(others, torch.ones(1))}, tmp_path / "sd.ckpt")

    assert_same_as(vaeaudit.load_adapter(tmp_path / "sd.ckpt"), net)


def test_the_attention_names_of_early_diffusers_are_read(net, folder):
    weights = net.state_dict()
    for new, old in {"to_q": "query", "to_k": "key", "to_v": "value"}.items():
        weights = {name.replace(new, old): weight for name, weight in weights.items()}
    save_file({k.replace("to_out.0", "proj_attn"): v for k, v in weights.items()}, folder / WEIGHTS)

    assert_same_as(vaeaudit.load_adapter(folder), net)


def test_settings_that_shapes_cannot_tell_come_from_the_config(tmp_path):
    net = tiny(act_fn="gelu", norm_num_groups=4)
    net.save_pretrained(tmp_path)

    assert_same_as(vaeaudit.load_adapter(tmp_path), net)


def test_half_precision_weights_run_in_float32(tmp_path):
    net = tiny()
    torch.nn.Module.half(net).save_pretrained(tmp_path, variant="fp16")
    adapter = vaeaudit.load_adapter(tmp_path)

    assert_same_as(adapter, torch.nn.Module.float(net))


def test_a_size_off_the_stride_is_cropped_once_and_recorded(saved):
    adapter = vaeaudit.load_adapter(saved, size=19)
    image = torch.rand(3, 19, 19)

    assert adapter.input_shape == (3, 16, 16)
    assert torch.equal(adapter.prepare(image), image[:, 1:17, 1:17])
    assert adapter.prepare(torch.rand(3, 40, 90)).shape == (3, 16, 16)
    assert any("cropped once to 16×16" in note for note in adapter.notes)


@pytest.mark.parametrize("size", [-8, 0, 3, 10**6])
def test_an_impossible_size_is_refused(saved, size):
    with pytest.raises(vaeaudit.InputError, match="--size"):
        vaeaudit.load_adapter(saved, size=size)


def test_large_batches_store_less_and_give_the_same_gradient(saved, monkeypatch):
    adapter = vaeaudit.load_adapter(saved).requires_grad_(False)

    def gradient_and_stored():
        x, stored = X.clone().requires_grad_(), []
        with torch.autograd.graph.saved_tensors_hooks(
            lambda tensor: stored.append(tensor.nbytes * tensor.requires_grad) or tensor,
            lambda tensor: tensor,
        ):
            image = adapter.decode(adapter.encode(x).loc).mean
        return torch.autograd.grad(image.square().sum(), x)[0], sum(stored)

    plain, plain_bytes = gradient_and_stored()
    monkeypatch.setattr(plugin.adapter, "MAX_STORED_PIXELS", 0)
    recomputed, recomputed_bytes = gradient_and_stored()

    torch.testing.assert_close(recomputed, plain)
    assert recomputed_bytes < plain_bytes / 3


def test_the_adapter_makes_none_of_the_usual_mistakes(saved):
    findings = vaeaudit.check_adapter(vaeaudit.load_adapter(saved, size=32))

    assert sum(finding.outcome == "passed" for finding in findings) == 5


def test_another_kind_of_model_is_refused_by_name(folder):
    (folder / "config.json").write_text(json.dumps({"_class_name": "UNet2DModel"}))

    with pytest.raises(vaeaudit.InputError, match="diffusers UNet2DModel, which is no autoencoder"):
        vaeaudit.load_adapter(folder)


@pytest.mark.parametrize(
    ("text", "cause"), [("{", "not valid JSON"), ("[" * 10**5, "levels of nesting")], ids=len
)
def test_a_damaged_config_is_named(folder, text, cause):
    (folder / "config.json").write_text(text)

    with pytest.raises(vaeaudit.InputError, match=rf"config\.json.*{cause}"):
        vaeaudit.load_adapter(folder)


def test_a_folder_without_weights_is_refused(folder):
    (folder / WEIGHTS).unlink()

    with pytest.raises(vaeaudit.InputError, match=f"has no {WEIGHTS}"):
        vaeaudit.load_adapter(folder)


@pytest.mark.parametrize("lost", ["decoder.conv_in.weight", "decoder.conv_out.bias", "quant_conv"])
@pytest.mark.parametrize("layout", [dict, original_layout])
def test_a_missing_weight_is_named(saved, tmp_path, lost, layout):
    weights = layout(load_file(saved / WEIGHTS))
    save_file({k: v for k, v in weights.items() if not k.startswith(lost)}, tmp_path / "ae")

    with pytest.raises(vaeaudit.InputError, match=f"lacks.*{lost}"):
        vaeaudit.load_adapter(tmp_path / "ae")


def test_layers_that_the_conversion_would_drop_are_refused(net, tmp_path):
    weights = original_layout(net.state_dict()) | {"decoder.time_mix.weight": torch.ones(1)}
    save_file(weights, tmp_path / "ae.safetensors")

    with pytest.raises(vaeaudit.InputError, match="no place for"):
        vaeaudit.load_adapter(tmp_path / "ae.safetensors")


def test_recognising_a_model_does_not_import_diffusers(saved):
    code = (
        "import sys, vaeaudit_diffusers as plugin\n"
        "assert plugin.DiffusersVAE.recognises(sys.argv[1]) and 'diffusers' not in sys.modules"
    )
    assert subprocess.run([sys.executable, "-c", code, saved / WEIGHTS]).returncode == 0


def test_a_folder_and_a_single_file_get_the_same_scores(net, saved, tmp_path):
    save_file(original_layout(net.state_dict()), tmp_path / "ae.safetensors")
    images = torch.rand(8, 3, 16, 16, generator=torch.Generator().manual_seed(1))
    settings = {"references": 2, "targets": 1, "steps": 2, "starts": 2, "anomaly": False}

    first, second = (
        vaeaudit.audit(vaeaudit.load_adapter(model, size=16), images, **settings).samples
        for model in (saved, tmp_path / "ae.safetensors")
    )

    assert (first["omega"] > 0).all()
    assert list(first["omega"]) == list(second["omega"])


def test_a_renamed_file_still_gets_the_config_beside_it(tmp_path):
    from diffusers import AutoencoderKL

    AutoencoderKL(block_out_channels=(32,), norm_num_groups=4).save_pretrained(tmp_path)
    file = (tmp_path / "diffusion_pytorch_model.safetensors").rename(tmp_path / "my.safetensors")

    assert vaeaudit.load_adapter(file).net.encoder.conv_norm_out.num_groups == 4


def test_the_original_layout_with_diffusers_attention_names_is_read(net, tmp_path):
    names = {"q": "to_q", "k": "to_k", "v": "to_v", "proj_out": "to_out.0"}
    weights = {
        re.sub(r"(?<=attn_1\.)(q|k|v|proj_out)", lambda match: names[match[0]], name): (
            weight.squeeze() if "attn_1" in name else weight
        )
        for name, weight in original_layout(net.state_dict()).items()
    }
    save_file(weights, tmp_path / "ae.safetensors")

    assert_same_as(vaeaudit.load_adapter(tmp_path / "ae.safetensors"), net)


@pytest.mark.parametrize("layout", [dict, original_layout])
def test_attention_in_down_and_up_blocks_is_found_from_the_weights(layout, tmp_path):
    net = tiny(
        down_block_types=["DownEncoderBlock2D"] * 2 + ["AttnDownEncoderBlock2D"],
        up_block_types=["AttnUpDecoderBlock2D"] + ["UpDecoderBlock2D"] * 2,
    )
    save_file(layout(net.state_dict()), tmp_path / "ae.safetensors")

    assert_same_as(vaeaudit.load_adapter(tmp_path / "ae.safetensors"), net)


def test_the_decoder_may_have_its_own_width_and_depth(tmp_path):
    net = tiny()
    net.decoder = tiny(block_out_channels=[32] * 3, layers_per_block=2).decoder
    save_file(original_layout(net.state_dict()), tmp_path / "ae.safetensors")

    assert_same_as(vaeaudit.load_adapter(tmp_path / "ae.safetensors"), net)


@pytest.mark.parametrize("lost", ["encoder", "decoder"])
@pytest.mark.parametrize("layout", [dict, original_layout])
def test_half_a_model_is_named_as_such(net, tmp_path, lost, layout):
    weights = {k: v for k, v in layout(net.state_dict()).items() if not k.startswith(lost)}
    save_file(weights, tmp_path / "ae.safetensors")

    with pytest.raises(vaeaudit.InputError, match=f"has no {lost}"):
        vaeaudit.load_adapter(tmp_path / "ae.safetensors")


@pytest.mark.parametrize("how", [{}, {"variant": "fp16"}, {"safe_serialization": False}])
def test_sharded_weights_are_joined(net, tmp_path, how):
    net.save_pretrained(tmp_path, max_shard_size="1MB", **how)

    assert len(list(tmp_path.glob("*-of-*"))) > 1
    assert_same_as(vaeaudit.load_adapter(tmp_path), net)
    with pytest.raises(vaeaudit.InputError, match="Give --model its folder"):
        vaeaudit.load_adapter(next(tmp_path.glob("*-of-*")))


@pytest.mark.parametrize(
    ("place", "cause"),
    [
        ("../outside.safetensors", "beside it"),
        ("absent.safetensors", "does not hold|has no absent"),
    ],
)
def test_an_index_that_does_not_fit_its_folder_is_refused(net, tmp_path, place, cause):
    net.save_pretrained(tmp_path, max_shard_size="1MB")
    index = tmp_path / f"{WEIGHTS}.index.json"
    places = json.loads(index.read_text())["weight_map"] | {"quant_conv.bias": place}
    index.write_text(json.dumps({"weight_map": places}))

    with pytest.raises(vaeaudit.InputError, match=cause):
        vaeaudit.load_adapter(tmp_path)


def test_a_revision_and_a_subfolder_choose_the_files(net, saved, hub):
    hub.files = {f"v2:small/{name}": saved / name for name in ("config.json", WEIGHTS)}

    assert_same_as(plugin.DiffusersVAE("some-lab/vae", revision="v2", subfolder="small"), net)


def test_a_folder_takes_a_subfolder_but_no_revision(net, saved, tmp_path):
    shutil.copytree(saved, tmp_path / "small")

    assert_same_as(plugin.DiffusersVAE(str(tmp_path), subfolder="small/"), net)
    with pytest.raises(vaeaudit.InputError, match="--subfolder"):
        vaeaudit.load_adapter(tmp_path)
    with pytest.raises(vaeaudit.InputError, match="--revision is for a Hub id"):
        plugin.DiffusersVAE(str(saved), revision="v2")


@pytest.mark.parametrize(
    ("claim", "cause"),
    [
        ({"layers_per_block": 10**9}, "far more layers"),
        ({"block_out_channels": [2**20]}, "has shape"),
        ({"block_out_channels": "wide"}, "makes no VQModel"),
    ],
)
def test_a_config_that_the_weights_do_not_bear_out_costs_no_memory(claim, cause, tmp_path):
    diffusers.VQModel(block_out_channels=[32]).save_pretrained(tmp_path)
    (tmp_path / "config.json").write_text(json.dumps({"_class_name": "VQModel"} | claim))

    with pytest.raises(vaeaudit.InputError, match=cause):
        vaeaudit.load_adapter(tmp_path)
