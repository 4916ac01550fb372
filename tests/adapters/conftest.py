import sys

import pytest
import torch

from vaeaudit.adapters.beta_vae import ConvVAE


@pytest.fixture(autouse=True)
def own_import_path(monkeypatch):
    """Loading an adapter file adds its folder to the path."""
    monkeypatch.setattr(sys, "path", list(sys.path))


@pytest.fixture(scope="session")
def weights():
    torch.manual_seed(0)
    return ConvVAE(latents=6).state_dict()


@pytest.fixture(scope="session")
def checkpoint(weights, tmp_path_factory):
    path = tmp_path_factory.mktemp("beta") / "model.pt"
    torch.save(weights, path)
    return path


@pytest.fixture(scope="session")
def every_attack():
    """Options of a small run of every attack, given a file of anomalies."""
    attacks = "supervised,unsupervised,output,stealth,conceal"
    counts = ["--references", "4", "--targets", "2"]
    return lambda anomalies: ["--attack", attacks, "--anomalies", anomalies, *counts]
