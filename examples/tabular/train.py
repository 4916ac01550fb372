"""Train the tabular VAE on benign tumours, and write its checkpoint and the tables to audit.

    python examples/tabular/train.py

Needs scikit-learn, which bundles the data. README.md has its credit and licence.
"""

import argparse
from pathlib import Path

import pandas as pd
import torch
from adapter import TabularVAE
from sklearn.datasets import load_breast_cancer
from torch.distributions import Normal, kl_divergence

# Of the 357 benign rows; the rest train the model.
NORMAL_ROWS = 140
# Of each kind.
TEST_ROWS = 40
STEPS = 600


def split(seed: int) -> tuple[pd.DataFrame, dict[str, pd.DataFrame]]:
    """Return the training rows, and the held-out tables by name. No row is in two of them."""
    data = load_breast_cancer(as_frame=True)
    table = data.data.rename(columns=lambda name: name.replace(" ", "_"))
    table["label"] = data.target_names[data.target]
    table = table.sample(frac=1, random_state=seed)
    benign, malignant = (table[table["label"] == kind] for kind in ("benign", "malignant"))
    held_out = TEST_ROWS + NORMAL_ROWS
    return benign[held_out:].drop(columns="label"), {
        "normal": benign[TEST_ROWS:held_out],
        "anomalies": malignant[TEST_ROWS:],
        "test": pd.concat([benign[:TEST_ROWS], malignant[:TEST_ROWS]]).sort_index(),
    }


def train(rows: pd.DataFrame, seed: int) -> dict[str, object]:
    """Return a checkpoint with the keys that Lightning's Trainer writes."""
    torch.manual_seed(seed)
    options = {"feature_names": list(rows.columns), "hidden": 32, "latents": 6}
    model = TabularVAE(**options)
    x = torch.tensor(rows.to_numpy(), dtype=torch.float32)
    model.center, model.spread = x.mean(0), x.std(0)
    x = (x - model.center) / model.spread

    optimizer = torch.optim.AdamW(model.parameters(), lr=5e-3)
    for _ in range(STEPS):
        posterior = model.posterior(x)
        distortion = -model.likelihood(posterior.rsample()).log_prob(x).sum(1)
        loss = (distortion + kl_divergence(posterior, Normal(0.0, 1.0)).sum(1)).mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    print(f"−ELBO of {len(x)} standardised training rows: {loss.item():.1f} nats")
    return {
        "epoch": STEPS - 1,
        "global_step": STEPS,
        "state_dict": model.state_dict(),
        "optimizer_states": [optimizer.state_dict()],
        "lr_schedulers": [],
        "hyper_parameters": options,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--out", type=Path, default=Path(__file__).parent)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    training, tables = split(arguments.seed)
    torch.save(train(training, arguments.seed), arguments.out / "model.ckpt")
    for name, table in tables.items():
        table.to_csv(arguments.out / f"{name}.csv", index=False)


if __name__ == "__main__":
    main()
