"""Each feature at its usual size and at ten times it, through the command line and from Python.

    python -m benchmarks.growth [plain] [breaking] [defence] [replay] [score] [harden]

The model is a plain module, trained here on Debian's `dataset-fashion-mnist`.
"""

import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import nn

import vaeaudit
from benchmarks.timing import timed, timed_program
from examples.train_beta_vae import FASHION_MNIST, read_split
from vaeaudit.catalog.command import flags_of

FACTORS = (1, 10)
#: The command, and its settings at a factor. `replay` takes the result of `plain`.
FEATURES = {
    "plain": ("run", lambda n: {"references": 50 * n}),
    "breaking": ("run", lambda n: {"references": 50 * n, "attack": "breaking"}),
    "defence": ("run", lambda n: {"references": 50 * n, "attack": "output", "defence": "jpeg:75"}),
    "replay": ("replay", lambda n: {}),
    "score": ("score", lambda n: {}),
    "harden": ("harden", lambda n: {"updates": 300 * n, "attack": "output", "anomaly": False}),
}


class VAE(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = nn.Sequential(nn.Linear(784, 128), nn.ReLU(), nn.Linear(128, 32))
        self.decoder = nn.Sequential(nn.Linear(16, 128), nn.ReLU(), nn.Linear(128, 784))

    def forward(self, x):
        mean, log_variance = self.encoder(x.flatten(1)).chunk(2, dim=1)
        z = mean + (log_variance / 2).exp() * torch.randn_like(mean)
        return self.decoder(z).sigmoid(), mean, log_variance


def trained(images):
    torch.manual_seed(0)
    model = VAE()
    optimiser = torch.optim.Adam(model.parameters(), 3e-3)
    for rows in torch.randint(len(images), (1200, 64)):
        x = images[rows].flatten(1) / 255
        output, mean, log_variance = model(x)
        rate = 0.5 * (mean.square() + log_variance.exp() - 1 - log_variance).sum()
        optimiser.zero_grad()
        (nn.functional.binary_cross_entropy(output, x, reduction="sum") + rate).backward()
        optimiser.step()
    return model.eval()


def measured(name, factor, model, scratch):
    """Return the seconds and the GB of the command, and the seconds from Python."""
    command, sized = FEATURES[name]
    settings = sized(factor) | {"likelihood": "bernoulli"}
    data, audited = scratch / f"images{factor}.npy", scratch / f"plain{factor}"
    words, call = {
        "run": (["--data", data], partial(vaeaudit.audit, model, data)),
        "replay": ([audited], partial(vaeaudit.replay, audited, model)),
        "score": (["--data", data, "--test", data], partial(vaeaudit.score, model, data, data)),
        "harden": (["--data", data], partial(vaeaudit.harden, model, data)),
    }[command]
    words += ["--adapter", f"{__file__}:VAE", "--model", scratch / "vae.pt"]
    words += ["--out", scratch / f"{name}{factor}", *flags_of(settings)]
    return *timed_program(command, *words), timed(partial(call, **settings))[1]


def main(names, scratch):
    images = read_split(FASHION_MNIST, "train")[0]
    model = trained(images)
    torch.save(model.state_dict(), scratch / "vae.pt")
    for factor in FACTORS:
        np.save(scratch / f"images{factor}.npy", images[: 3000 * factor].numpy())
    print("| Feature | Command | Ten times | Python | Ten times | Peak memory | Ten times |")
    print("|---" * 7 + "|")
    for name in FEATURES:
        if name in names or (name == "plain" and "replay" in names):
            usual, large = (measured(name, factor, model, scratch) for factor in FACTORS)
            program, memory, python = (more / less for less, more in zip(usual, large, strict=True))
            print(
                f"| {name} | {usual[0]:.1f} s | {program:.1f}× | {usual[2]:.1f} s | {python:.1f}× "
                f"| {usual[1]:.2f} GB | {memory:.1f}× |",
                flush=True,
            )


if __name__ == "__main__":
    if not set(sys.argv[1:]) <= set(FEATURES):
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as folder:
        main(sys.argv[1:] or list(FEATURES), Path(folder))
