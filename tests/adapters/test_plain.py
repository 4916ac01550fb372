import copy
import json
from functools import cache

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from torch.distributions import Bernoulli, Normal, kl_divergence
from torch.nn import functional
from torch.utils.data import DataLoader, TensorDataset

import vaeaudit
from tests.adapters import plain_models as models
from tests.hardening import fragile
from vaeaudit import InputError, load_adapter
from vaeaudit.adapters.plain import as_adapter
from vaeaudit.adapters.plain.recording import OnCpu
from vaeaudit.adapters.registry import origin_of

UNITS = {"input_range": "0:1", "output": "mean"}


def blobs(channels=1):
    generator = torch.Generator().manual_seed(0)
    centres = 1 + 5 * torch.rand(200, 2, 1, generator=generator)
    rows, columns = torch.exp(-((torch.arange(8) - centres) ** 2) / 6).unbind(1)
    tint = torch.tensor([1.0, 0.8, 0.5])[:channels, None, None]
    return (rows[:, :, None] * columns[:, None, :])[:, None] * tint


@cache
def trained(kind):
    torch.manual_seed(0)
    with OnCpu():
        model, images = kind(), blobs(kind.channels)
    optimiser = torch.optim.Adam(model.parameters(), lr=1e-2)
    for _ in range(120):
        x = kind.black + (kind.white - kind.black) * images[torch.randint(200, (32,))]
        posterior = Normal(*model.truth(x))
        output = model.output(posterior.rsample()).view_as(x)
        error = (output.sigmoid() if kind.logits else output) - x
        loss = 10 * error.square().sum() + kl_divergence(posterior, Normal(0, 1)).sum()
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
    return model.eval()


def assert_close(found, expected):
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-5)


def assert_equals_a_written_adapter(adapter, model):
    width = model.white - model.black
    for count in (1, 7):
        x = blobs(model.channels)[:count].requires_grad_()
        mean, std = model.truth(model.black + width * x)
        output = model.output(mean).view_as(x)
        expected = output.sigmoid() if model.logits else (output - model.black) / width

        posterior = adapter.encode(x)
        decoded = adapter.decode(posterior.loc)

        assert isinstance(decoded, Bernoulli) == model.logits
        found = posterior.loc, posterior.scale, decoded.mean if model.logits else decoded
        for values, truth in zip(found, (mean, std, expected), strict=True):
            assert_close(values, truth)
            slopes = (torch.autograd.grad(v.sum(), x, retain_graph=True) for v in (values, truth))
            assert_close(*slopes)


@pytest.mark.parametrize("kind", models.VAES, ids=lambda kind: kind.__name__)
def test_a_vae_of_any_style_equals_a_written_adapter(kind, tmp_path):
    model = trained(kind)
    torch.save(model.state_dict(), tmp_path / "vae.pt")

    loaded = load_adapter(tmp_path / "vae.pt", f"{models.__file__}:{kind.__name__}")
    adapter = loaded.fitted_to(blobs(kind.channels))

    assert_equals_a_written_adapter(adapter, model)
    origin = origin_of(adapter)
    again = load_adapter(origin.model, origin.adapter, **json.loads(json.dumps(origin.options)))
    assert_equals_a_written_adapter(copy.deepcopy(again), model)


@pytest.mark.parametrize(
    ("kind", "remedy"),
    [
        (models.Normalised, {"input_range": "mean=0.2,std=0.27"}),
        (models.Unsampled, {"posterior": "mean,logvar"}),
    ],
)
def test_what_cannot_be_proved_is_refused_with_the_option_that_settles_it(kind, remedy):
    model = trained(kind)

    with pytest.raises(InputError, match="--" + next(iter(remedy)).replace("_", "-")):
        as_adapter(model).fitted_to(blobs())
    assert_equals_a_written_adapter(as_adapter(model, **remedy).fitted_to(blobs()), model)


