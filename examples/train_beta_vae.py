"""Train the paper's convolutional β-VAE on Fashion-MNIST.

    python examples/train_beta_vae.py --beta 1 --out beta1.safetensors

The IDX files come with Debian's `dataset-fashion-mnist`. An interrupted run goes on from its
last finished epoch when the same command is given again.
"""

import argparse
import gzip
from collections.abc import Collection
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save_file
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from vaeaudit.adapters.beta_vae import ConvVAE
from vaeaudit.runtime.hardware import choose_device, has_native_bfloat16

FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")
BATCH = 128
PEAK_LEARNING_RATE = 2e-3
MAX_GRADIENT_NORM = 500.0


def read_split(folder: Path, split: str) -> tuple[Tensor, Tensor]:
    """Return the uint8 images (n, 1, 28, 28) and the labels of `train` or `t10k`."""

    def values(name: str, header_bytes: int) -> Tensor:
        content = gzip.decompress((folder / f"{split}-{name}-ubyte.gz").read_bytes())
        return torch.tensor(np.frombuffer(content, np.uint8, offset=header_bytes))

    return values("images-idx3", 16).view(-1, 1, 28, 28), values("labels-idx1", 8)


def losses(net: ConvVAE, x: Tensor) -> tuple[Tensor, Tensor]:
    """Return the batch means of −log p(x|z) and of the KL term, in nats."""
    with torch.autocast(x.device.type, torch.bfloat16, enabled=has_native_bfloat16(x.device)):
        mean, log_variance = net.posterior(x)
        logits = net.logits(mean + torch.randn_like(mean) * torch.exp(0.5 * log_variance))
    distortion = binary_cross_entropy_with_logits(logits, x, reduction="sum")
    rate = 0.5 * (mean.square() + log_variance.exp() - 1 - log_variance).sum()
    return distortion / len(x), rate / len(x)


def train(
    out: Path,
    *,
    beta: float,
    epochs: int,
    data: Path = FASHION_MNIST,
    leave_out: Collection[int] = (),
    seed: int = 0,
) -> None:
    """Train with Adam on a one-cycle schedule, and write the weights in half precision."""
    device = choose_device("auto")
    images, labels = read_split(data, "train")
    images = images[~torch.isin(labels, torch.tensor(list(leave_out)))].to(device)
    batches = len(images) // BATCH

    torch.manual_seed(seed)
    net = ConvVAE().to(device, memory_format=torch.channels_last)
    optimizer = torch.optim.Adam(net.parameters(), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, PEAK_LEARNING_RATE, total_steps=epochs * batches
    )
    parts = {"net": net, "optimizer": optimizer, "schedule": schedule}
    recipe = {"beta": beta, "epochs": epochs, "leave_out": sorted(leave_out), "seed": seed}
    out.parent.mkdir(parents=True, exist_ok=True)
    progress = out.with_suffix(".progress")
    finished = 0
    if progress.exists():
        saved = torch.load(progress, map_location=device, weights_only=True)
        if saved["recipe"] != recipe:
            raise SystemExit(f"{progress} is from a run with {saved['recipe']}. Change --out.")
        finished = saved["finished"]
        for name, part in parts.items():
            part.load_state_dict(saved[name])

    for epoch in range(finished, epochs):
        torch.manual_seed(seed * epochs + epoch)
        totals = torch.zeros(2, device=device)
        for rows in torch.randperm(len(images), device=device)[: batches * BATCH].view(-1, BATCH):
            distortion, rate = losses(net, images[rows] / 255)
            optimizer.zero_grad()
            (distortion + beta * rate).backward()
            torch.nn.utils.clip_grad_norm_(net.parameters(), MAX_GRADIENT_NORM)
            optimizer.step()
            schedule.step()
            totals += torch.stack([distortion + rate, rate]).detach() / batches
        print(f"β {beta:g}, epoch {epoch + 1}: −ELBO {totals[0]:.1f}, KL {totals[1]:.1f}")
        state = {name: part.state_dict() for name, part in parts.items()}
        torch.save({**state, "recipe": recipe, "finished": epoch + 1}, out.with_suffix(".new"))
        out.with_suffix(".new").replace(progress)

    weights = {name: value.half().cpu().contiguous() for name, value in net.state_dict().items()}
    save_file(weights, out, {name: str(value) for name, value in recipe.items()})
    progress.unlink()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--out", type=Path, required=True, help="the .safetensors file to write")
    parser.add_argument("--beta", type=float, default=1.0, help="weight of the KL term")
    parser.add_argument("--epochs", type=int, default=30)
    parser.add_argument("--data", type=Path, default=FASHION_MNIST, help="folder of IDX files")
    parser.add_argument("--leave-out", type=int, nargs="*", default=[], help="classes to omit")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if options.out.exists():
        parser.error(f"{options.out} exists already. Choose another --out.")
    if not options.data.is_dir():
        parser.error(f"{options.data} is missing. Install dataset-fashion-mnist, or give --data.")
    train(**vars(options))


if __name__ == "__main__":
    main()
