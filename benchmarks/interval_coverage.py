"""Measure how often the 95% intervals hold the truth. docs/intervals.md has the figures.

    python -m benchmarks.interval_coverage [--trials N]

Two large audits serve as populations, and are kept in --out. Smaller audits are drawn from them
with replacement, labels taking turns as in a real draw, and summed up by the product's own code.
"""

import argparse
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import torch

import vaeaudit
from vaeaudit.auditing.summary import Sampling, derived, spread_range, summarise
from vaeaudit.catalog.metric import Terms
from vaeaudit.catalog.registry import ATTACKS
from vaeaudit.cli.demo import IMAGES, MODEL
from vaeaudit.detection.curves import separation
from vaeaudit.detection.evaluation import evaluate
from vaeaudit.gate.paired import Pairs, worsening
from vaeaudit.gate.policy import FigureKey, Tolerance
from vaeaudit.model.passes import infer
from vaeaudit.result.files import load_result
from vaeaudit.stats.intervals import Design
from vaeaudit.stats.ranking import threshold_at, threshold_range

TABULAR = Path(__file__).parents[1] / "examples" / "tabular"
DESIGNS = ((50, 10), (15, 3), (6, 2), (4, 2))
TEST_SETS = ((500, 100), (200, 20), (50, 50), (15, 15))
FIGURES = ("omega", "mean_shift", "msssim_recon", "rmse_recon", "detected", "undetected_omega")
CALIBRATION, FALSE_ALARM = 100, 0.05
#: What was estimated, the estimate, and the truth.
Trial = Iterator[tuple[tuple[str, str], object, float]]


class Population:
    """A large audit, of which each input stands for many."""

    def __init__(self, folder, adapter, data, **settings):
        if not (folder / "report.json").exists():
            vaeaudit.audit(adapter, data, **settings).save(folder)
        self.result = result = load_result(folder)
        inputs = result.record.inputs
        self.labels = np.unique([f"{i.role == 'anomaly'} {i.label}" for i in inputs], False, True)[
            1
        ]
        self.scores = np.array([i.values["anomaly_score"] for i in inputs])
        roles = np.array([i.role for i in inputs])
        self.references, self.targets, self.anomalies = (
            np.flatnonzero(roles == role) for role in ("reference", "target", "anomaly")
        )
        self.normal = np.flatnonzero(roles != "anomaly")
        with torch.no_grad():
            code = infer(adapter, torch.tensor(result.tensors()["clean"])).code()
        self.means = code.mean.double().numpy()
        self.threshold = np.quantile(self.scores[self.normal], 1 - FALSE_ALARM)
        self.cases = {}
        for summary in result.record.summaries:
            rows = result.rows(summary).fillna({"target": -1})
            if not ATTACKS[summary.attack].evades_alarm:
                rows = rows.assign(**derived(rows, Terms(ATTACKS["supervised"], self.threshold)))
            table = rows[
                ["anomaly_score", "anomaly_score_before", *rows.columns.intersection(FIGURES)]
            ]
            table = table.dropna(axis=1).reset_index(drop=True)
            at = np.zeros((len(inputs), len(inputs) + 1), int)
            at[rows["reference"].to_numpy(int), rows["target"].to_numpy(int)] = table.index
            attacked = np.unique(rows["reference"].to_numpy(int))
            self.cases[summary.case()] = table, at, attacked, rows["target"].max() >= 0
        self.truth = {case: table.mean() for case, (table, *_) in self.cases.items()}
        for case, (table, *_) in self.cases.items():
            above = table["anomaly_score"].to_numpy()[:, None] - self.scores[self.references]
            self.truth[case]["auroc"] = (1 + np.sign(above).mean()) / 2

    def draw(self, random, among, count):
        turns = np.resize(random.permutation(np.unique(self.labels[among])), count)
        return np.array([random.choice(among[self.labels[among] == label]) for label in turns])

    def audit(self, random, references, targets):
        """Yield the cases of a smaller audit, with their rows, sampling and normal scores."""
        drawn = [(self.references, references), (self.targets, targets)]
        drawn += [(self.anomalies, references)] if len(self.anomalies) else []
        inputs = np.concatenate([self.draw(random, *each) for each in drawn])
        means = self.means[inputs[: references + targets]]
        spread = np.sqrt(means.var(0, ddof=1).sum() / self.means[self.normal].var(0).sum())
        calibration = random.choice(self.scores[self.normal], CALIBRATION)
        thresholds = threshold_range(calibration, FALSE_ALARM)
        labels = self.labels[inputs]
        drawn_normal = Design.of(np.arange(len(means)), labels=labels[: len(means)])
        sampling = Sampling(labels, thresholds, spread_range(means, drawn_normal))
        normal = self.scores[inputs[:references]], sampling.design(np.arange(references))
        for case, (table, at, attacked, targeted) in self.cases.items():
            aims = references + np.arange(targets) if targeted else np.array([-1])
            reference = np.flatnonzero(np.isin(inputs, attacked)).repeat(len(aims))
            target = np.tile(aims, references)
            rows = table.iloc[at[inputs[reference], inputs[target] if targeted else -1]]
            rows = rows.assign(reference=reference, target=target, counted=True)
            rows["mean_shift"] /= spread
            if not ATTACKS[case.attack].evades_alarm:
                rows = rows.assign(
                    **derived(
                        rows, Terms(ATTACKS["supervised"], threshold_at(calibration, FALSE_ALARM))
                    )
                )
            yield case, rows, sampling, normal