def test_an_encoder_and_a_decoder_alone_need_the_posterior_named():
    model, parts = trained(models.Classic), torch.nn.Module()
    parts.encoder, parts.decoder = model.a, torch.nn.Sequential(model.b, torch.nn.Sigmoid())

    with pytest.raises(InputError, match="--posterior mean,logvar"):
        as_adapter(parts).fitted_to(blobs())
    adapter = as_adapter(parts, posterior="mean,logvar").fitted_to(blobs())

    assert_equals_a_written_adapter(adapter, model)


def test_the_units_of_an_untrained_linear_output_are_not_guessed():
    with pytest.raises(InputError, match=r"cannot be proved.*--output"):
        as_adapter(models.LinearOnUnit()).fitted_to(blobs())


@pytest.mark.parametrize(
    ("kind", "cause"),
    [
        (models.Skips, "uses the input itself"),
        (models.Hierarchical, "hierarchical"),
        (models.FullCovariance, "a σ for each latent"),
        (models.UniformNoise, "rand_like"),
        (models.NumpyNoise, "outside torch"),
        (models.Residual, "more of the input than one code"),
    ],
)
def test_a_model_of_another_kind_is_refused(kind, cause):
    with pytest.raises(InputError, match=f"{cause}.*Write an adapter"):
        as_adapter(kind(), **UNITS).fitted_to(blobs())


def test_a_tiny_sigma_beside_a_large_mean_keeps_its_digits():
    model = models.Classic()
    model.a[2].bias.data = torch.tensor([50.0, 50, 50, -25, -25, -25])

    posterior = as_adapter(model).fitted_to(blobs()).encode(blobs())

    torch.testing.assert_close(posterior.scale, model.truth(blobs())[1], rtol=1e-5, atol=0)


def test_a_denoising_autoencoder_has_a_point_code():
    model, x = models.Plain().eval(), blobs()

    adapter = as_adapter(model).fitted_to(x)

    assert_close(adapter.encode(x), model.encoder(x.flatten(1)))
    assert_close(adapter.decode(adapter.encode(x)), model(x.flatten(1)).view_as(x))


@pytest.mark.parametrize("straight_through", [True, False])
def test_a_vq_vae_is_cut_on_both_sides_of_its_quantiser(straight_through):
    model, x = models.Quantised(straight_through).eval(), blobs()[:9]
    h = model.encoder(x)
    nearest = torch.cdist(h.flatten(2).mT, model.book.weight[None]).argmin(2)

    adapter = as_adapter(model).fitted_to(x)
    z, tokens = adapter.quantise(adapter.encode(x))

    assert_close(adapter.encode(x), h)
    assert torch.equal(tokens, nearest)
    assert_close(z, model.book(nearest).mT.reshape(h.shape))
    assert_close(adapter.decode(z), model(x)[1])


@pytest.mark.parametrize("takes_labels", [True, False])
def test_a_conditional_vae_gets_its_labels_in_its_own_form(takes_labels):
    model, x, y = models.Conditional(takes_labels), blobs()[:10], torch.arange(10) % 5
    hot = functional.one_hot(y, 5)
    mean, log_variance = model.a(torch.cat([x.flatten(1), hot], 1)).chunk(2, 1)

    adapter = as_adapter(model).fitted_to((x, y))

    assert adapter.conditional
    assert_close(adapter.encode(x, y).variance.log(), log_variance)
    assert_close(adapter.decode(mean, y), model.b(torch.cat([mean, hot], 1)).sigmoid().view_as(x))


def test_windows_reach_a_recurrent_model_with_the_channels_last():
    model, windows = models.Recurrent(), torch.randn(20, 12, 2)

    adapter = as_adapter(model, output="mean").fitted_to(windows)

    assert adapter.input_shape == (2, 12)
    assert_close(adapter.encode(windows.mT).loc, model.head(model.rnn(windows)[1][0][0])[:, :3])


