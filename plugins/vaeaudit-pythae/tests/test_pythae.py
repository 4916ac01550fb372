import json
import math
import pickle

import pytest
import torch

import vaeaudit

models = pytest.importorskip("pythae.models")
saved_module = pytest.importorskip("vaeaudit_pythae.saved")

SHAPE = (1, 8, 8)


def blobs(count):
    centres = 1 + 6 * torch.rand(count, 2, 1, generator=torch.Generator().manual_seed(0))
    rows, columns = torch.exp(-((torch.arange(8) - centres) ** 2) / 8).unbind(1)
    return (rows[:, :, None] * columns[:, None, :])[:, None]


def save(folder, kind="VAE", networks=None, **settings):
    torch.manual_seed(0)
    config = getattr(models, f"{kind}Config", None) or getattr(models, f"{kind}_Config")
    settings = {"input_dim": SHAPE, "latent_dim": 4, **settings}
    model = getattr(models, kind)(config(**settings), **networks or {}).eval()
    model.save(str(folder))
    return model


def assert_same_as(adapter, model, x):
    expected, posterior = model.encoder(x), adapter.encode(x)
    decoded = adapter.decode(posterior.loc)
    torch.testing.assert_close(posterior.loc, expected.embedding)
    torch.testing.assert_close(posterior.variance.log(), expected.log_covariance)
    mean = decoded if isinstance(decoded, torch.Tensor) else decoded.mean
    torch.testing.assert_close(mean, model.predict(x).recon_x)


@pytest.mark.parametrize("kind", saved_module.GAUSSIAN)
def test_every_supported_model_matches_pythae(kind, tmp_path):
    model = save(tmp_path, kind)

    assert_same_as(vaeaudit.load_adapter(tmp_path), model, blobs(3))


@pytest.mark.parametrize(
    "kind",
    "SVAE PoincareVAE HVAE RHVAE VAE_IAF VAE_LinNF".split(),  # noqa: SIM905
)
def test_every_other_model_is_refused_by_name(kind, tmp_path):
    save(tmp_path, kind)

    with pytest.raises(vaeaudit.InputError, match=f"pythae's {kind} in .*: its "):
        vaeaudit.load_adapter(tmp_path)


POINT_MODELS = pytest.mark.parametrize(
    ("kind", "settings"),
    [
        *((kind, {}) for kind in saved_module.POINT),
        ("VQVAE", {"use_ema": True}),
        ("Adversarial_AE", {"deterministic_posterior": True}),
    ],
)


@POINT_MODELS
def test_a_point_or_quantised_code_matches_pythaes_forward_pass(kind, settings, tmp_path):
    model, x = save(tmp_path, kind, **settings), blobs(3)
    expected, adapter = model({"data": x.clone().requires_grad_()}), vaeaudit.load_adapter(tmp_path)

    z = adapter.encode(x)
    if kind == "VQVAE":
        z, tokens = adapter.quantise(z)
        assert torch.equal(tokens, expected.quantized_indices.flatten(1))

    torch.testing.assert_close(z, expected.z)
    torch.testing.assert_close(adapter.decode(z).mean, expected.recon_x)


@POINT_MODELS
def test_a_point_or_quantised_code_is_audited(kind, settings, tmp_path):
    save(tmp_path, kind, **settings)
    quick = {"references": 2, "targets": 1, "steps": 2, "starts": 1, "anomaly": False}

    result = vaeaudit.audit(vaeaudit.load_adapter(tmp_path), blobs(8), attack=["output"], **quick)

    assert "output" in set(result.samples["attack"])
    assert result.samples["msssim_recon"].between(0, 1).all()


def test_a_convolutional_vq_vae_has_a_token_a_position(tmp_path):
    from pythae.models.nn.benchmarks import mnist

    sizes = {"input_dim": (1, 28, 28), "latent_dim": 4}
    config, x = models.VQVAEConfig(**sizes), torch.rand(2, 1, 28, 28)
    networks = {
        "encoder": mnist.Encoder_ResNet_VQVAE_MNIST(config),
        "decoder": mnist.Decoder_ResNet_VQVAE_MNIST(config),
    }
    expected = save(tmp_path, "VQVAE", networks, **sizes)({"data": x})
    adapter = vaeaudit.load_adapter(tmp_path, trust_pickle=True)

    z, tokens = adapter.quantise(adapter.encode(x))

    assert torch.equal(tokens, expected.quantized_indices.reshape(2, 16))
    torch.testing.assert_close(adapter.decode(z).mean, expected.recon_x)


def test_an_unfinished_run_gives_its_only_checkpoint_and_never_picks_among_several(tmp_path):
    run = tmp_path / "VAE_training_2024-01-01_00-00-00"
    model = save(run / "checkpoint_epoch_9")
    assert_same_as(vaeaudit.load_adapter(tmp_path), model, blobs(2))

    save(run / "checkpoint_epoch_10")
    with pytest.raises(vaeaudit.InputError, match=r"holds 2 saved models.*epoch_10"):
        vaeaudit.load_adapter(run)

    save(run / "final_model")
    save(tmp_path / "VAE_training_2024-01-02_00-00-00" / "final_model")
    with pytest.raises(vaeaudit.InputError, match=r"holds 2 saved models.*01-02.*final_model"):
        vaeaudit.load_adapter(tmp_path)