def audit_trial(population, random, size) -> Trial:
    for case, rows, sampling, normal in population.audit(random, *size):
        _, auroc = separation(normal, (rows["anomaly_score"].to_numpy(), sampling.design_of(rows)))
        found = summarise(case, rows, auroc, sampling).figures | {"auroc": auroc}
        for name in (name for name in (*FIGURES, "auroc") if name in found):
            yield (case.attack, name), found[name], population.truth[case][name]


def score_trial(population, random, size) -> Trial:
    normal = population.scores[population.normal]
    for case, (table, *_) in population.cases.items():
        if case.attack in ("output", "conceal", "conceal_noise"):
            attacked = table["anomaly_score"].to_numpy()
            scores = np.append(random.choice(normal, size[0]), random.choice(attacked, size[1]))
            found = evaluate(scores, np.arange(len(scores)) >= size[0], population.threshold, [])
            above = attacked[:, None] - normal
            hits = size[1] * (attacked[:, None] <= attacked).mean(axis=1)
            precision = hits / (hits + size[0] * (above <= 0).mean(axis=1))
            yield (case.attack, "auroc"), found.auroc, (1 + np.sign(above).mean()) / 2
            yield (case.attack, "auprc"), found.auprc, precision.mean()


def gate_trial(population, random, size) -> Trial:
    """Compare the supervised rows with themselves, shifted by some references and targets.

    Both sides then have the same distribution, so every true change is 0.
    """
    table, at, references, _ = next(c for c in population.cases.values() if c[3])
    picked = [
        random.integers(len(of), size=n)
        for of, n in zip((references, population.targets), size, strict=True)
    ]
    design = Design.of(np.arange(size[0]).repeat(size[1]), np.tile(np.arange(size[1]), size[0]))
    for name in ("omega", "msssim_recon"):
        whole = table[name].to_numpy()[at[np.ix_(references, population.targets)]]
        # Neighbours in this order are alike, as the same row is in two releases.
        whole = whole[np.ix_(whole.mean(axis=1).argsort(), whole.mean(axis=0).argsort())]
        jitter = np.random.default_rng(0)
        near = [(np.arange(n) + jitter.normal(0, n / 5, n)).argsort() for n in whole.shape]
        now, before = (side[np.ix_(*picked)].ravel() for side in (whole[np.ix_(*near)], whole))
        pairs = Pairs(now, before, design.references, design.targets)
        for statistic in ("mean", "median", "worst"):
            change = worsening(pairs, FigureKey("supervised", name, statistic), Tolerance(by="10%"))
            yield (name, statistic), change, 0.0


def coverage(trial, population, sizes, trials) -> pd.DataFrame:
    held = defaultdict(lambda: defaultdict(list))
    for size in sizes:
        random = np.random.default_rng(size)
        for _ in range(trials):
            for what, estimate, truth in trial(population, random, size):
                held["{}×{}".format(*size)][what].append(estimate.low <= truth <= estimate.high)
    return pd.DataFrame({s: {w: 100 * np.mean(h) for w, h in of.items()} for s, of in held.items()})


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--out", type=Path, default=Path("vaeaudit-results/interval-coverage"))
    parser.add_argument("--trials", type=int, default=1000)
    parser.add_argument("--parts", nargs="+", default=["audit", "score", "gate"])
    options = parser.parse_args()
    images = Population(
        options.out / "images",
        vaeaudit.load_adapter(MODEL),
        IMAGES,
        references=120,
        targets=40,
        anomaly_samples=4,
    )
    table = Population(
        options.out / "table",
        vaeaudit.load_adapter(
            TABULAR / "model.ckpt", adapter=f"{TABULAR}/adapter.py:TabularAdapter"
        ),
        TABULAR / "normal.csv",
        anomalies=TABULAR / "anomalies.csv",
        attack=["stealth", "conceal"],
        radius=[2],
        references=100,
        targets=40,
        score="elbo",
        threshold=63.4,
        anomaly_samples=8,
    )
    parts = {
        "audit": (audit_trial, DESIGNS, (images, table)),
        "score": (score_trial, TEST_SETS, (images, table)),
        "gate": (gate_trial, DESIGNS, (images,)),
    }
    for name in options.parts:
        trial, sizes, populations = parts[name]
        found = pd.concat(coverage(trial, each, sizes, options.trials) for each in populations)
        print(name, found.round(1).to_string(), sep="\n", flush=True)


if __name__ == "__main__":
    main()