def test_a_table_must_be_scaled_as_for_training():
    model, rows = trained(models.LinearOnUnit), blobs().flatten(1)

    assert as_adapter(model).fitted_to(pd.DataFrame(rows.numpy())).input_shape == (64,)
    with pytest.raises(InputError, match="only once each feature is"):
        as_adapter(model).fitted_to(1000 + 50 * rows)


@pytest.mark.parametrize("kind", [models.Classic, models.Convolutional])
def test_pictures_of_another_size_get_the_only_shape_that_the_model_takes(kind, tmp_path):
    for index, image in enumerate(blobs()[:8]):
        picture = Image.fromarray((255 * image[0].numpy()).astype(np.uint8))
        picture.resize((16, 16)).convert("RGB").save(tmp_path / f"{index}.png")

    assert as_adapter(trained(kind)).fitted_to(tmp_path).input_shape == (1, 8, 8)


def test_a_fully_convolutional_model_needs_data_or_a_shape():
    with pytest.raises(InputError, match=r"several shapes.*--input-shape"):
        as_adapter(trained(models.Spatial)).fitted_to(None)


def test_a_branch_that_was_not_read_is_never_replayed():
    class Rescales(models.Classic):
        def forward(self, x):
            return super().forward(x / 255 if x.max() > 1 else x)

    adapter = as_adapter(Rescales()).fitted_to(blobs())

    with pytest.raises(InputError, match="another branch"):
        adapter.encode(255 * blobs())


def test_a_live_module_and_the_random_state_are_left_as_they_were():
    model = models.KeepsItsKl().double().train()
    model(blobs().double())
    kl, state = model.kl, torch.get_rng_state()

    as_adapter(model).fitted_to(blobs())

    assert model.training and model.kl is kl and model.a[0].weight.dtype == torch.float64
    assert torch.equal(state, torch.get_rng_state())


def test_the_constructor_gets_the_saved_or_the_given_arguments(tmp_path):
    weights = {f"vae.{name}": t for name, t in models.Classic(5).state_dict().items()}
    spec, saved = f"{models.__file__}:Classic", {"latents": 5, "lr": 0.1}
    torch.save({"state_dict": weights, "hyper_parameters": saved}, tmp_path / "saved.ckpt")
    torch.save(weights, tmp_path / "bare.pt")

    assert load_adapter(tmp_path / "saved.ckpt", spec).net.b[0].in_features == 5
    given = load_adapter(tmp_path / "bare.pt", spec, model_args={"latents": 5})
    assert origin_of(given).options == {"model_args": '{"latents": 5}'}
    with pytest.raises(InputError, match=r"has shape.*--model-args"):
        load_adapter(tmp_path / "bare.pt", spec)
    with pytest.raises(InputError, match="constructor takes latents"):
        load_adapter(tmp_path / "bare.pt", spec, model_args={"latent": 5})


@pytest.mark.parametrize("option", ["input_shape", "input_range", "output", "posterior"])
def test_a_bad_option_is_named(option):
    with pytest.raises(InputError, match="Cannot use .* as --" + option.replace("_", "-")):
        as_adapter(models.Classic(), **{option: "1,0,what"})


def test_a_plain_module_passes_the_checks_and_is_audited():
    adapter = as_adapter(trained(models.Convolutional)).fitted_to(blobs())

    vaeaudit.check_adapter(adapter, blobs())
    result = vaeaudit.audit(adapter, blobs(), references=2, targets=1, steps=5)

    assert "mean + σ × noise" in result.record.model.notes[0]


QUICK = {"attack": "unsupervised", "references": 2, "anomaly": False}


@pytest.mark.parametrize("options", [{}, {"input_range": "-1:1"}])
@pytest.mark.parametrize("wrap", [torch.clone, lambda x: DataLoader(TensorDataset(x), 32)])
def test_images_in_the_models_own_range_give_the_audit_of_those_in_0_to_1(wrap, options):
    model, images = trained(models.Signed), blobs(models.Signed.channels)
    own = vaeaudit.audit(model, wrap(2 * images - 1), **QUICK, **options)
    unit = vaeaudit.audit(model, wrap(images), **QUICK)
    assert_close(torch.tensor(own.tensors()["clean"]), torch.tensor(unit.tensors()["clean"]))
    assert own.summary.omega[0] == pytest.approx(unit.summary.omega[0], rel=0.01)


