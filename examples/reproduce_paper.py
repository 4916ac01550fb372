"""Reproduce Table 3 and Figures 2 to 4 of Kuzina, Welling and Tomczak (2021), and test its claims.

    python examples/reproduce_paper.py

Models, estimates and audits that exist are kept, so an interrupted run goes on when the same
command is given again. docs/paper.md discusses the results.
"""

import argparse
import json
import math
import subprocess
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path

import torch
from study import (
    audited,
    carry_out,
    failed_checks,
    parser_for,
    positive,
    summaries_of,
    table,
    with_interval,
)
from study_pictures import attack_grid, depth_curve, depth_plot
from torch import Tensor
from torch.distributions import kl_divergence
from train_beta_vae import read_split, train

import vaeaudit
from vaeaudit.detection.scores import AnomalyScore
from vaeaudit.model.pipeline import Pipeline
from vaeaudit.result.record import Estimate
from vaeaudit.runtime.batching import Batches
from vaeaudit.runtime.hardware import choose_device, has_native_bfloat16
from vaeaudit.stats.intervals import Design, mean_interval

#: The paper's Table 3: β to (−log p(x), KL), in nats.
TABLE_3 = {0.5: (234.9, 22.5), 1: (233.9, 15.1), 2: (235.5, 10.2), 4: (239, 6.8), 10: (250.6, 3.9)}
#: What the paper states, and about what its authors' code reaches.
RADII = (1, 6)
NVAE = Path(__file__).with_name("fashion_small.pt")
ELBO_SAMPLES = 2
#: A score gives all inputs the same noise, whose error would not average out over a test set.
IMAGES_PER_SEED = 10

Results = Mapping[float, vaeaudit.Result]
Row = dict[str, object]


@torch.no_grad()
def fit_to(adapter: vaeaudit.Adapter, x: Tensor, *, images: int, samples: int) -> dict[str, float]:
    """Return the means over `x` of KL, −ELBO and −log p(x), and the last one's standard error.

    Importance sampling is dear, so it runs on the first `images` only and measures how far
    −log p(x) lies under −ELBO. That gap varies far less between images than either does.
    """
    half, batches = has_native_bfloat16(x.device), Batches(4096 if x.is_cuda else 128)
    divergences, bounds, gaps = [], [], []
    for seed, part in enumerate(x.split(IMAGES_PER_SEED)):
        divergences.append(kl_divergence(adapter.encode(part), adapter.prior()).sum(dim=1))
        bounds.append(
            AnomalyScore(
                Pipeline(adapter), ELBO_SAMPLES, seed, batches, bfloat16=half
            ).negative_elbo(part)[:, 0]
        )
        if seed * IMAGES_PER_SEED < images:
            tight = AnomalyScore(
                Pipeline(adapter), samples, seed, batches, "log-px", bfloat16=half
            )(part)
            gaps.append((bounds[-1] - tight).mean())
    bound, gap = torch.cat(bounds).mean().item(), torch.stack(gaps)
    return {
        "kl": torch.cat(divergences).mean().item(),
        "elbo": bound,
        "log_px": bound - gap.mean().item(),
        "error": gap.std().item() / math.sqrt(len(gap)),
    }


def stored_fit(model: Path, x: Tensor, options: argparse.Namespace) -> dict[str, float]:
    stored = options.out / f"{model.stem}.json"
    if not stored.exists():
        print(f"Estimating −log p(x) of {model}", file=sys.stderr)
        device = choose_device("auto")
        adapter = vaeaudit.load_adapter(model).to(device, memory_format=torch.channels_last)
        fit = fit_to(adapter, x.to(device), images=options.images, samples=options.samples)
        stored.write_text(json.dumps(fit))
    return json.loads(stored.read_text())


def table_3_row(beta: float, fit: dict[str, float]) -> Row:
    log_px, kl = TABLE_3[beta]
    return {
        "β": f"{beta:g}",
        "−log p(x)": f"{fit['log_px']:.1f} ± {fit['error']:.1f}",
        "Paper's": f"{log_px:.1f}",
        "Gap": f"{fit['log_px'] / log_px - 1:+.1%}",
        "KL": f"{fit['kl']:.1f}",
        "Paper's KL": kl,
        "KL gap": f"{fit['kl'] / kl - 1:+.1%}",
        "−ELBO": f"{fit['elbo']:.1f}",
    }


def damage_rows(results: Results, radius: float) -> Iterator[Row]:
    for beta, result in results.items():
        at = {s.attack: s for s in result.record.summaries if s.radius == radius}
        supervised, unsupervised = at["supervised"].figures, at["unsupervised"].figures
        yield {
            "β": f"{beta:g}",
            "Ω, supervised": with_interval(supervised["omega"], ".1f"),
            "Ω, unsupervised": with_interval(unsupervised["omega"], ".1f"),
            "The same, all starts": f"{at['unsupervised'].omega_all_starts:.1f}",
            "Ω, noise": f"{at['noise'].figures['omega'].mean:.2f}",
            "`msssim_recon`, supervised": f"{supervised['msssim_recon'].mean:.2f}",
            "`msssim_recon`, unsupervised": f"{unsupervised['msssim_recon'].mean:.2f}",
        }


