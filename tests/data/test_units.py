"""A budget is the same change to the user's data, however the adapter is written."""

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from torch.distributions import Normal
from torch.nn.functional import interpolate, pad

import vaeaudit
from tests.data.helpers import drawn, model, opened, pixels, values
from tests.models import LinearVAE
from vaeaudit import InputError
from vaeaudit.report.html import render_page
from vaeaudit.report.sections.examples import galleries

IMAGES = pixels(8, 8, 8, 3)
MEAN = torch.tensor([0.485, 0.456, 0.406])[:, None, None]
STD = torch.tensor([0.2, 0.3, 0.5])[:, None, None]
OPEN = (-torch.inf, torch.inf)
ROWS = np.random.default_rng(0).normal(size=(200, 2))
QUICK = {"references": 2, "anomaly": False, "attack": "unsupervised", "steps": 20}


class Pictures(LinearVAE):
    """One linear model of images, which takes them as (x − mean) / std."""

    def __init__(self, mean=0.0, std=1.0, bounds=None):
        super().__init__(features=192)
        self.input_shape, self.scale = (3, 8, 8), None
        self.mean, self.std, self.bounds = mean, std, bounds

    def encode(self, x):
        return super().encode((x * self.std + self.mean).flatten(1))

    def decode(self, z):
        return (super().decode(z).mean.view(-1, 3, 8, 8).sigmoid() - self.mean) / self.std


class Normalising(Pictures):
    def prepare(self, x):
        return (x - self.mean) / self.std


def audited(adapter, data=IMAGES):
    return vaeaudit.audit(adapter, data, norm="linf", radius=16 / 255, **QUICK)


@pytest.mark.parametrize(
    ("adapter", "data"),
    [
        (Pictures(0.5, 0.5, (-1, 1)), IMAGES),
        (Pictures(0.0, 1 / 255, (0, 255)), IMAGES),
        (Pictures(0.0, 1 / 255, (0, 255)), IMAGES / 1),
        (Pictures(MEAN, STD, (-MEAN / STD, (1 - MEAN) / STD)), IMAGES),
        (Normalising(MEAN, STD), IMAGES),
        (Normalising(MEAN, STD, (-9, 9)), IMAGES),
        (Normalising(MEAN, STD, OPEN), IMAGES),
    ],
)
def test_equivalent_adapters_move_pixels_alike_and_give_the_same_figures(adapter, data):
    plain, result = audited(Pictures()), audited(adapter, data)
    tensors = {name: torch.tensor(x) for name, x in result.tensors().items()}
    change = tensors["adversarial"] - tensors["clean"][result.samples["reference"].tolist()]
    assert_allclose((change * adapter.std).abs().amax((0, 2, 3)) * 255, 16, rtol=1e-3)
    figures = ["omega", "omega_8bit", "msssim_input", "msssim_recon"]
    assert_allclose(result.samples[figures], plain.samples[figures], rtol=0.02, atol=1e-3)
    shown = [galleries(r)[0].examples[0].pictures["Inputs"][0] for r in (plain, result)]
    assert shown[0] == shown[1]


def test_images_without_a_black_and_a_white_are_refused():
    standardised = model(3, 8, 8, bounds=OPEN, prepare=lambda _, x: (x - x.mean()) / x.std())
    for adapter, data in ((standardised, IMAGES), (model(3, 8, 8, bounds=OPEN), IMAGES / 1)):
        with pytest.raises(InputError, match="Set bounds"):
            opened(adapter, data)


@pytest.mark.parametrize(
    "reshape",
    [
        lambda x: pad(x[:, 1:-1, 1:-1], [1] * 4),
        lambda x: interpolate(x[None], scale_factor=2, mode="bicubic")[0, :, :8, :8],
        lambda x: x[:, 20:28, 20:28],
    ],
)
def test_padding_ringing_and_cropping_leave_the_unit_alone(reshape):
    adapter = model(3, 8, 8, bounds=OPEN, prepare=lambda _, x: 255 * reshape(x))
    draw = drawn(adapter, pixels(4, 32, 32, 3), 4)
    assert_allclose(draw.space.scale, 255, rtol=1e-5)
    assert -1e-3 < draw.references.values.min() < draw.references.values.max() < 255.001