@pytest.mark.parametrize(
    ("kind", "factor", "options", "message"),
    [
        (models.Classic, 2, {}, "range -1:1, but Classic seems trained on 0:1"),
        (models.Signed, 4, {}, "no usual range"),
        (models.Signed, 4, {"input_range": "-1:1"}, "outside --input-range=-1:1"),
    ],
)
def test_images_in_another_range_than_the_models_are_refused(kind, factor, options, message):
    with pytest.raises(InputError, match=message):
        vaeaudit.audit(trained(kind), factor * blobs(kind.channels) - 1, **QUICK, **options)


class Windows(torch.nn.Module):
    def __init__(self, features, latents=2):
        super().__init__()
        self.enc = torch.nn.LSTM(features, 2 * latents, batch_first=True)
        self.dec = torch.nn.LSTM(latents, features, batch_first=True)

    def forward(self, x):
        _, time, _ = x.shape
        mean, log_std = self.enc(x)[1][0][-1].chunk(2, dim=1)
        z = mean + log_std.exp() * torch.randn_like(mean)
        return self.dec(z[:, None].repeat(1, time, 1))[0]


@pytest.mark.parametrize("options", [{}, {"posterior": "mean,logstd", "output": "mean"}])
def test_a_recurrent_model_on_a_table_asks_for_the_window(options):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 3)), columns=list("abc"))
    with pytest.raises(InputError, match="--window 50 or --input-shape 3,50"):
        vaeaudit.audit(Windows(3), table, **QUICK, **options)


def test_a_missing_argument_is_the_one_in_the_example(tmp_path):
    torch.save(Windows(3).state_dict(), tmp_path / "w.pt")
    with pytest.raises(InputError, match=r"""--model-args '\{"features": \.\.\.\}'"""):
        load_adapter(str(tmp_path / "w.pt"), adapter=f"{__name__}:Windows")


class Gated(models.Classic):
    def forward(self, x):
        return super().forward(x + (x.flatten(1)[:, :2] > 2).all(1).view(-1, 1, 1, 1))


class Branching(models.Classic):
    def forward(self, x):
        return super().forward(x if (x < 5).all() else x / 255)


def test_a_step_is_named_at_the_modules_own_line():
    line = Gated.forward.__code__.co_firstlineno + 1
    checks = vaeaudit.audit(trained(Gated), blobs(), **QUICK).record.checks
    assert any(f"gt() at test_plain.py:{line}" in check.detail for check in checks)


def test_another_branch_is_refused_with_its_line():
    line = Branching.forward.__code__.co_firstlineno + 1
    adapter = as_adapter(Branching(), input_shape="1,8,8", **UNITS)
    with pytest.raises(InputError, match=f"`if` at test_plain.py:{line} "):
        adapter.encode(255 * blobs()[:2])


def test_a_labelled_table_is_scored_against_one_without_labels(cli, tmp_path):
    normal = pd.DataFrame(fragile.rows(100).numpy(), columns=list("abcdefghijkl"))
    test = pd.concat([normal[:10].assign(kind="normal"), (normal[:5] + 3).assign(kind="fault")])
    normal.to_csv(tmp_path / "normal.csv", index=False)
    test.to_csv(tmp_path / "test.csv", index=False)
    torch.save(fragile.Point().state_dict(), tmp_path / "ae.pt")
    words = ["score", "--model", tmp_path / "ae.pt", "--adapter", "tests.hardening.fragile:Point"]
    words += ["--data", tmp_path / "normal.csv", "--test", tmp_path / "test.csv", "--label-column"]

    done, misspelt = cli(*words, "kind", "--out", tmp_path / "out"), cli(*words, "knid")

    assert done.exit_code == 0 and "AUROC" in done.stdout
    assert misspelt.exit_code == 2
