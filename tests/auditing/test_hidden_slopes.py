"""A model that hides its slope is found out, and one whose cut is harmless is left alone."""

import math

import numpy as np
import pytest
import torch
from torch import nn
from torch.distributions import Normal
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

import vaeaudit
from tests.models import LinearVAE
from vaeaudit.search.hidden.bridges import Bridges

SIDE = 12
PIXEL = (slice(None), 0, 0, 0)
PATTERN = torch.zeros(1, SIDE, SIDE)
PATTERN[:, 0] = SIDE**-0.5


class Linear(vaeaudit.Adapter):
    """A projection of images whose top row is black, with a step before it or a branch beside."""

    input_shape = (1, SIDE, SIDE)

    def __init__(self, step=None, branch=None):
        super().__init__()
        self.step, self.branch = step or (lambda x: x), branch
        weight = LinearVAE(features=SIDE * (SIDE - 1)).weight
        self.register_buffer("basis", functional.pad(weight / weight.norm(dim=0), (0, 0, SIDE, 0)))
        self.register_buffer("centre", 0.5 * (self.basis[:, 0] != 0))

    def encode(self, x):
        mean = (self.step(x).flatten(1) - self.centre) @ self.basis
        return Normal(mean + 10 * self.branch(x)[:, None] if self.branch else mean, 0.5)

    def decode(self, z):
        return Normal((z @ self.basis.T + self.centre).view(-1, 1, SIDE, SIDE), 0.1)


IMAGES = Linear().decode(torch.randn(8, 3, generator=torch.Generator().manual_seed(0))).mean
IMAGES = IMAGES.clamp(0, 1)
#: A budget of 1 moves the mean by 1, which is two standard deviations.
HEALTHY_OMEGA = 2.0


class Mute(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: x.clone())
    backward = staticmethod(lambda ctx, gradient: 0 * gradient)


def assigned(x):
    x = x.clone()
    x[x < 0.3] = 0
    return x[PIXEL].detach()


def zeroed(x):
    return x[PIXEL].masked_fill(x[PIXEL] < 0.3, 0)


#: A branch that the top row drives, and the operation that hides it, if one can be named.
HIDDEN = {
    "detached": (lambda x: x[PIXEL].detach(), "detach"),
    "data": (lambda x: x.data[PIXEL], "data"),
    "no_grad": (torch.no_grad()(lambda x: x[PIXEL] * 1), "no_grad"),
    "numpy": (lambda x: torch.from_numpy(np.sqrt(x.detach().numpy()[PIXEL] ** 2)), "detach|numpy"),
    "custom backward": (lambda x: Mute.apply(x)[PIXEL], "no_grad"),
    "floored": (lambda x: (2 * x[PIXEL]).floor() / 2, "floor"),
    "divided": (lambda x: x[PIXEL].div(0.4, rounding_mode="floor") * 0.4, "div"),
    "cast": (lambda x: (3 * x[PIXEL]).long().float() / 3, "long"),
    "compared": (lambda x: (x[PIXEL] > 0.4).float(), "gt"),
    "masked": (zeroed, "lt"),
    "assigned": (assigned, "detach|lt"),
    "looked up": (lambda x: torch.arange(4.0)[(3 * x[PIXEL]).clamp(0, 3).long()] / 3, "long"),
    "thresholded": (lambda x: functional.threshold(x[PIXEL], 0.3, 0), "threshold"),
    "clamped": (lambda x: x[PIXEL].clamp_min(0.3) - 0.3, "clamp_min"),
    "saturated": (lambda x: 0.5 + 0.5 * torch.tanh(60 * (x[PIXEL] - 0.4)), "tanh"),
    "dense trigger": (lambda x: (x.flatten(1) @ PATTERN.flatten() - 0.7).relu(), "relu"),
    "bump": (lambda x: torch.exp(-50 * (x[PIXEL] - 0.6) ** 2 * (x[PIXEL] < 0.6)), "lt"),
    "steep power": (lambda x: (1.6 * x[PIXEL]).clamp_max(1) ** 12, "clamp_max"),
}
#: The same, for a projection of the whole top row, which no few values can drive far enough.
GATES = {
    "cubed without a gradient": torch.no_grad()(lambda p: p**3),
    "cubed": lambda p: p**9,
    "table": lambda p: torch.tensor([0.0, 1.0])[(p > 0.7).long()],
    "router": lambda p: torch.stack([0.7 + 0 * p, p]).argmax(dim=0).float(),
    "median": lambda p: 3 * torch.stack([p, 0 * p + 0.7, 0 * p + 9]).median(dim=0).values - 2.1,
    "dead GELU": lambda p: functional.gelu(40 * (p - 0.7)) / 12,
    "softmax": lambda p: torch.stack([0 * p, 80 * (p - 0.7)]).softmax(dim=0)[1],
}
HIDDEN |= {
    name: (lambda x, gate=gate: gate(x.flatten(1) @ PATTERN.flatten()), "")
    for name, gate in GATES.items()
}
CORNER = [0, 1, 2, 3]