@pytest.mark.parametrize("scale", [None, torch.tensor([50.0, 0.1]), torch.ones(2)])
def test_scale_and_bounds_follow_a_prepare_that_standardises(scale):
    centre, spread = torch.tensor([500.0, 2.0]), torch.tensor([50.0, 0.1])
    rows = (ROWS - ROWS.mean(0)) / ROWS.std(0) * spread.numpy() + centre.numpy()
    adapter = model(2, scale=scale, prepare=lambda _, x: (x - centre) / spread)
    space = opened(adapter, rows, bounds="0=0:1000").space
    assert_allclose(space.scale, 1, rtol=1e-4)
    assert (space.low.tolist(), space.high.tolist()) == ([-10, -np.inf], [10, np.inf])


@pytest.mark.parametrize(
    ("scale", "fault", "expected"),
    [
        (torch.tensor([1, 1, 3.0]), 0.8, 3),
        (None, 0.8, 0.8),
        (None, 0, 1),
        (torch.eye(3)[:2].sum(0), 0, 1),
    ],
)
def test_a_constant_column_gets_a_unit_and_is_not_frozen(scale, fault, expected):
    normal, faults = (np.c_[ROWS, np.full(200, value)] for value in (0, fault))
    space = drawn(model(3, scale=scale), normal, 2, anomalies=faults).space
    assert not space.frozen.any() and space.scale[2] == pytest.approx(expected)


def test_a_fault_in_a_constant_column_can_be_concealed():
    class Counter(LinearVAE):
        def score(self, x):
            return x[:, 0].square()

    normal = Counter().data(20) * (torch.arange(8) > 0)
    result = vaeaudit.audit(
        Counter(),
        normal,
        anomalies=normal + 0.8 * (torch.arange(8) == 0),
        **{"attack": "conceal", "score": "adapter", "threshold": 0.1, "references": 3},
    )
    rows = result.samples.query("attack == 'conceal'")
    assert rows["detected_before"].all() and not rows["detected"].any()


@pytest.mark.parametrize("spread", [26, 3])
@pytest.mark.parametrize(
    "members", [{}, {"scale": torch.ones(2)}, {"prepare": lambda _, x: x - 1.7e9}]
)
def test_a_counter_that_float32_cannot_follow_is_refused(tmp_path, spread, members):
    rows = (ROWS * spread + [1.7e9, 0]).round()
    frame = pd.DataFrame(rows)
    frame.to_csv(tmp_path / "a.csv", index=False, header=False)
    for data in (rows, rows.astype(np.int64), torch.tensor(rows), frame, tmp_path / "a.csv"):
        with pytest.raises(InputError, match=r"'0' lies near 1.7e\+09.*steps of 128.*an offset"):
            opened(model(2, **members), data)


def test_a_large_constant_and_rounding_noise_are_not_counters():
    rows = np.c_[np.full(200, 16e9), np.tile([0.3, 0.1 + 0.2], 100)]
    scale = opened(model(2), rows).space.scale
    assert scale[1] == 1 and np.float32(16e9) + np.float32(scale[0] / 20) > 16e9


class Conv2dSeries(LinearVAE):
    def __init__(self, shape):
        super().__init__(features=12)
        self.input_shape, self.scale = shape, None

    def encode(self, x):
        return super().encode(x.flatten(1))

    def decode(self, z):
        return Normal(super().decode(z).mean.view(-1, *self.input_shape), self.sigma)


@pytest.mark.parametrize("shape", [(2, 1, 6), (2, 6, 1)])
def test_a_series_with_a_spare_axis_is_audited_as_a_series(tmp_path, shape):
    rows = (ROWS[:180] * [1, 30]).astype(np.float32)
    windows = rows.reshape(30, 6, 2).swapaxes(1, 2)
    pd.DataFrame(rows, columns=["a", "b"]).to_csv(path := tmp_path / "a.csv", index=False)
    for data in (path, rows, windows, windows.swapaxes(1, 2), windows.reshape(30, *shape)):
        assert_array_equal(values(model(*shape), data), windows.reshape(30, *shape))

    flat, result = (
        vaeaudit.audit(Conv2dSeries(s), path, references=2, targets=1, steps=10, bounds="a=-9:9")
        for s in ((2, 6), shape)
    )
    assert_allclose(result.tensors()["scale"].reshape(2, 6)[:, 0], rows.std(0), rtol=1e-5)
    assert_allclose(result.samples["omega"], flat.samples["omega"], rtol=0.02)
    page = render_page(result)
    assert "step in the window" in page and "data:image/png" not in page
