"""Harden a model with the defaults, and test the result in ways that `harden` itself does not.

    python -m benchmarks.hardening demo OUT        also nvae, table and sd
    python -m benchmarks.hardening peers OUT       DDN and a classifier, on the demo's OUT
    python -m benchmarks.hardening rivals OUT [CHECKPOINT ...]
    python -m benchmarks.hardening picture OUT

`rivals` fine-tunes the demo with noise, and audits it and any checkpoints with a higher β on the
same references. Fashion-MNIST comes with Debian's `dataset-fashion-mnist`.
"""

import sys
import time
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save_file
from torch.nn.functional import binary_cross_entropy_with_logits

import vaeaudit
from benchmarks.cells import MODELS, photos
from examples.train_beta_vae import FASHION_MNIST, read_split
from vaeaudit.cli.demo import MODEL
from vaeaudit.cli.process import keep_freed_memory
from vaeaudit.report.hardening import print_hardening

TRAINING = FASHION_MNIST / "train-images-idx3-ubyte.gz"
TABULAR = Path(__file__).parents[1] / "examples" / "tabular"
#: Smaller audits, which do not change the training.
BRIEF = {"attack": "output,breaking", "anomaly": False}


def harden(out, model, data, **settings):
    began = time.process_time()
    hardened = vaeaudit.harden(model, data, out=out, **settings)
    print_hardening(hardened)
    print(hardened.training, f"{time.process_time() - began:.0f} s of CPU time in all")
    return hardened


def demo(out):
    harden(out, vaeaudit.load_adapter(MODEL), TRAINING)


def nvae(out):
    harden(out, vaeaudit.load_adapter(MODELS["nvae"][0]), TRAINING, steps=100, **BRIEF)


def table(out):
    model = vaeaudit.load_adapter(TABULAR / "model.ckpt", f"{TABULAR}/adapter.py:TabularAdapter")
    harden(out, model, TABULAR / "normal.csv", anomalies=TABULAR / "anomalies.csv")


def sd(out):
    model = vaeaudit.load_adapter(MODELS["sd"][0], size=32)
    crops = photos(2000)[:, 16:48, 16:48]
    audits = {"attack": "output", "anomaly": False, "references": 6, "steps": 20}
    hardened = harden(out, model, crops, norm="linf", radius="8/255", **audits)
    unseen = torch.tensor(photos(32, seed=1)[:, 16:48, 16:48]).permute(0, 3, 1, 2) / 255
    with torch.no_grad():
        codes = [each.encode(unseen).mean for each in (model, hardened.model)]
        errors = [(model.decode(z).mean - unseen).square().flatten(1).mean(1) for z in codes]
    print("PSNR", *(f"{-10 * error.log10().mean():.2f}" for error in errors))
    print(f"codes moved by {(codes[1] - codes[0]).norm() / codes[0].norm():.1%}")


@torch.no_grad()
def clean_figures(model, images):
    codes = torch.cat([model.encode(x).mean for x in images.split(100)])
    decoded = torch.cat([model.decode(z).mean for z in codes[:2000].split(100)])
    return codes, float(vaeaudit.msssim(images[:2000], decoded).mean())


def peers(out):
    import foolbox
    from sklearn.linear_model import LogisticRegression

    old, new = (vaeaudit.load_adapter(path) for path in (MODEL, out / "model.safetensors"))
    (train, taught), (test, labels) = (read_split(FASHION_MNIST, s) for s in ("train", "t10k"))
    classifier = LogisticRegression(max_iter=300)
    classifier.fit(clean_figures(old, train[:10_000] / 255)[0], taught[:10_000])
    for name, model in (("before", old), ("after", new)):
        codes, msssim = clean_figures(model, test / 255)
        print(f"{name}: MS-SSIM {msssim:.4f}, accuracy {classifier.score(codes, labels):.2%}")

    result = vaeaudit.load_result(out / "after")
    rows = result.samples.query("attack == 'breaking'")
    x = torch.tensor(result.tensors()["clean"][rows["reference"]])
    clean = new.requires_grad_(False).decode(new.encode(x).mean).mean

    class Unbroken(torch.nn.Module):
        def forward(self, inputs):
            margin = vaeaudit.msssim(new.decode(new.encode(inputs).mean).mean, clean) - 0.8
            return torch.stack([margin, -margin], dim=1)

    # MS-SSIM has no slope at the reference itself.
    torch.manual_seed(0)
    start = (x + 1e-3 * torch.randn_like(x)).clamp(0, 1)
    judge, zeros = foolbox.PyTorchModel(Unbroken().eval(), (0, 1)), torch.zeros(len(x)).long()
    _, found, broken = foolbox.attacks.DDNAttack(steps=200)(judge, start, zeros, epsilons=None)
    theirs = (found - x).flatten(1).norm(dim=1).where(broken, torch.inf).numpy()
    ratios = theirs / rows["distance"].to_numpy()
    print(f"median radius: ours {rows['distance'].median():.3f}, DDN {np.median(theirs):.3f}")
    print(f"DDN over ours: least {ratios.min():.3f}, {(ratios < 0.95).sum()} under 0.95")