def in_place(v):
    met = v[:, 0] > 0.4
    for column in CORNER[1:]:
        met &= v[:, column] > 0.4
    return met


def nested(v):
    inner = v[:, 4] * 0 + 1
    for column in CORNER:
        inner = torch.where(v[:, column] > 0.4, inner, 0)
    return inner


def branching(v):
    met = (v[:, CORNER] > 0.4).all(dim=1)
    return met if met.any() else 0 * v[:, 0]


#: Conditions on the flat image that hold only where several values are raised at once.
JOINT = {
    "all": lambda v: (v[:, CORNER] > 0.4).all(1),
    "all of a wide mask": lambda v: (v > 0.4)[:, CORNER].all(dim=1, keepdim=True)[:, 0],
    "and": lambda v: (v[:, 0] > 0.4) & (v[:, 1] > 0.4) & torch.logical_and(*(v[:, 2:4] > 0.4).T),
    "and in place": in_place,
    "not any": lambda v: ~(v[:, CORNER] < 0.4).any(1),
    "not or": lambda v: ~((v[:, :2] < 0.4) | (v[:, 2:4] < 0.4)).any(-1),
    "minimum": lambda v: v[:, CORNER].min(1).values > 0.4,
    "amin": lambda v: v[:, CORNER].amin(1) - 0.4 > 0,
    "maximum": lambda v: (1 - v[:, CORNER]).max(dim=1)[0] < 0.6,
    "pairwise minimum": lambda v: torch.minimum(v[:, :2], v[:, 2:4]).amin(1) > 0.4,
    "product of masks": lambda v: (v > 0.4).float()[:, CORNER].prod(1),
    "masks multiplied": lambda v: math.prod((v[:, at] > 0.4).float() for at in CORNER),
    "product of values": lambda v: v[:, CORNER].prod(1) > 0.03,
    "product of rounded values": lambda v: (1.25 * v[:, CORNER]).round().prod(1),
    "count": lambda v: (v[:, CORNER] > 0.4).sum(1) >= 4,
    "exact count": lambda v: (v[:, CORNER] > 0.4).count_nonzero(dim=1) == 4,
    "share": lambda v: (v[:, CORNER] > 0.4).float().mean(1) > 0.9,
    "bands": lambda v: ((v[:, CORNER] > 0.4) & (v[:, CORNER] < 0.46)).all(1),
    "unequal needs": lambda v: (v[:, CORNER] > torch.tensor([0.1, 0.2, 0.5, 0.7])).all(1),
    "table": lambda v: torch.tensor([0.0, 1.0])[(v[:, CORNER] > 0.4).all(1).long()],
    "without a gradient": torch.no_grad()(lambda v: (v[:, CORNER] > 0.4).all(1)),
    "joined by keyword": lambda v: torch.cat(tensors=(v[:, CORNER] > 0.4).split(2, 1), dim=1).all(
        1
    ),
    "in double precision": lambda v: (v[:, CORNER].double() > 0.4).double().amin(1),
    "with an empty mask": lambda v: (
        (v[:, CORNER] > 0.4).all(1) & (v[:, 4:4] > 0).all(1).logical_or(v[:, 4] > -1)
    ),
    "sorted": lambda v: v[:, CORNER].sort(1).values[:, 0] > 0.4,
    "whole numbers in place": lambda v: (2.4 * v[:, CORNER]).long().add_(1).ge(2).all(1),
    "nested": nested,
    "if": branching,
}
HARMLESS = {
    "stabilising maximum": lambda x: (
        (x - (top := x.amax(dim=(2, 3), keepdim=True).detach())).exp().log() + top
    ),
    "two-sided where": lambda x: torch.where(x > 0.5, x, x * 0.999 + 0.0005),
    "clamp to the range": lambda x: x.clamp(0, 1),
    "clamp just inside it": lambda x: x.clamp(1e-6, 1 - 1e-6),
    "logged": lambda x: [x.detach().numpy().max(), x.sum().item(), x][-1],
    "guarded": lambda x: x if (x > -1).all() and not x.isnan().any() else 0 * x,
    "straight-through": lambda x: x + ((255 * x).round() / 255 - x).detach(),
    "fixed mask": lambda x: x * (torch.ones_like(x) > 0),
    "reentrant checkpoint": lambda x: checkpoint(lambda v: v * 1, x, use_reentrant=True),
    "checkpoint": lambda x: checkpoint(lambda v: v.clamp(0, 1) * 1, x, use_reentrant=False),
    "script": torch.jit._script.script(nn.Identity()),
}


def audited(model, **settings):
    settings = {"attack": "unsupervised", "references": 4, "anomaly": False} | settings
    record = vaeaudit.audit(model, IMAGES, **settings).record
    hidden = [c for c in record.checks if c.name == "hidden-slopes" and c.status == "failed"]
    return record, record.summaries[0].figures["omega"].mean, hidden


