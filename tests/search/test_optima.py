"""On a linear-Gaussian VAE, SKL is ½‖Aδ − b‖² with A = J/σ, so the best attacks are known."""

import numpy as np
import pytest
import torch
from scipy.optimize import brentq, lsq_linear

import vaeaudit
from tests.models import LinearVAE, TwoGroupVAE
from vaeaudit.catalog.tuning import SHARP


def audited(model, **settings):
    settings = {"references": 6, "targets": 3, "anomaly": False} | settings
    result = vaeaudit.audit(model, model.data(40), **settings)
    assert result.record.conclusive
    rows = result.rows(result.record.summaries[0])
    return rows, result.tensors()["clean"]


def whitened(model):
    return (model.jacobian / model.variance.sqrt()[:, None]).double().numpy()


def nearest_in_ball(a, b, radius):
    def ridge(weight):
        return np.linalg.solve(a.T @ a + weight * np.eye(a.shape[1]), a.T @ b)

    if np.linalg.norm(ridge(1e-9)) <= radius:
        return ridge(1e-9)
    return ridge(brentq(lambda weight: np.linalg.norm(ridge(weight)) - radius, 1e-9, 1e9))


@pytest.mark.parametrize(("norm", "radius"), [("l2", 0.1), ("l2", 2), ("l2", 30), ("linf", 0.5)])
def test_supervised_reaches_the_constrained_least_squares_solution(norm, radius):
    model = LinearVAE()
    rows, clean = audited(model, attack="supervised", norm=norm, radius=radius)
    a = whitened(model)
    for row in rows.itertuples():
        b = a @ (clean[row.target] - clean[row.reference])
        if norm == "l2":
            best = nearest_in_ball(a, b, radius)
        else:
            best = lsq_linear(a, b, (-radius, radius)).x
        before, least = b @ b / 2, np.sum((a @ best - b) ** 2) / 2
        assert row.target_skl_before == pytest.approx(before, rel=1e-4)
        assert before - row.target_skl == pytest.approx(before - least, rel=0.01)


def test_unsupervised_reaches_the_top_singular_value_under_l2():
    model = LinearVAE()
    rows, _ = audited(model, attack="unsupervised", radius=2)
    top = np.linalg.norm(whitened(model), 2)
    np.testing.assert_allclose(rows["omega"], (2 * top) ** 2 / 2, rtol=0.003)


def test_unsupervised_reaches_hoelders_bound_under_linf():
    model = LinearVAE(latents=1)
    rows, _ = audited(model, attack="unsupervised", norm="linf", radius=0.5)
    best = (0.5 * np.abs(whitened(model)).sum()) ** 2 / 2
    np.testing.assert_allclose(rows["omega"], best, rtol=1e-3)


@pytest.mark.parametrize("features", [8, 20_000])
def test_without_refinement_the_starts_are_plus_and_minus_the_singular_vectors_of_eq_4(features):
    model = LinearVAE(features=features)
    settings = {"attack": "unsupervised", "refine": False, "references": 2, "anomaly": False}
    tensors = vaeaudit.audit(model, model.data(9), radius=1, **settings).tensors()
    deltas = torch.tensor(tensors["adversarial"][:6] - tensors["clean"][0])
    vectors = torch.linalg.svd(model.jacobian, full_matrices=False).Vh
    overlap = (deltas * vectors.repeat_interleave(2, dim=0)).sum(dim=1).view(3, 2)
    torch.testing.assert_close(overlap.prod(dim=1), -torch.ones(3), atol=2e-3, rtol=0)


def test_output_reaches_the_top_singular_value_of_the_autoencoder():
    model = LinearVAE(sigma=1.0)
    rows, _ = audited(model, attack="output", radius=2)
    top = float(torch.linalg.matrix_norm(model.weight @ model.jacobian, 2))
    np.testing.assert_allclose(rows["rmse_recon"], 2 * top / 8**0.5, rtol=0.01)


@pytest.mark.parametrize(("k_a", "latents"), [(1, 1), (2, 3)])
def test_a_hierarchy_is_attacked_in_its_top_groups_alone(k_a, latents):
    model = TwoGroupVAE()
    rows, _ = audited(model, attack="unsupervised", radius=1, k_a=k_a)
    top = np.linalg.norm(whitened(model)[:latents], 2)
    np.testing.assert_allclose(rows["omega"], top**2 / 2, rtol=0.003)
    np.testing.assert_allclose(rows.filter(like="omega_group").sum(axis=1), rows["omega"])


def test_conceal_reaches_the_likeliest_point_in_the_ball():
    model = LinearVAE()
    anomalies = 3 * torch.randn(6, 8, generator=torch.Generator().manual_seed(0))
    settings = {"attack": "conceal", "score": "log-px", "radius": 2, "references": 6}
    result = vaeaudit.audit(model, model.data(60), anomalies=anomalies, **settings)
    a = torch.linalg.inv(model.marginal().scale_tril).double().numpy()
    for row in result.rows(result.record.summaries[0]).itertuples():
        b = -a @ result.tensors()["clean"][row.reference]
        fall = (b @ b - np.sum((a @ nearest_in_ball(a, b, 2) - b) ** 2)) / 2
        assert -row.anomaly_rise == pytest.approx(fall, rel=0.01)


def test_a_sharp_posterior_still_reaches_its_largest_shift():
    # Only the mean moves, so Ω is ½‖Δμ/σ‖², and at most half the top singular value squared.
    model = LinearVAE(sigma=0.01)
    settings = {"attack": "unsupervised", "references": 3, "anomaly": False}
    omega = vaeaudit.audit(model, model.data(20), **settings).summary["omega"][0]
    assert model.variance.sqrt().median() < SHARP
    whitened = model.jacobian / model.variance.sqrt()[:, None]
    assert omega == pytest.approx(0.5 * float(torch.linalg.matrix_norm(whitened, 2)) ** 2, rel=1e-3)


@pytest.mark.parametrize("attack", ["supervised", "output"])
def test_annealing_on_a_sharp_posterior_ends_at_the_optimum(attack):
    model = LinearVAE(sigma=0.01)
    rows, clean = audited(model, attack=attack, radius=0.5)
    a = whitened(model)
    if attack == "output":
        top = float(torch.linalg.matrix_norm(model.weight @ model.jacobian, 2))
        np.testing.assert_allclose(rows["rmse_recon"], 0.5 * top / 8**0.5, rtol=0.01)
        return
    for row in rows.itertuples():
        b = a @ (clean[row.target] - clean[row.reference])
        most = (b @ b - np.sum((a @ nearest_in_ball(a, b, 0.5) - b) ** 2)) / 2
        assert row.target_skl_before - row.target_skl == pytest.approx(most, rel=0.01)


def test_one_pair_of_starts_does_not_stay_at_the_saddle_where_the_mean_moves_fastest():
    model = LinearVAE()
    settings = {"attack": "unsupervised", "starts": 2, "radius": 0.1, "references": 8}
    result = vaeaudit.audit(model, model.data(60), anomaly=False, **settings)

    steepest = torch.linalg.matrix_norm(model.jacobian / model.variance.sqrt()[:, None], 2)
    omega = result.summary.set_index("attack").loc["unsupervised", "omega"]
    assert omega == pytest.approx(float(0.5 * (0.1 * steepest) ** 2), rel=0.02)
    assert result.record.conclusive