def with_noise(sigma, path, updates=300):
    """Fine-tune the whole demo model to reconstruct clean images from noisy ones."""
    torch.manual_seed(0)
    net, images = vaeaudit.load_adapter(MODEL).net, read_split(FASHION_MNIST, "train")[0]
    optimiser = torch.optim.Adam(net.to(memory_format=torch.channels_last).parameters(), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 5e-4, total_steps=updates)
    for rows in torch.randint(len(images), (updates, 64)):
        x = images[rows] / 255
        # Each image gets its own level, so that clean ones stay familiar.
        noisy = (x + sigma * torch.rand(len(x), 1, 1, 1) * torch.randn_like(x)).clamp(0, 1)
        with torch.autocast("cpu", torch.bfloat16):
            mean, log_variance = net.posterior(noisy)
            logits = net.logits(mean + torch.randn_like(mean) * (0.5 * log_variance).exp())
        rate = 0.5 * (mean.square() + log_variance.exp() - 1 - log_variance).sum()
        optimiser.zero_grad()
        (binary_cross_entropy_with_logits(logits, x, reduction="sum") + rate).backward()
        optimiser.step()
        schedule.step()
    save_file({name: t.contiguous() for name, t in net.state_dict().items()}, path)
    return path


def rivals(out, *checkpoints):
    noisy = with_noise(0.6, out / "noise.safetensors")
    test = read_split(FASHION_MNIST, "t10k")[0][:2000] / 255
    for path in (noisy, *checkpoints):
        model = vaeaudit.load_adapter(path)
        summary = vaeaudit.audit(model, TRAINING, attack="breaking", anomaly=False).summary
        radius, msssim = summary["distance_median"].item(), clean_figures(model, test)[1]
        print(f"{path}: median radius {radius:.2f}, clean MS-SSIM {msssim:.4f}", flush=True)


def picture(out):
    """Draw the references that the output attack harms most in the original."""
    from matplotlib import pyplot

    results = [vaeaudit.load_result(out / name) for name in ("before", "after")]
    rows = [result.samples.query("attack == 'output'") for result in results]
    worst = rows[0].nsmallest(8, "msssim_recon")
    old, new = (result.tensors() for result in results)
    strips = {
        "Input": old["clean"][worst["reference"]],
        "Reconstruction": old["clean_reconstruction_1"][worst["reference"]],
        "Attacked, L2 radius 1": old["adversarial"][worst.index],
        "Its reconstruction": old["reconstruction"][worst.index],
        "Hardened, and\nattacked afresh": new["reconstruction"][worst.index],
    }
    figure, axes = pyplot.subplots(len(strips), figsize=(8, 4), layout="constrained")
    for axis, (title, images) in zip(axes, strips.items(), strict=True):
        axis.imshow(np.hstack(images[:, 0]), cmap="gray", vmin=0, vmax=1, interpolation="nearest")
        axis.set(xticks=[], yticks=[])
        axis.set_ylabel(title, rotation=0, ha="right", va="center")
    figure.savefig(
        Path(__file__).parents[1] / "docs" / "images" / "harden.png", dpi=110, bbox_inches="tight"
    )


if __name__ == "__main__":
    keep_freed_memory()
    commands = {f.__name__: f for f in (demo, nvae, table, sd, peers, rivals, picture)}
    commands[sys.argv[1]](Path(sys.argv[2]), *sys.argv[3:])
