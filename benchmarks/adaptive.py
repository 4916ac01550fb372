"""The smallest change against Foolbox's DDN, and defences and quantisers against Auto-PGD.

python -m benchmarks.adaptive [breaking] [defences] [vq] [--references 30]

Needs Debian's `dataset-fashion-mnist`, on which it trains its small models.
"""

import argparse
import sys
from functools import cache, partial

import torch
from torch import nn

import vaeaudit
from benchmarks import peers, retraining
from benchmarks.cells import cell
from benchmarks.timing import timed
from vaeaudit.search.task import Task

DEFENCES = ("jpeg:50", "bits:3", "blur:1", "noise:0.1", "hmc:2")
CODEBOOK, WIDTH, COMMITMENT = 64, 8, 0.25


class VQVAE(vaeaudit.Adapter):
    input_shape = (1, 28, 28)

    def __init__(self):
        super().__init__()
        down = nn.Conv2d(1, 16, 4, 2, 1), nn.ReLU(), nn.Conv2d(16, WIDTH, 4, 2, 1)
        up = nn.ConvTranspose2d(WIDTH, 16, 4, 2, 1), nn.ReLU(), nn.ConvTranspose2d(16, 1, 4, 2, 1)
        self.encoder, self.decoder = nn.Sequential(*down), nn.Sequential(*up, nn.Sigmoid())
        self.codebook = nn.Parameter(0.1 * torch.randn(CODEBOOK, WIDTH))

    def encode(self, x):
        return self.encoder(x)

    def quantise(self, h):
        tokens = torch.cdist(h.movedim(1, -1).flatten(1, 2), self.codebook[None]).argmin(dim=2)
        return self.codebook[tokens].mT.reshape(h.shape), tokens

    def decode(self, z):
        return self.decoder(z)


@cache
def trained(recipe):
    data = retraining.data_of("conv")[0]
    if recipe != "vq":
        return retraining.trained(recipe, data, beta=1.0, seed=0)
    torch.manual_seed(0)
    model = VQVAE()
    optimizer, error = torch.optim.Adam(model.parameters(), 3e-3), nn.functional.mse_loss
    for _ in range(retraining.STEPS):
        x = data[torch.randint(len(data), (retraining.BATCH,))]
        h = model.encode(x)
        z = model.quantise(h)[0]
        loss = error(model.decode(h + (z - h).detach()), x)
        loss += error(z, h.detach()) + COMMITMENT * error(h, z.detach())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    return model


def rows_of(task):
    return torch.arange(len(task.reference), device=task.pipeline.device)


def breaking(name, references):
    model = name if name == "demo" else trained(name)
    with cell(model, attack="breaking", references=references) as here:
        task = here.task()
        task.radii, rows = None, rows_of(task)
        ddn = partial(peers.ddn, task, rows, batch=len(rows))

        def radii(delta):
            broken = here.gains(task, rows, delta) > task.attack.goal(task, rows) * (1 - 1e-5)
            return delta.norm(dim=1).where(broken, task.case.radius)

        ddn(steps=2), here.search(steps=2)
        search, seconds = timed(here.search)
        speed = timed(partial(ddn, steps=100))[1] / seconds
        ours, theirs = radii(search.found.delta), radii(ddn(steps=300))
        checking = timed(search.mend)[1]
        ratio, mended = (
            float((each / theirs).log().mean().exp()) for each in (ours, radii(search.found.delta))
        )
    print(
        f"breaking, {name}: radii {ratio:.3f} of DDN-300's (geometric mean), median "
        f"{ours.median():.3f} against {theirs.median():.3f}, {speed:.1f}× DDN-100's speed; "
        f"with the checks {mended:.3f}, at {speed * seconds / (seconds + checking):.1f}×"
    )
    return ratio <= 1 and speed >= 2


def against_auto_pgd(name, model, references, **settings):
    with cell(model, attack="output", references=references, **settings) as here:
        task = here.task()
        rows = rows_of(task)
        search, seconds = timed(here.search)
        seconds += timed(search.mend)[1]
        peer = partial(peers.auto_pgd, task, rows, steps=100, batch=len(rows))
        delta, their_seconds = timed(peer)
        # Neither has met this judge's draws.
        judge = here.task()
        settings = judge.context.settings.model_copy(update={"search_seed": 1})
        judge = Task(type(judge.context)(judge.clean, settings), judge.case)
        ours, theirs = (
            float(here.gains(judge, rows, d).mean()) for d in (search.found.delta, delta)
        )
    print(
        f"{name}: damage {ours:.4f}, {ours / theirs:.3f} of Auto-PGD-100's, "
        f"at {their_seconds / seconds:.1f}× its speed, with the checks"
    )
    return ours >= theirs


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", default=["breaking", "defences", "vq"])
    parser.add_argument("--references", type=int, default=30)
    options = parser.parse_args()
    count, met = options.references, []
    if "breaking" in options.parts:
        met += [breaking(name, count) for name in ("demo", "mlp", "conv")]
    if "defences" in options.parts:
        met += [against_auto_pgd(name, trained("conv"), count, defence=name) for name in DEFENCES]
    if "vq" in options.parts:
        for norm in ("l2", "linf"):
            met.append(against_auto_pgd(f"VQ-VAE, {norm}", trained("vq"), count, norm=norm))
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
