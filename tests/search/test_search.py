"""The search on objectives that are written by hand."""

import pytest
import torch
from torch import nn

from vaeaudit.catalog.tuning import StepSchedule
from vaeaudit.data.inputs import Space
from vaeaudit.runtime.batching import Batches
from vaeaudit.runtime.winograd import Winograd
from vaeaudit.search.ascent import _next_size, ascend
from vaeaudit.search.objective import Objective
from vaeaudit.search.threat import L2, Linf

ROWS, VALUES = 20, 30


def climbed(gain, norm, schedule, steps=200):
    """Search the ball of radius 1 around 0, which no valid range cuts."""
    wide = torch.full((VALUES,), 10.0)
    space = Space(low=-wide, high=wide, scale=wide / 10, frozen=wide < 0, features=None)
    region = norm.around(torch.zeros(ROWS, VALUES), space, 1.0)
    objective, rows = Objective(gain, Batches(ROWS), Winograd(nn.Identity())), torch.arange(ROWS)
    start = torch.zeros(ROWS, VALUES)
    return ascend(
        objective, region, rows, start, steps=torch.full_like(rows, steps), schedule=schedule
    )


def random(*shape):
    return torch.randn(ROWS, *shape, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize(("norm", "dual"), [(L2, 2), (Linf, 1)])
def test_a_plane_is_climbed_to_its_dual_norm_and_left_early(norm, dual):
    slopes = random(VALUES)

    found, patient = (
        climbed(lambda x, rows: (x * slopes[rows]).sum(dim=1), norm, schedule)
        for schedule in (StepSchedule(), StepSchedule(promise=-1))
    )

    torch.testing.assert_close(found.gain, slopes.norm(dual, dim=1), rtol=1e-3, atol=0)
    assert (found.steps < patient.steps).all()


@pytest.mark.parametrize("sideways", [0, 0.5])
def test_weighting_the_step_does_not_move_the_optimum(sideways):
    # The nearest point of a ball lies on the way to the target, however uneven that way is.
    targets = 3 * random(VALUES) * torch.logspace(-3, 0, VALUES) + 0.3

    def gain(x, rows):
        return (targets[rows].square() - (x - targets[rows]).square()).sum(dim=1)

    found = climbed(gain, L2, StepSchedule(sideways=sideways, tolerance=0), steps=100)

    assert (found.delta - nn.functional.normalize(targets)).norm(dim=1).max() < 0.01


def test_annealing_gets_further_on_a_rough_objective():
    slopes, phases = nn.functional.normalize(random(VALUES)), random(VALUES).flip(0)

    def gain(x, rows):
        ripples = 0.01 * ((60 * x + phases[rows]).sin() - phases[rows].sin())
        return (x * slopes[rows] + ripples).sum(dim=1)

    greedy, annealed = (
        climbed(gain, L2, StepSchedule(first_step=0.5, annealing=steps)).gain for steps in (0, 60)
    )

    assert annealed.mean() > 1.05 * greedy.mean()


def test_annealing_fits_itself_into_a_low_cap():
    schedule, caps = StepSchedule(annealing=100), torch.tensor([10, 20, 100, 500])

    sizes = _next_size(schedule, torch.ones(4), torch.ones(4, dtype=torch.bool), 10, caps)

    assert sizes[0] < 0.05 and sizes[1] == pytest.approx(0.52) and sizes[2] == sizes[3] > 0.95
