import numpy as np
import pytest
import torch
from scipy.optimize import minimize

from vaeaudit.data.inputs import Space
from vaeaudit.runtime.batching import Batches
from vaeaudit.search.threat import L2, NORMS


def region_and_vectors(kind, seed, radius):
    generator = torch.Generator().manual_seed(seed)
    x = (1.4 * torch.rand(6, 9, generator=generator) - 0.2).clamp(0, 1)
    scale = 0.2 + torch.rand(9, generator=generator)
    space = Space(torch.tensor(0.0), torch.tensor(1.0), scale, torch.arange(9) == 4, None)
    return kind.around(x, space, radius), 2 * torch.randn(6, 9, generator=generator)


def best_by_scipy(cost, region, row):
    limits = list(zip(region.low[row].tolist(), region.high[row].tolist(), strict=True))
    ball = {"type": "ineq", "fun": lambda d: region.radius**2 - d @ d}
    return minimize(cost, np.zeros(9), bounds=limits, constraints=ball, tol=1e-12).x


@pytest.mark.parametrize(("seed", "radius"), [(0, 0.3), (1, 1.0), (2, 2.0), (3, 50.0)])
def test_l2_projection_and_furthest_point_are_those_of_a_general_solver(seed, radius):
    region, vectors = region_and_vectors(L2, seed, radius)
    for row, v in enumerate(vectors.double().numpy()):
        nearest = best_by_scipy(lambda d, v=v: ((d - v) ** 2).sum(), region, row)
        np.testing.assert_allclose(region.project(vectors)[row], nearest, atol=2e-3)
        furthest = best_by_scipy(lambda d, v=v: -d @ v, region, row)
        np.testing.assert_allclose(region.furthest(vectors)[row], furthest, atol=2e-3)


@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize("radius", [0, 1e-8, 1e-3, 0.4, 100])
def test_whatever_a_search_returns_the_input_is_within_budget_and_range(norm, radius):
    for seed in range(20):
        region, vectors = region_and_vectors(NORMS[norm], seed, radius)
        vectors[0, 0], vectors[1, 1] = torch.nan, torch.inf
        for delta in (vectors, region.furthest(vectors)):
            x_a = region.adversarial(delta)
            change = ((x_a.double() - region.x.double()) / region.space.scale).numpy()
            assert (np.linalg.norm(change, 2 if norm == "l2" else np.inf, axis=1) <= radius).all()
            assert ((x_a >= 0) & (x_a <= 1)).all()
            assert torch.equal(x_a[:, 4], region.x[:, 4])


def test_running_out_of_memory_halves_the_batch_and_loses_nothing():
    def square(part):
        if part.stop - part.start > 3:
            raise torch.OutOfMemoryError
        return torch.arange(20)[part] ** 2

    batches = Batches(16)
    assert batches.map(square, 20).tolist() == [n * n for n in range(20)]
    assert batches.size <= 3
