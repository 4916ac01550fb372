"""Every autoencoder class of the installed diffusers, from a tiny random config."""

import json
from importlib.util import find_spec

import pytest
import torch
from safetensors.torch import save_file
from torch.distributions import Normal

import vaeaudit

autoencoders = pytest.importorskip("diffusers.models.autoencoders")
plugin = pytest.importorskip("vaeaudit_diffusers")

pytestmark = pytest.mark.filterwarnings("ignore:.*was renamed to:FutureWarning")

INSTALLED = sorted(name for name, kind in vars(autoencoders).items() if isinstance(kind, type))
NO_IMAGE = {
    **dict.fromkeys(
        "AutoencoderKLKVAEAudio AutoencoderKLLTX2Audio AutoencoderKLMiniMaxH3Audio "  # noqa: SIM905
        "AutoencoderOobleck AutoencoderSAME Cosmos3AVAEAudioTokenizer LongCatAudioDiTVae "
        "MMAudioVAE MiniMaxMusic3Vocoder".split(),
        "takes sound",
    ),
    **dict.fromkeys(
        "AceStepAudioTokenDetokenizer AceStepAudioTokenizer LTX2VideoDiffusionDecoderModel "  # noqa: SIM905
        "LTX2Vocoder LTX2VocoderWithBWE MMAudioVocoder".split(),
        "not both an encoder and a decoder",
    ),
    "RFD4ProteinaAutoencoder": "takes no image",
}

DOWN, UP = ["DownEncoderBlock2D"] * 2, ["UpDecoderBlock2D"] * 2
SMALL = {"block_out_channels": [8, 8], "norm_num_groups": 4, "layers_per_block": 1}
SD = SMALL | {"down_block_types": DOWN, "up_block_types": UP}
FOUR = SMALL | {"block_out_channels": [8] * 4, "latent_channels": 4}
WAN = {"base_dim": 4, "z_dim": 4, "dim_mult": [1, 1, 1, 1], "num_res_blocks": 1}
HUNYUAN = {
    "block_out_channels": [32, 32],
    "latent_channels": 4,
    "layers_per_block": 1,
    "spatial_compression_ratio": 2,
}
HUNYUAN_3D = HUNYUAN | {"temporal_compression_ratio": 2}
H3 = FOUR | {
    "block_out_channels": [8] * 3,
    "spatial_downsample_factors": [2, 2, 1],
    "temporal_downsample_factors": [2, 2, 1],
    "decoder_num_layers": 1,
    "decoder_num_attention_heads": 1,
    "decoder_attention_head_dim": 48,
}
LTX = {
    "latent_channels": 4,
    "block_out_channels": [8] * 4,
    "decoder_block_out_channels": [8] * 4,
    "layers_per_block": [1] * 5,
    "decoder_layers_per_block": [1] * 5,
    "patch_size": 1,
}
VIDTOK = {"ch": 8, "ch_mult": [1, 1, 1, 1], "num_res_blocks": 1}
# A class's name, and after a slash what sets a second config of it apart.
TINY = {
    "AsymmetricAutoencoderKL": {
        "down_block_types": DOWN,
        "up_block_types": UP,
        "down_block_out_channels": [8, 8],
        "up_block_out_channels": [8, 8],
        "norm_num_groups": 4,
    },
    "AutoencoderDC": {"latent_channels": 4, "attention_head_dim": 2}
    | {
        f"{half}_{name}": value
        for half in ("encoder", "decoder")
        for name, value in {
            "block_types": ["ResBlock", "EfficientViTBlock"],
            "block_out_channels": [8, 8],
            "layers_per_block": [1, 1],
            "qkv_multiscales": [[], [5]],
        }.items()
    },
    "AutoencoderKL": SD,
    "AutoencoderKL/grey": SD | {"in_channels": 1, "out_channels": 1},
    "AutoencoderKLAllegro": FOUR,
    "AutoencoderKLCogVideoX": FOUR,
    "AutoencoderKLCosmos": {
        "latent_channels": 4,
        "encoder_block_out_channels": [8] * 4,
        "decode_block_out_channels": [8] * 4,
        "num_layers": 1,
    },
    "AutoencoderKLFlux2": SD | {"latent_channels": 4},
    "AutoencoderKLHunyuanImage": HUNYUAN | {"in_channels": 3, "out_channels": 3, "sample_size": 64},
    "AutoencoderKLHunyuanImageRefiner": HUNYUAN_3D,
    "AutoencoderKLHunyuanVideo": FOUR,
    "AutoencoderKLHunyuanVideo15": HUNYUAN_3D,
    "AutoencoderKLKVAE": {
        "channels": 32,
        "num_enc_blocks": 1,
        "num_dec_blocks": 1,
        "z_channels": 4,
        "ch_mult": [1, 1],
    },
    "AutoencoderKLKVAEVideo": {"ch": 32, "ch_mult": [1] * 3, "num_res_blocks": 1, "z_channels": 4},
    "AutoencoderKLLTX2Video": LTX
    | {
        "block_out_channels": [8, 16, 32, 64],
        "decoder_block_out_channels": [8, 16, 32],
        "decoder_layers_per_block": [1] * 4,
    },
    "AutoencoderKLLTXVideo": LTX,
    "AutoencoderKLLTXVideo/noisy": LTX
    | {"timestep_conditioning": True, "decoder_inject_noise": [True] * 5},
    "AutoencoderKLMagvit": FOUR,
    "AutoencoderKLMiniMaxH3": H3,
    "AutoencoderKLMiniMaxH3Image": H3,
    "AutoencoderKLMochi": {
        "encoder_block_out_channels": [32] * 4,
        "decoder_block_out_channels": [32] * 4,
        "layers_per_block": [1] * 5,
    },
    "AutoencoderKLPH3Image": H3,
    "AutoencoderKLPImageOSS": H3,
    "AutoencoderKLQwenImage": WAN,
    "AutoencoderKLQwenImage21": WAN | {"dim_mult": [1] * 5, "decoder_base_dim": 4},
    "AutoencoderKLTemporalDecoder": {"block_out_channels": [32, 32], "down_block_types": DOWN},
    "AutoencoderKLWan": WAN,
    "AutoencoderKLWan/2.2": WAN
    | {"patch_size": 2, "in_channels": 12, "out_channels": 12, "is_residual": True},
    "AutoencoderRAE": {
        "encoder_hidden_size": 64,
        "encoder_patch_size": 8,
        "encoder_num_hidden_layers": 1,
        "encoder_input_size": 24,
        "decoder_hidden_size": 16,
        "decoder_num_hidden_layers": 1,
        "decoder_num_attention_heads": 2,
        "decoder_intermediate_size": 16,
        "patch_size": 8,
    },
    "AutoencoderTiny": {
        "encoder_block_out_channels": [8, 8],
        "decoder_block_out_channels": [8, 8],
        "num_encoder_blocks": [1, 1],
        "num_decoder_blocks": [1, 1],
    },
    "AutoencoderVidTok": VIDTOK,
    "AutoencoderVidTok/acausal": VIDTOK | {"is_causal": False},
    "AutoencoderVidTok/fsq": VIDTOK
    | {"regularizer": "fsq", "double_z": False, "codebook_size": 8**4},
    "ConsistencyDecoderVAE": {
        "encoder_block_out_channels": [8] * 4,
        "encoder_layers_per_block": 1,
        "encoder_norm_num_groups": 4,
        "decoder_block_out_channels": [8] * 4,
        "decoder_layers_per_block": 1,
        "decoder_norm_num_groups": 4,
    },
    "Kandinsky6SRVAE": {
        "latent_channels": 4,
        "encoder_block_out_channels": [8] * 4,
        "decoder_block_out_channels": [8] * 4,
        "layers_per_block": 1,
    },
    "VQModel": SD,
    "VQModel/amused": SD | {"lookup_from_codebook": True},
    "VQModel/movq": SD | {"norm_type": "spatial", "block_out_channels": [32, 32]},
}
CASES = [case for case in TINY if case.split("/")[0] in INSTALLED]
POINTS = ("AutoencoderDC", "AutoencoderKLCosmos", "AutoencoderKLKVAEVideo", "AutoencoderRAE")
QUANTISED = ("VQModel", "VQModel/amused", "VQModel/movq", "AutoencoderVidTok/fsq")
# The shortest clips that these classes' own forward() can reconstruct.
CLIPS = {"AutoencoderKLAllegro": 4, "AutoencoderKLMiniMaxH3": 22}
SIDES = {"AutoencoderRAE": 24, "AutoencoderKLLTX2Video": 32, "AutoencoderKLMiniMaxH3": 8}


