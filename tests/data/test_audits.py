"""Whole audits of data that is not images."""

from pathlib import Path

import pandas as pd
import torch
from numpy.testing import assert_allclose, assert_array_equal
from safetensors.torch import load_file
from torch.distributions import Normal, kl_divergence

from tests.data import lstm

EXAMPLE = Path(__file__).parents[2] / "examples" / "tabular"


def audited(cli, out, *options):
    """Return an audit's samples, and the clean and adversarial input of each."""
    run = cli("run", *options, "--references", 4, "--targets", 2, "--radius", 1, "--out", out)
    assert run.exit_code == 0, run.stdout + run.stderr
    samples, inputs = pd.read_csv(out / "samples.csv"), load_file(out / "inputs.safetensors")
    omega = samples.groupby("attack")["omega"].mean()
    assert omega["unsupervised"] > 2 * omega["noise"] > 0
    return samples, inputs["clean"][samples["reference"].tolist()], inputs["adversarial"]


def bits(values):
    return values.contiguous().view(torch.int32)


def test_the_tabular_example_is_audited_in_its_scalers_units_with_frozen_features_intact(
    cli, tmp_path
):
    samples, clean, adversarial = audited(
        cli,
        tmp_path / "result",
        *("--model", EXAMPLE / "model.ckpt", "--adapter", f"{EXAMPLE}/adapter.py:TabularAdapter"),
        *("--data", EXAMPLE / "normal.csv", "--anomalies", EXAMPLE / "anomalies.csv"),
        *("--attack", "supervised,unsupervised,output,stealth,conceal"),
        *("--frozen", "mean_radius,mean_area", "--bounds", "0:"),
    )
    assert_array_equal(bits(adversarial[:, [0, 3]]), bits(clean[:, [0, 3]]))
    assert adversarial.min() >= 0
    spread = torch.load(EXAMPLE / "model.ckpt")["state_dict"]["spread"]
    distance = ((adversarial - clean) / spread).norm(dim=1)
    assert_allclose(samples["distance"], distance, atol=1e-4)
    assert 0.99 < distance.max() < 1.0001


def test_an_lstm_is_audited_on_windows_with_frozen_channels_intact(cli, tmp_path):
    torch.manual_seed(0)
    time = torch.arange(1500) * 0.27
    rows = torch.stack([time.sin(), time.cos(), torch.zeros(1500)], dim=1)
    rows += 0.05 * torch.randn(1500, 3) * torch.tensor([1, 1, 0]) + torch.tensor([0, 0, 0.1])
    table = pd.DataFrame(rows.numpy(), columns=["flow", "valve", "mode"])
    table.to_csv(tmp_path / "pump.csv", index=False)

    vae, windows = lstm.LstmVAE(), rows.unfold(0, 12, 25)
    optimizer = torch.optim.Adam(vae.parameters(), lr=0.02)
    for _ in range(150):
        posterior = vae.encode(windows)
        distortion = (vae.decode(posterior.rsample()) - windows).square().sum()
        optimizer.zero_grad()
        (distortion + 0.2 * kl_divergence(posterior, Normal(0, 1)).sum()).backward()
        optimizer.step()
    torch.save(vae.state_dict(), tmp_path / "lstm.pt")

    _, clean, adversarial = audited(
        cli,
        tmp_path / "result",
        *("--model", tmp_path / "lstm.pt", "--adapter", f"{lstm.__file__}:LstmVAE"),
        *("--data", tmp_path / "pump.csv", "--window", 12, "--stride", 4, "--frozen", "valve,mode"),
    )
    assert_array_equal(bits(adversarial[:, 1:]), bits(clean[:, 1:]))
    distance = (adversarial - clean)[:, 0].norm(dim=1) / rows[:, 0].std(correction=0)
    assert distance.min() > 0 and 0.99 < distance.max() < 1.0001
