import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

from vaeaudit.runtime import winograd
from vaeaudit.runtime.winograd import Winograd


def output_and_gradient(model, x):
    x = x.clone().requires_grad_()
    y = model(x)
    weights = torch.linspace(-1, 2, y.numel(), dtype=y.dtype).view(y.shape)
    return y.detach(), torch.autograd.grad((y * weights).sum(), x)[0]


def products(model, x):
    with FlopCounterMode(display=False) as counter:
        model(x)
    return {str(operation) for operation in counter.get_flop_counts()["Global"]}


def frozen(*layers):
    return nn.Sequential(*layers).requires_grad_(False)


@pytest.mark.parametrize("shape", [(1, 4, 4), (3, 5, 18), (70, 8, 8), (2, 70, 67), (1, 4, 1100)])
@pytest.mark.parametrize("bias", [True, False])
def test_values_and_gradients_are_those_of_a_convolution_in_float64(shape, bias):
    torch.manual_seed(0)
    model = frozen(nn.Conv2d(128, 136, 3, padding=1, bias=bias), nn.SiLU(inplace=True))
    x = torch.randn(shape[0], 128, *shape[1:])

    with Winograd(model).in_use():
        assert products(model, x) >= {"aten.bmm"}
        ours = output_and_gradient(model, x)

    for fast, exact in zip(ours, output_and_gradient(model.double(), x.double()), strict=True):
        assert (fast - exact).norm() < 1e-5 * exact.norm()


@pytest.mark.parametrize(
    "options",
    [
        {"padding": 0},
        {"stride": 2},
        {"dilation": 2},
        {"groups": 2},
        {"padding_mode": "reflect"},
        {"padding": (1, 0)},
    ],
    ids=str,
)
def test_other_convolutions_are_left_to_torch(options):
    model, x = frozen(nn.Conv2d(256, 128, 3, **{"padding": 1} | options)), torch.randn(1, 256, 8, 8)

    with Winograd(model).in_use():
        assert products(model, x) == {"aten.convolution"}


def test_a_layer_that_changes_its_weight_before_use_keeps_its_meaning():
    class Standardised(nn.Conv2d):
        def forward(self, x):
            return self._conv_forward(x, self.weight / self.weight.std(), self.bias)

    model, x = frozen(Standardised(128, 128, 3, padding=1)), torch.randn(1, 128, 8, 8)
    expected = model(x)

    with Winograd(model).in_use():
        assert torch.equal(model(x), expected)


def test_layers_that_run_again_in_the_backward_pass_give_the_same_gradient():
    model, x = frozen(nn.Conv2d(128, 128, 3, padding=1), nn.Tanh()), torch.randn(2, 128, 8, 8)

    with Winograd(model).in_use():
        again = output_and_gradient(lambda x: checkpoint(model, x, use_reentrant=False), x)
        torch.testing.assert_close(again, output_and_gradient(model, x))


def test_the_model_is_as_it_was_even_after_an_error():
    model = frozen(nn.Conv2d(128, 128, 3, padding=1))

    with pytest.raises(RuntimeError, match="channels"), Winograd(model).in_use():
        model(torch.randn(1, 5, 8, 8))

    assert products(model, torch.randn(1, 128, 8, 8)) == {"aten.convolution"}


def test_kernels_that_would_crowd_the_memory_are_not_made(monkeypatch):
    model = frozen(nn.Conv2d(128, 128, 3, padding=1))
    monkeypatch.setattr(winograd, "total_memory", lambda: 10 * model[0].weight.nbytes)

    with Winograd(model).in_use():
        assert products(model, torch.randn(1, 128, 8, 8)) == {"aten.convolution"}