def mean_and_std(case):
    """Return what each class's source, or its pipeline, says that pixels are normalised by."""
    if "H3" in case or "PImageOSS" in case:
        return torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    if case in ("AutoencoderRAE", "VQModel/amused"):
        return 0, 1
    return (128 / 255, 128 / 255) if case == "Kandinsky6SRVAE" else (0.5, 0.5)


def tiny(case):
    if case == "AutoencoderRAE" and not find_spec("transformers"):
        pytest.skip("its encoder needs transformers")
    torch.manual_seed(0)
    net = getattr(autoencoders, case.split("/")[0])(**TINY[case]).eval().requires_grad_(False)
    # Many layers start at zero, which would hide them from a comparison.
    for parameter in net.parameters():
        parameter += 0.05 * torch.randn_like(parameter)
    return net


def forward(case, net, x):
    """Return the class's own reconstruction of one image."""
    mean, std = mean_and_std(case)
    pixels, options = (x - mean) / std, {}
    if case == "AutoencoderKLQwenImage21":
        pixels = torch.cat([pixels, torch.ones_like(pixels[:, :1])], dim=1)
    has_time = any(isinstance(layer, torch.nn.Conv3d) for layer in net.encoder.modules())
    if (has_time and case != "AutoencoderKLMiniMaxH3Image") or case == "AutoencoderKLQwenImage21":
        pixels = torch.stack([pixels] * CLIPS.get(case, 1), dim=2)
    if case == "AutoencoderKLAllegro":
        net.enable_tiling()
        net.kernel = pixels.shape[2:]
    if case.startswith("AutoencoderVidTok"):
        options["sample_posterior"] = False
    if case == "AutoencoderKLLTXVideo/noisy":
        options["temb"] = torch.zeros(1)
    torch.manual_seed(0)
    if case == "AutoencoderTiny":
        # Its forward() alone rounds the latents to bytes, as no pipeline does.
        image = net.decode(net.encode(pixels).latents).sample
    else:
        image = net(pixels, **options).sample
    if case == "AutoencoderKLAllegro":
        image = image.transpose(1, 2)
    image = image[:, :, 0] if image.ndim == 5 else image
    return (image[:, : x.shape[1]] * std + mean).clamp(0, 1)


