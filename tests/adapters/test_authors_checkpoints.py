"""The checkpoints that the paper's authors' code writes, which also hold the prior."""

import math

import pytest
import torch

import vaeaudit
from vaeaudit.adapters.identity import weights_sha256
from vaeaudit.detection.scores import AnomalyScore
from vaeaudit.model.pipeline import Pipeline
from vaeaudit.runtime.batching import Batches

STANDARD = {"prior.mu": torch.zeros(6), "prior.log_var": torch.zeros(6)}


@pytest.fixture
def load(weights, tmp_path):
    def loaded(more):
        state = {f"vae.{name}": weight for name, weight in (weights | more).items()}
        torch.save({"state_dict": state}, tmp_path / "last.ckpt")
        return vaeaudit.load_adapter(tmp_path / "last.ckpt")

    return loaded


def test_the_standard_prior_gives_the_same_model(load):
    assert weights_sha256(load(STANDARD)) == weights_sha256(load({}))


def test_another_gaussian_prior_changes_the_elbo_by_its_kl(load):
    x = torch.rand(2, 1, 28, 28, generator=torch.Generator().manual_seed(0))
    plain = load(STANDARD)
    moved = load({"prior.mu": torch.full((6,), 3.0), "prior.log_var": torch.full((6,), 4.0).log()})

    with torch.no_grad():
        before, after = (
            AnomalyScore(Pipeline(m), 2, 0, Batches(4)).negative_elbo(x) for m in (plain, moved)
        )
        q = plain.encode(x)

    gain = math.log(2) + (q.variance + (q.mean - 3) ** 2) / 8 - (q.variance + q.mean**2) / 2
    torch.testing.assert_close((after - before)[:, 0], gain.sum(dim=1), atol=1e-3, rtol=0)


@pytest.mark.parametrize(
    ("more", "cause"),
    [
        (STANDARD | {"prior.flows.0.weight": torch.ones(6, 6)}, "a flow prior"),
        ({"prior.mu": torch.zeros(6)}, "lacks the weight prior.log_var"),
        (STANDARD | {"prior.mu": torch.zeros(5)}, "prior.mu .* has shape"),
    ],
)
def test_other_models_are_refused_by_name(load, more, cause):
    with pytest.raises(vaeaudit.InputError, match=cause):
        load(more)


def test_the_authors_mlp_is_refused_by_name(load, weights):
    with pytest.raises(vaeaudit.InputError, match="MLP"):
        load({name: weight.flatten(1) for name, weight in weights.items() if weight.ndim == 4})