@pytest.mark.parametrize(("loss", "constant"), [("bce", 0), ("mse", 32 * math.log(2 * math.pi))])
def test_the_likelihood_is_pythaes_reconstruction_loss(loss, constant, tmp_path):
    model, x, z = save(tmp_path, reconstruction_loss=loss), blobs(1), torch.ones(1, 4)

    expected = model.loss_function(model.decoder(z).reconstruction, x, z, z, z)[1] + constant

    log_likelihood = vaeaudit.load_adapter(tmp_path).decode(z).log_prob(x).sum()
    torch.testing.assert_close(-log_likelihood, expected)


def test_the_vamp_prior_is_pythaes(tmp_path):
    model, z = save(tmp_path, "VAMP", number_components=5), torch.randn(6, 4)

    # pythae leaves out the Gaussian's constant.
    expected = model._log_p_z(z) - 2 * math.log(2 * math.pi)

    adapter = vaeaudit.load_adapter(tmp_path)
    torch.testing.assert_close(adapter.prior().log_prob(z), expected)
    assert not any(finding.outcome == "failed" for finding in vaeaudit.check_adapter(adapter))


@pytest.mark.parametrize("place", [".", "encoder.pkl"])
def test_a_pickled_network_never_runs_without_the_flag(place, tmp_path):
    class Touch:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    save(tmp_path)
    edit_config(tmp_path, uses_default_encoder=False)
    (tmp_path / "encoder.pkl").write_bytes(pickle.dumps(Touch()))

    with pytest.raises(vaeaudit.InputError, match=r"encoder\.pkl.*--trust-pickle"):
        vaeaudit.load_adapter(tmp_path / place)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("parts", [["encoder"], ["encoder", "decoder"]])
def test_custom_networks_load_with_the_flag(parts, tmp_path):
    from pythae.models.nn.default_architectures import Decoder_AE_MLP, Encoder_VAE_MLP

    sizes = models.VAEConfig(input_dim=SHAPE, latent_dim=4)
    custom = {"encoder": Encoder_VAE_MLP(sizes), "decoder": Decoder_AE_MLP(sizes)}
    custom["encoder"].layers[0][1] = torch.nn.Tanh()
    # With two custom networks pythae needs no input_dim, so people leave it out.
    shape = SHAPE if len(parts) == 1 else None
    model = save(tmp_path, networks={part: custom[part] for part in parts}, input_dim=shape)

    adapter = vaeaudit.load_adapter(tmp_path, trust_pickle=True)

    assert adapter.input_shape == SHAPE
    assert_same_as(adapter, model, blobs(3))


def edit_config(folder, **changes):
    path = folder / "model_config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"input_dim": [3, 8000, 8000]}, "has shape"),
        ({"input_dim": [10**6, 10**6]}, "no usable input_dim"),
        ({"input_dim": None}, "no usable input_dim"),
        ({"latent_dim": "four"}, "no usable latent_dim"),
        ({"reconstruction_loss": "l1"}, "Use bce or mse"),
        ({"name": "HomeMadeConfig"}, "HomeMade.*does not know it"),
    ],
)
def test_a_config_that_does_not_fit_is_refused_before_memory_is_spent(changes, cause, tmp_path):
    save(tmp_path)
    edit_config(tmp_path, **changes)

    with pytest.raises(vaeaudit.InputError, match=cause):
        vaeaudit.load_adapter(tmp_path)


@pytest.fixture(scope="module")
def training_run(tmp_path_factory):
    from pythae.pipelines import TrainingPipeline
    from pythae.trainers import BaseTrainerConfig

    folder = tmp_path_factory.mktemp("training")
    torch.manual_seed(0)
    config = models.BetaVAEConfig(
        input_dim=SHAPE, latent_dim=4, reconstruction_loss="bce", beta=0.3
    )
    training = BaseTrainerConfig(
        output_dir=str(folder), steps_saving=20, num_epochs=25, learning_rate=3e-3, no_cuda=True
    )
    TrainingPipeline(models.BetaVAE(config), training)(train_data=blobs(256))
    return next(folder.iterdir())


@pytest.mark.parametrize(
    "place", ["..", ".", "checkpoint_epoch_20", "final_model", "final_model/model.pt"]
)
def test_a_model_trained_by_pythae_passes_every_check(training_run, place):
    findings = vaeaudit.check_adapter(vaeaudit.load_adapter(training_run / place), blobs(64))

    assert {finding.outcome for finding in findings} == {"passed"}


def test_a_model_trained_by_pythae_is_audited(training_run):
    adapter = vaeaudit.load_adapter(training_run)

    samples = vaeaudit.audit(adapter, blobs(200), references=4, targets=2).samples

    omega = samples.groupby("attack")["omega"].mean()
    assert set(omega.index) == {"supervised", "unsupervised", "output", "noise"}
    assert omega["unsupervised"] > 2 * omega["noise"]
