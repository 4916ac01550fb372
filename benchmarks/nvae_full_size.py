"""Time the NVAE adapter at the size of the published CelebA-64 model, with random weights.

    python -m benchmarks.nvae_full_size                 # the ratios to the baseline
    python -m benchmarks.nvae_full_size --write FILE    # only the checkpoint, for a whole audit

The baseline runs as the official code does: one image, all groups and the decoder forward,
weights normalised on each call, and weight gradients on.
"""

import argparse
import statistics
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

from benchmarks.nvae_baseline import unfolded
from benchmarks.nvae_random import CELEBA_64, write_checkpoint
from benchmarks.timing import timed
from vaeaudit.adapters.nvae import NVAE
from vaeaudit.detection.scores import AnomalyScore
from vaeaudit.model.codes import GaussianCode
from vaeaudit.model.passes import infer
from vaeaudit.model.pipeline import Pipeline
from vaeaudit.runtime.batching import Batches
from vaeaudit.runtime.hardware import has_native_bfloat16

K_A = 4
GOAL = 0.25
SMALL = CELEBA_64 | {"num_channels_enc": 4, "num_channels_dec": 4, "num_groups_per_scale": 4}


def our_gradient(adapter: NVAE, x: Tensor, *, half: bool) -> None:
    x = x.clone().requires_grad_()
    with torch.autocast("cpu", torch.bfloat16, enabled=half):
        code = infer(adapter, x, K_A).code()
    _loss(code).backward()


def baseline_gradient(baseline: NVAE, x: Tensor) -> None:
    baseline.zero_grad()
    inference = infer(baseline, x.clone().requires_grad_())
    inference.reconstruction()
    _loss(inference.code(K_A)).backward()


@torch.no_grad()
def full_pass(adapter: NVAE, x: Tensor) -> None:
    AnomalyScore(Pipeline(adapter), 1, 0, Batches(1)).negative_elbo(x)


@torch.no_grad()
def curve(adapter: NVAE, x: Tensor, *, half: bool) -> None:
    AnomalyScore(Pipeline(adapter), 1, 0, Batches(adapter.groups), bfloat16=half).negative_elbo(
        x, range(adapter.groups)
    )


def median_seconds(jobs: dict[str, Callable[[], None]], repeats: int) -> dict[str, float]:
    """Run the jobs in turns, so that a busy spell hits all alike. The first turn only warms up."""
    seconds: dict[str, list[float]] = {name: [] for name in jobs}
    for _ in range(1 + repeats):
        for name, job in jobs.items():
            seconds[name].append(timed(job)[1])
    return {name: statistics.median(times[1:]) for name, times in seconds.items()}


def compare(path: str, batch: int, repeats: int) -> None:
    ours, baseline = NVAE(path), unfolded(path)
    x = torch.rand(batch, *ours.input_shape, generator=torch.Generator().manual_seed(0))
    formats = {"float32": False} | ({"bfloat16": True} if has_native_bfloat16(x.device) else {})
    print(f"{ours.groups} groups, {torch.get_num_threads()} threads, median of {repeats}")

    jobs = {name: partial(our_gradient, ours, x, half=half) for name, half in formats.items()}
    seconds = median_seconds(
        jobs | {"baseline": partial(baseline_gradient, baseline, x[:1])}, repeats
    )
    print(f"Gradient at k_A = {K_A}, a sample in batches of {batch}")
    _print_ratios({name: seconds[name] / batch for name in formats}, seconds["baseline"])

    jobs = {name: partial(curve, ours, x[:1], half=half) for name, half in formats.items()}
    jobs["baseline"] = partial(full_pass, baseline, x[:1])
    jobs["folded"] = partial(full_pass, ours, x[:1])
    seconds = median_seconds(jobs, repeats)
    print(f"Anomaly curve of one image, against {ours.groups} full passes")
    _print_ratios({name: seconds[name] for name in formats}, ours.groups * seconds["baseline"])
    print(
        f"  ({ours.groups} of our own float32 passes take {ours.groups * seconds['folded']:.3f} s)"
    )


def _loss(code: GaussianCode) -> Tensor:
    return (code.mean.square() + code.std.square()).sum()


def _print_ratios(ours: dict[str, float], baseline: float) -> None:
    print(f"  baseline {baseline:8.3f} s")
    for name, seconds in ours.items():
        print(f"  {name:8} {seconds:8.3f} s  ratio {seconds / baseline:.3f} (goal: {GOAL} or less)")


def main() -> None:
    parser = argparse.ArgumentParser(description="Time the NVAE adapter at full size.")
    parser.add_argument("--write", type=Path, help="write the checkpoint here and stop")
    parser.add_argument("--small", action="store_true", help="a tiny model, to try the script")
    parser.add_argument("--batch", type=int, default=8, help="images in one gradient")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        path = options.write or Path(folder, "nvae.ckpt")
        write_checkpoint(path, SMALL if options.small else CELEBA_64)
        if not options.write:
            compare(str(path), options.batch, options.repeats)


if __name__ == "__main__":
    main()
