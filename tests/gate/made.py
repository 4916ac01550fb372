"""Results made by hand, so that the right verdict is known."""

import numpy as np
import pandas as pd

from vaeaudit.catalog.registry import ATTACKS as CATALOG
from vaeaudit.catalog.settings import Settings
from vaeaudit.result import Result
from vaeaudit.result.record import Case, CheckResult, Record

ATTACKS = ("supervised", "unsupervised", "output", "noise")
TARGETS = 2


def failed_check(attack=None, radius=1.0, detail="Still gaining. Raise --steps."):
    case = Case(attack=attack, norm="l2", radius=radius, k_a=1) if attack else None
    return CheckResult(name="convergence", status="failed", detail=detail, case=case)


def make_result(change=None, *, checks=(), clean=1.0, name="model.pt", data=None, **options):
    """Reference i has Ω = 10·(i + 1)·radius under every attack. `change` edits the rows."""
    defaults = {"attack": ATTACKS, "radius": 1, "k_a": 1, "references": 20, "steps": 100}
    settings = Settings(**defaults | options)
    count = settings.references
    samples = pd.DataFrame(
        {
            "attack": attack,
            "norm": settings.norm,
            "radius": radius,
            "k_a": k_a,
            "reference": reference,
            "target": target,
            "start": None,
            "counted": True,
            "omega": 10.0 * (reference + 1) * radius,
            "msssim_recon": 0.5 + 0.4 * reference / count,
            "detected": float(reference % 2),
        }
        for attack in settings.attack
        for radius in settings.radius
        for k_a in settings.k_a
        for reference in range(count)
        for target in (range(count, count + TARGETS) if attack == "supervised" else [None])
    ).astype({"target": "Int64", "start": "Int64"})
    if change:
        change(samples)
    quality = clean * np.linspace(0.85, 0.95, count + TARGETS)
    inputs = [
        {
            "role": "reference" if index < count else "target",
            "name": f"{index}.png",
            "label": None,
            "sha256": str(index),
            "values": {"msssim": value},
        }
        for index, value in enumerate(quality)
    ]
    record = Record(
        created="2027-01-01T00:00:00Z",
        command=f"vaeaudit run --model {name}",
        settings=settings,
        model={
            "name": name,
            "adapter": "beta-vae",
            "options": {},
            "file_sha256": None,
            "weights_sha256": name.ljust(64, "0"),
            "parameters": 1,
            "input_shape": (1, 28, 28),
            "latents": (4,) * max(settings.k_a),
            "notes": [],
        },
        data={
            "name": "images",
            "generated": False,
            "available": 100,
            "sha256": "1" * 64,
            "features": None,
            "notes": [],
        }
        | (data or {}),
        inputs=inputs,
        clean={"figures": {"msssim": _figure(pd.Series(quality), min)}, "active_units": 4},
        detector={
            "score": settings.score,
            "threshold": 1.0,
            "false_alarm": settings.false_alarm,
            "calibration": 100,
            "samples": 128,
            "precision": "float32",
            "notes": [],
        },
        attacks={name: CATALOG[name].info for name in settings.attack},
        summaries=[_summary(rows) for _, rows in samples.groupby(["attack", "radius", "k_a"])],
        checks=checks,
        environment={},
        timings={},
    )
    pixels = np.random.default_rng(list(record.data.sha256.encode())).random(4)
    tensors = {"clean": pixels, "low": np.zeros(4), "high": np.ones(4)}
    curves = pd.DataFrame(columns=["attack", "radius", "k_a"])
    return Result(record, samples, curves, lambda: tensors)


def scaled(attack, metric, factor):
    """Return a `change` that multiplies one attack's metric, by a number or one for each row."""

    def change(samples):
        samples.loc[samples["attack"] == attack, metric] *= factor

    return change


def with_record(result, **fields):
    record = result.record.model_copy(update=fields)
    return Result(record, result.samples, result.curves, result.tensors)


def _summary(rows):
    worst = {"omega": max, "msssim_recon": min, "detected": min, "distance": min, "broken": max}
    worst = {name: pick for name, pick in worst.items() if name in rows}
    return rows.iloc[0][["attack", "norm", "radius", "k_a"]].to_dict() | {
        "rows": len(rows),
        "figures": {name: _figure(rows[name].dropna(), pick) for name, pick in worst.items()},
        "omega_sum": None,
        "omega_all_starts": None,
        "omega_groups": [],
        "auroc": {"mean": 0.9, "low": 0.8, "high": 0.95},
    }


def _figure(values, worst):
    mean = values.mean()
    ends = {"low": 0.98 * mean, "high": 1.02 * mean}
    return {"mean": mean, "median": values.median(), "worst": worst(values), **ends}