def target_rows(results: Results) -> Iterator[Row]:
    for beta, result in results.items():
        row: Row = {"β": f"{beta:g}"}
        for summary in summaries_of(result, "supervised"):
            rows = result.rows(summary)
            rise = (rows["msssim_target"] - rows["msssim_target_before"]).to_numpy()
            design = Design.of(rows["reference"].to_numpy(int), rows["target"].to_numpy(int))
            mean, low, high = mean_interval(rise, design)
            row["Before"] = f"{rows['msssim_target_before'].mean():.2f}"
            row[f"Radius {summary.radius:g}"] = f"{rows['msssim_target'].mean():.2f}"
            row[f"Rise at {summary.radius:g}"] = with_interval(
                Estimate(mean=mean, low=low, high=high), ".3f"
            )
        yield row


def depth_rows(result: vaeaudit.Result) -> Iterator[Row]:
    for summary in summaries_of(result, "supervised"):
        clean, attacked, auroc = (
            depth_curve(result, summary, series) for series in ("reference", "adversarial", "auroc")
        )
        noise, noise_auroc = (
            depth_curve(result, result.control(summary), s)["y"] for s in ("adversarial", "auroc")
        )
        for k, point in auroc.iterrows():
            yield {
                "Radius": f"{summary.radius:g}",
                "k": int(k),
                "References": f"{clean['y'][k]:.1f}",
                "Rise, adversarial": f"{attacked['y'][k] - clean['y'][k]:+.1f}",
                "Rise, noise": f"{noise[k] - clean['y'][k]:+.1f}",
                "AUROC": f"{point['y']:.2f} ({point['low']:.2f} to {point['high']:.2f})",
                "AUROC, noise": f"{noise_auroc[k]:.2f}",
            }


def draw_figure_2(folders: Mapping[float, Path], out: Path) -> None:
    command = [sys.executable, "-m", "vaeaudit", "compare", *folders.values()]
    command += ["--x", ",".join(f"{beta:g}" for beta in folders), "--x-label", "β"]
    command += ["--metric", "omega,msssim_input,msssim_recon,msssim_target"]
    command += ["--plot", out / "figure2.png", "--csv", out / "figure2.csv"]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)


def reproduce(options: argparse.Namespace) -> list[str]:
    out, (pixels, labels) = options.out, read_split(options.data, "t10k")
    x = pixels / 255
    search = {"radius": RADII, "steps": options.steps}
    folders = {beta: out / f"beta{beta:g}" for beta in options.betas}
    fits, results = [], {}
    for beta, folder in folders.items():
        model = options.models / f"{folder.name}.safetensors"
        if not model.exists():
            train(model, beta=beta, epochs=options.epochs, data=options.data)
        fits.append(table_3_row(beta, stored_fit(model, x, options)))
        results[beta] = audited(
            folder,
            vaeaudit.load_adapter(model),
            (x, labels),
            attack=("supervised", "unsupervised"),
            references=options.references,
            targets=options.targets,
            anomaly=False,
            **search,
        )
    nvae = audited(
        out / "nvae",
        vaeaudit.load_adapter(NVAE),
        (x, labels),
        attack="supervised",
        references=options.nvae_references,
        targets=options.nvae_targets,
        # The curves need no threshold, and take at most 4 samples.
        calibration=0,
        anomaly_samples=8,
        **search,
    )

    named = {f"β = {beta:g}": result for beta, result in results.items()}
    draw_figure_2(folders, out)
    attack_grid(named, "supervised", out / "supervised.png")
    attack_grid(named, "unsupervised", out / "unsupervised.png", examples=4)
    depth_plot(nvae, out / "depth.png")
    return [
        table("Table 3", fits),
        *(table(f"Damage at radius {r}", list(damage_rows(results, r))) for r in RADII),
        table("Similarity to the target's reconstruction", list(target_rows(results))),
        table("−L^{>k} of the small NVAE", list(depth_rows(nvae))),
        failed_checks(named | {"NVAE": nvae}),
    ]


def main() -> None:
    parser = parser_for(__doc__, "paper", epochs=3)
    add = parser.add_argument
    add("--betas", type=float, nargs="+", choices=TABLE_3, default=list(TABLE_3), help="models")
    add("--images", type=positive, default=200, help="test images that are importance-sampled")
    add("--samples", type=positive, default=1000, help="importance samples for each of them")
    add("--references", type=positive, default=50, help="of each β-VAE audit")
    add("--targets", type=positive, default=10, help="of each β-VAE audit")
    add("--nvae-references", type=positive, default=15, help="of the NVAE audit")
    add("--nvae-targets", type=positive, default=3, help="of the NVAE audit")
    options = parser.parse_args()
    if len(set(options.betas)) < 2:
        parser.error("Figure 2 needs at least two --betas.")
    carry_out(reproduce, options)


if __name__ == "__main__":
    main()
