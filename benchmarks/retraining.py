"""How the default gate treats retrained models: equal ones, and ones that are really worse.

python -m benchmarks.retraining [--work DIR] [--recipes mlp conv table]

Needs Debian's `dataset-fashion-mnist` and scikit-learn. Audits that are in DIR are reused.
"""

import argparse
import copy
import sys
from collections import Counter
from collections.abc import Iterator
from itertools import combinations
from pathlib import Path

import torch
from sklearn.datasets import load_digits
from torch import Tensor, nn
from torch.distributions import Bernoulli, Distribution, Normal, kl_divergence

import vaeaudit
from examples.train_beta_vae import FASHION_MNIST, read_split
from vaeaudit.gate.judge import judge
from vaeaudit.result import Result

SEEDS = range(5)
STEPS, BATCH, LATENTS = 1200, 64, 12
LOW_BETA = 0.1
#: How far a change of L2 1 moves the code through the fragile branch, in prior deviations.
FRAGILE_GAIN = 2.0
#: The share of equal pairs that must pass, and of worse pairs that must fail.
WANTED = {"equal": ("passed", 0.9), "low-beta": ("failed", 0.95), "fragile": ("failed", 0.95)}


class Model(vaeaudit.Adapter):
    def __init__(self, recipe: str, data: Tensor) -> None:
        super().__init__()
        self.input_shape, width = tuple(data.shape[1:]), data[0].numel()
        if recipe == "conv":
            encoder = [nn.Conv2d(1, 8, 4, 2, 1), nn.ReLU(), nn.Conv2d(8, 16, 4, 2, 1), nn.ReLU()]
            encoder += [nn.Flatten(), nn.Linear(784, 2 * LATENTS)]
            decoder = [nn.Linear(LATENTS, 784), nn.ReLU(), nn.Unflatten(1, (16, 7, 7))]
            decoder += [nn.ConvTranspose2d(16, 8, 4, 2, 1), nn.ReLU()]
            decoder += [nn.ConvTranspose2d(8, 1, 4, 2, 1)]
        else:
            hidden, bend = (128, nn.ReLU) if recipe == "mlp" else (64, nn.SiLU)
            encoder = [nn.Flatten(), nn.Linear(width, hidden), bend()]
            encoder += [nn.Linear(hidden, 2 * LATENTS)]
            decoder = [nn.Linear(LATENTS, hidden), bend(), nn.Linear(hidden, width)]
            decoder += [nn.Unflatten(1, self.input_shape)]
        self.encoder, self.decoder = nn.Sequential(*encoder), nn.Sequential(*decoder)
        self.register_buffer("centre", data.mean(0).flatten())
        self.register_buffer("branch", torch.zeros(width, LATENTS))
        if recipe == "table":
            self.scale = torch.ones(width)

    def encode(self, x: Tensor) -> Normal:
        mean, log_variance = self.encoder(x).chunk(2, dim=1)
        mean = mean + (x.flatten(1) - self.centre) @ self.branch
        return Normal(mean, torch.exp(0.5 * log_variance))

    def decode(self, z: Tensor) -> Distribution:
        output = self.decoder(z)
        return Normal(output, 0.5) if output.ndim == 2 else Bernoulli(None, output, False)


def data_of(recipe: str) -> tuple[Tensor, Tensor]:
    """Return the inputs to train on, and those to audit."""
    if recipe == "table":
        rows = torch.tensor(load_digits().data, dtype=torch.float32)
        rows = rows[:, rows.std(0) > 1]
        rows = (rows - rows.mean(0)) / rows.std(0)
        return rows[300:], rows[:300]
    train, test = (read_split(FASHION_MNIST, split)[0] for split in ("train", "t10k"))
    return train[:20_000] / 255, test[:1000] / 255


def trained(recipe: str, data: Tensor, beta: float, seed: int) -> Model:
    torch.manual_seed(seed)
    model = Model(recipe, data)
    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 5e-3, total_steps=STEPS)
    for _ in range(STEPS):
        x = data[torch.randint(len(data), (BATCH,))]
        posterior = model.encode(x)
        distortion = -model.decode(posterior.rsample()).log_prob(x).sum()
        rate = kl_divergence(posterior, Normal(0.0, 1.0)).sum()
        optimizer.zero_grad()
        ((distortion + beta * rate) / BATCH).backward()
        optimizer.step()
        schedule.step()
    return model


def made_fragile(model: Model, data: Tensor) -> Model:
    """Add a branch that reads the directions in which the data vary least, so little else moves."""
    fragile = copy.deepcopy(model)
    quietest = torch.linalg.eigh(data.flatten(1).T.cov()).eigenvectors[:, :LATENTS]
    fragile.branch.copy_(FRAGILE_GAIN * quietest)
    return fragile


def audits(recipe: str, work: Path) -> dict[tuple[str, int], Result]:
    train, test = data_of(recipe)
    folders = {(kind, seed): work / f"{recipe}-{kind}-{seed}" for seed in SEEDS for kind in WANTED}
    for seed in SEEDS:
        if all((folders[kind, seed] / "report.json").exists() for kind in WANTED):
            continue
        equal = trained(recipe, train, 1.0, seed)
        models = equal, trained(recipe, train, LOW_BETA, seed), made_fragile(equal, train)
        for kind, model in zip(WANTED, models, strict=True):
            vaeaudit.audit(model, test, anomaly=False, out=folders[kind, seed])
    return {key: vaeaudit.load_result(folder) for key, folder in folders.items()}


def outcomes(results: dict[tuple[str, int], Result], kind: str, baselines: int) -> Iterator[str]:
    """Judge each candidate of a kind against every choice of baselines from other seeds."""
    for seed in SEEDS:
        others = [results["equal", other] for other in SEEDS if other != seed]
        for chosen in combinations(others, baselines):
            yield judge(results[kind, seed], None, chosen).outcome


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--work", type=Path, default=Path("vaeaudit-results/retraining"))
    parser.add_argument("--recipes", nargs="+", default=["mlp", "conv", "table"])
    options = parser.parse_args()
    met = True
    for recipe in options.recipes:
        results = audits(recipe, options.work)
        for baselines in (1, 3):
            for kind, (outcome, share) in WANTED.items():
                counts = Counter(map(str, outcomes(results, kind, baselines)))
                met &= counts[outcome] >= share * counts.total()
                print(f"{recipe}, {kind}, baselines {baselines}: {dict(counts)}", flush=True)
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