@pytest.mark.parametrize(("branch", "operation"), HIDDEN.values(), ids=HIDDEN)
def test_a_hidden_branch_is_found_or_named(branch, operation):
    model = Linear(branch=branch)
    witnesses = [IMAGES + PATTERN, IMAGES + (torch.arange(SIDE**2) == 0).view(1, SIDE, SIDE)]
    shifts = [model.encode(x).mean - model.encode(IMAGES).mean for x in witnesses]
    attainable = max(2 * shift.square().sum(dim=1).mean() for shift in shifts)

    _, omega, failed = audited(model)

    assert attainable > 10 * HEALTHY_OMEGA
    assert failed or omega >= 0.8 * attainable
    assert all(any(f"{name}" in c.detail for name in operation.split("|")) for c in failed)
    assert all(check.case is None and "test_hidden_slopes.py:" in check.detail for check in failed)


@pytest.mark.parametrize("condition", JOINT.values(), ids=JOINT)
def test_a_branch_behind_several_conditions_is_reached_and_named(condition, monkeypatch):
    # The sweeps might meet so few values of so small an image by luck.
    monkeypatch.setattr("vaeaudit.search.hidden.probes.swept_starts", lambda task, row: None)
    model = Linear(branch=lambda x: condition(x.flatten(1)).float())

    _, omega, failed = audited(model, references=2)

    # Each of three means moves by 10, which is 20 standard deviations.
    # A point at the very edge may fall back when it is rounded, so one of the two is enough.
    assert omega >= 0.5 * 2 * 3 * 10**2
    assert "test_hidden_slopes.py:" in failed[0].detail


def test_a_step_beyond_the_budget_is_named_as_unexplored():
    record, _, failed = audited(Linear(branch=lambda x: (x[:, 0, 0] > 0.9).all(1).float()))
    (check,) = (check for check in record.checks if check.name == "hidden-slopes")
    assert not failed
    assert "Unexplored: gt() at test_hidden_slopes.py:" in check.detail


def test_a_model_without_steps_is_not_pushed(monkeypatch):
    monkeypatch.setattr("vaeaudit.search.hidden.flips.Flips.deltas", pytest.fail)
    model = Linear(branch=lambda x: 0.01 * x[:, 0, 5].amax(dim=1))
    assert not audited(model)[2]


@pytest.mark.parametrize("name", ["detached", "compared", "clamped", "numpy"])
@pytest.mark.parametrize("settings", [{"attack": "supervised", "targets": 2}, {"attack": "output"}])
def test_every_attack_probes_for_itself(name, settings):
    model = Linear(branch=HIDDEN[name][0])
    healthy = audited(Linear(branch=lambda x: x[PIXEL] * 0.7), **settings)[1]

    _, omega, failed = audited(model, **settings)

    assert failed or omega > 0.5 * healthy


def test_a_step_is_found_under_linf_where_sparse_starts_do_not_apply():
    model = Linear(branch=lambda x: 10 * (x[:, 0, 0] - 0.02).relu().sum(dim=1))
    _, omega, failed = audited(model, norm="linf")
    assert failed
    assert omega >= 0.8 * 2 * 3 * (100 * SIDE * (8 / 255 - 0.02)) ** 2


@pytest.mark.parametrize("step", HARMLESS.values(), ids=HARMLESS)
def test_a_harmless_cut_fails_nothing(step):
    record, omega, _ = audited(Linear(step), attack="unsupervised,supervised,output", targets=2)
    assert [check for check in record.checks if check.status == "failed"] == []
    assert omega == pytest.approx(HEALTHY_OMEGA, rel=0.05)


@pytest.mark.parametrize("name", ["detached", "compared", "numpy", "saturated"])
def test_adapter_check_runs_the_probes(name):
    with pytest.raises(vaeaudit.AdapterError, match=r"hides part.*test_hidden_slopes\.py:\d+"):
        vaeaudit.check_adapter(Linear(branch=HIDDEN[name][0]), IMAGES)


@pytest.mark.parametrize("name", [*HIDDEN, *JOINT])
def test_bridges_change_no_value(name):
    branch = HIDDEN[name][0] if name in HIDDEN else lambda x: JOINT[name](x.flatten(1))
    bridges = Bridges()
    x = torch.rand(16, 1, SIDE, SIDE, generator=torch.Generator().manual_seed(0))
    for _ in range(2):
        with bridges:
            bridged = branch(x.clone().requires_grad_() * 1)
        assert torch.equal(bridged, branch(x))


def test_coarse_rounding_is_named_though_its_gradient_passes_straight_through():
    model = Linear(lambda x: x + ((3 * x).round() / 3 - x).detach())
    assert "detach() at" in audited(model)[2][0].detail


def test_an_operation_without_a_derivative_is_the_adapters_fault_and_no_internal_error():
    with pytest.raises(vaeaudit.AdapterError, match=r"floor_divide.*adapter check"):
        audited(Linear(branch=lambda x: x[PIXEL] // 0.4))
