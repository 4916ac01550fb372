import numpy as np
import pytest
import torch
from torch import nn
from torch.distributions import Distribution, Normal
from torch.nn import functional

import vaeaudit
from tests.models import LinearVAE, TwoGroupVAE
from vaeaudit.auditing.adapter_check import examine
from vaeaudit.catalog.settings import DataSettings
from vaeaudit.model.interface import require_interface
from vaeaudit.model.pipeline import Pipeline

IMAGES = torch.rand(32, 1, 4, 4, generator=torch.Generator().manual_seed(0))


class Sound(vaeaudit.Adapter):
    """Its code is the image itself, stretched to the prior's width."""

    input_shape = (1, 4, 4)

    def __init__(self, path=None):
        super().__init__()

    def mean(self, x):
        return 4 * x.flatten(1) - 2

    def encode(self, x):
        return Normal(self.mean(x), 0.1)

    def decode(self, z):
        return (1.2 * z).sigmoid().reshape(-1, 1, 4, 4)


SOUND = Sound()


def changed(**members):
    """Return the sound adapter with some members replaced."""
    adapter = Sound()
    for name, member in members.items():
        setattr(adapter, name, member)
    return adapter


def with_mean(change):
    return changed(mean=lambda x: change(SOUND.mean(x)))


def with_output(change):
    return changed(decode=lambda z: change(SOUND.decode(z)))


GRADIENT, RANDOM = "gradients reach the input", "no sampling or dropout"
BATCH, SHAPES = "independent of the batch", "shapes and types"
RANGE, FINITE, POOR = "output in range", "finite values", "better than the mean input"
MISTAKES = {
    "detach": (with_mean(torch.detach), GRADIENT, r"\.detach\(\)"),
    "no_grad": (changed(mean=torch.no_grad()(SOUND.mean)), GRADIENT, r"no_grad"),
    "numpy": (with_mean(lambda m: torch.tensor(m.numpy())), GRADIENT, "only torch operations"),
    "rounding": (with_mean(lambda m: (m * 64).round() / 64), GRADIENT, "rounding"),
    "detached std": (
        changed(encode=lambda x: Normal(SOUND.mean(x), x.flatten(1).detach() + 1)),
        GRADIENT,
        "from the std",
    ),
    "detached decoder": (with_output(torch.detach), GRADIENT, r"decode\(\)"),
    "NaN gradient": (with_mean(lambda m: m + (m - m).sqrt()), GRADIENT, "NaN"),
    "sampling": (with_mean(lambda m: m + 1e-4 * torch.randn_like(m)), RANDOM, r"encode\(\).*draw"),
    "dropout": (with_mean(lambda m: functional.dropout(m, 0.05)), RANDOM, "self.training"),
    "sampling decoder": (
        with_output(lambda x: x + 0.01 * torch.randn_like(x)),
        RANDOM,
        r"decode\(\)",
    ),
    "batch mean": (with_mean(lambda m: m - m.mean(0)), BATCH, "rest of its batch"),
    "batch norm": (with_mean(nn.BatchNorm1d(16, track_running_stats=False)), BATCH, "running"),
    "time first": (with_mean(lambda m: m + 0.1 * m.cumsum(0) - 0.1 * m), BATCH, "batch_first"),
    "squeeze": (with_mean(torch.squeeze), BATCH, "squeeze"),
    "tuple": (changed(encode=lambda x: (x, x)), SHAPES, "returned a tuple"),
    "batch last": (with_mean(lambda m: m.T), SHAPES, "batch first"),
    "flat output": (with_output(lambda x: x.flatten(1)), SHAPES, r"\(2, 16\).*Reshape"),
    "output dict": (with_output(lambda x: {"x": x}), SHAPES, "returned a dict"),
    "input_shape": (changed(input_shape=(1, 1, 4, 4)), SHAPES, "without the batch axis"),
    "other size": (with_mean(nn.Linear(9, 16)), SHAPES, r"test_check\.py:\d+ with RuntimeError"),
    "bounds": (changed(bounds=(1, 0)), SHAPES, "bounds must be"),
    "groups": (changed(groups=2), SHAPES, "one tensor for each group"),
    "prior": (changed(prior=lambda: Normal(torch.zeros(3), 1)), SHAPES, r"prior.*\(3,\)"),
    "in place": (changed(mean=lambda x: x.mul_(4).flatten(1) - 2), SHAPES, "in place"),
    "tanh": (with_output(lambda x: 2 * x - 1), RANGE, r"\[-1, 1\], encode 2 \* x - 1"),
    "faithful in [-1, 1]": (
        changed(mean=lambda x: x.flatten(1), decode=lambda z: z.clamp(-1, 1).view(-1, 1, 4, 4)),
        RANGE,
        "from -1 to 1",
    ),
    "logits": (with_output(torch.logit), RANGE, "logits"),
    "NaN mean": (with_mean(torch.log), FINITE, "posterior's mean"),
    "infinite output": (with_output(lambda x: x / 0), FINITE, "reconstruction"),
    "log-variance": (
        changed(encode=lambda x: Normal(SOUND.mean(x), -4.6)),
        FINITE,
        r"exp\(0.5 \* log_variance\)",
    ),
    "no likelihood": (with_output(lambda x: Normal(x, 0.0)), FINITE, "log-probability"),
    "untrained": (with_mean(nn.Linear(16, 16)), POOR, "weights are loaded"),
    "collapsed": (with_mean(lambda m: 1e-3 * m), POOR, "no better than the mean"),
}