@pytest.fixture(scope="module", params=CASES)
def model(request, tmp_path_factory):
    case, folder = request.param, tmp_path_factory.mktemp("model")
    net = tiny(case)
    net.save_pretrained(folder)
    adapter = vaeaudit.load_adapter(folder, size=SIDES.get(case, 16)).requires_grad_(False)
    images = torch.rand(4, *adapter.input_shape, generator=torch.Generator().manual_seed(0))
    return case, net, adapter, images


def test_every_installed_class_is_tried_or_known_to_take_no_image():
    assert set(INSTALLED) <= {*TINY, *NO_IMAGE}


@pytest.mark.parametrize("name", [name for name in NO_IMAGE if name in INSTALLED])
def test_a_class_that_takes_no_image_is_refused_by_cause(name, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"_class_name": name}))

    with pytest.raises(vaeaudit.InputError, match=f"{name}.*{NO_IMAGE[name]}"):
        vaeaudit.load_adapter(tmp_path)


def test_the_adapter_gives_what_the_class_gives(model):
    case, net, adapter, images = model

    code = adapter.encode(images[:2])
    z = code.loc if isinstance(code, Normal) else code
    if case in QUANTISED:
        z, tokens = adapter.quantise(code)
        assert z.shape == code.shape
        assert (tokens.dtype, tokens.shape) == (torch.int64, code[:, 0].shape)

    assert isinstance(code, Normal) == (case not in (*POINTS, *QUANTISED, "AutoencoderTiny"))
    assert (getattr(adapter, "quantise", None) is not None) == (case in QUANTISED)
    expected = torch.cat([forward(case, net, image) for image in images[:2].split(1)])
    assert expected.std() > 0.01
    torch.testing.assert_close(adapter.decode(z).mean, expected, rtol=0, atol=2e-4)


def test_the_slope_is_the_same_when_activations_are_not_stored(model, monkeypatch):
    _, _, adapter, images = model

    def slope():
        x = images[:1].clone().requires_grad_()
        code = adapter.encode(x)
        image = adapter.decode(code.loc if isinstance(code, Normal) else code).mean
        return torch.autograd.grad(image.square().sum(), x)[0]

    stored = slope()
    monkeypatch.setattr(plugin.adapter, "MAX_STORED_PIXELS", 0)

    assert stored.abs().max() > 0
    torch.testing.assert_close(slope(), stored)


def test_the_class_is_audited(model):
    _, _, adapter, images = model
    settings = {"references": 1, "targets": 1, "steps": 1, "starts": 1, "anomaly": False}

    samples = vaeaudit.audit(adapter, images, attack=["output"], **settings).samples

    attacked = samples[samples["attack"] == "output"]
    assert len(attacked) == 1
    assert (attacked["distance"] > 0).all()
    assert attacked["msssim_recon"].between(0, 1).all()


def test_a_vq_model_in_one_file_needs_no_config(tmp_path):
    torch.manual_seed(0)
    net = autoencoders.VQModel(block_out_channels=[32], num_vq_embeddings=9, vq_embed_dim=5).eval()
    save_file(net.state_dict(), tmp_path / "vq.safetensors")
    adapter, x = vaeaudit.load_adapter(tmp_path / "vq.safetensors"), torch.rand(1, 3, 8, 8)

    z, _ = adapter.quantise(adapter.encode(x))

    torch.testing.assert_close(adapter.decode(z).mean, forward("VQModel", net, x))


@pytest.mark.parametrize(("low", "words"), [(0, "in [0, 1]"), (-1, "in [-1, 1]")])
def test_a_vq_model_gets_the_range_that_it_was_trained_on(low, words, tmp_path):
    torch.manual_seed(0)
    net = autoencoders.VQModel(
        block_out_channels=[8], norm_num_groups=1, mid_block_add_attention=False
    )
    torch.nn.init.normal_(net.quantize.embedding.weight, std=0.5)
    optimiser = torch.optim.Adam(net.parameters(), 1e-2)
    for _ in range(100):
        x = torch.nn.functional.interpolate(torch.rand(4, 3, 4, 4), 12, mode="bilinear")
        output = net(x := low + (1 - low) * x)
        optimiser.zero_grad()
        ((output.sample - x).square().mean() + output.commit_loss).backward()
        optimiser.step()
    net.save_pretrained(tmp_path)

    assert words in vaeaudit.load_adapter(tmp_path).notes[0]