@pytest.mark.parametrize(("adapter", "check", "remedy"), MISTAKES.values(), ids=MISTAKES)
def test_each_mistake_is_named_with_its_remedy(adapter, check, remedy):
    with pytest.raises(vaeaudit.AdapterError, match=f"Failed: {check}. .*{remedy}"):
        vaeaudit.check_adapter(adapter, IMAGES)


@pytest.mark.parametrize("name", [name for name in MISTAKES if MISTAKES[name][1] != POOR])
def test_without_data_each_mistake_is_the_first_found(name):
    adapter, check, _ = MISTAKES[name]

    findings = examine(adapter, None, DataSettings())

    assert [finding.check for finding in findings if finding.outcome == "failed"][:1] == [check]


@pytest.mark.parametrize(
    ("adapter", "data"),
    [(SOUND, IMAGES), (LinearVAE(), LinearVAE().data(50)), (TwoGroupVAE(), LinearVAE().data(50))],
)
def test_a_sound_adapter_passes_every_check(adapter, data):
    assert [finding.outcome for finding in vaeaudit.check_adapter(adapter, data)] == ["passed"] * 7


def test_without_data_reconstructions_are_skipped_and_not_passed():
    outcomes = {finding.check: finding.outcome for finding in vaeaudit.check_adapter(SOUND)}

    assert outcomes[POOR] == "skipped"


def test_a_recurrent_encoder_with_dropout_layers_is_checked_in_eval_mode_and_left_as_it_was():
    class Recurrent(vaeaudit.Adapter):
        input_shape = (2, 5)

        def __init__(self):
            super().__init__()
            self.lstm = nn.LSTM(2, 10, num_layers=2, dropout=0.5, batch_first=True)

        def encode(self, x):
            return Normal(self.lstm(x.mT)[0][:, -1], 1.0)

        def decode(self, z):
            return z.reshape(-1, 2, 5)

    adapter = Recurrent()

    assert sum(finding.outcome == "passed" for finding in vaeaudit.check_adapter(adapter)) == 6
    assert adapter.lstm.training
    assert all(weight.grad is None for weight in adapter.parameters())


@pytest.mark.parametrize("name", ["detach", "sampling", "log-variance", "NaN mean"])
def test_the_interface_check_costs_two_batches_and_leaves_values_to_the_audit(name, monkeypatch):
    faulty, batches = MISTAKES[name][0], []

    adapter = changed(encode=lambda x: batches.append(len(x)) or faulty.encode(x))
    monkeypatch.setattr(Distribution, "_validate_args", False)
    require_interface(adapter, Pipeline(adapter))

    assert batches == [2, 2]


class Detached(Sound):
    def mean(self, x):
        return super().mean(x).detach()


@pytest.mark.parametrize(
    ("name", "code", "line"), [("Sound", 0, "7 passed"), ("Detached", 2, f"FAILED  {GRADIENT}")]
)
def test_the_command_prints_the_findings_and_fails_on_a_mistake(cli, tmp_path, name, code, line):
    data = tmp_path / "images.npy"
    np.save(data, IMAGES.numpy())

    run = cli("adapter", "check", "--model", "m", "--adapter", f"{__file__}:{name}", "--data", data)

    assert (run.exit_code, line in run.stdout) == (code, True)


def test_the_command_reads_a_table_with_a_label_column(cli, tmp_path):
    table = tmp_path / "rows.csv"
    rows = np.c_[LinearVAE().data(40), np.arange(40) % 2]
    np.savetxt(table, rows, delimiter=",", header="a,b,c,d,e,f,g,h,kind", comments="")
    arguments = ["--adapter", "tests.models:LinearVAE", "--data", table, "--label-column", "kind"]

    assert "7 passed" in cli("adapter", "check", "--model", "m", *arguments).stdout
