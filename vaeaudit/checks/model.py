"""Checks that find a model which no attack's figures can vouch for. See docs/checks.md."""

import math
from collections.abc import Iterator

import pandas as pd
import torch
from torch import Tensor

from vaeaudit.model.codes import skl
from vaeaudit.model.pipeline import infer
from vaeaudit.model.similarity import squared_error
from vaeaudit.result.record import Case, CheckResult
from vaeaudit.search.context import AuditContext
from vaeaudit.search.hidden.probes import hidden_slopes
from vaeaudit.search.mending import MendedSearch
from vaeaudit.search.probes import slope_error, succeeds_without_budget

#: Nats of SKL between the codes of two different inputs below which the code says nothing.
COLLAPSED_SKL = 0.01
#: A gradient is masked if it is further than this from finite differences on most pilot rows.
MAX_SLOPE_ERROR = 0.6
_MEND = "`vaeaudit adapter check` says how to mend it."


def _verdict(name: str, fault: str | None, fine: str, case: Case | None = None) -> CheckResult:
    return CheckResult(
        name=name, status="failed" if fault else "passed", detail=fault or fine, case=case
    )


def determinism(scene: AuditContext) -> CheckResult:
    x = scene.inputs[: min(4, scene.model_batches.size)]
    first, second = (infer(scene.adapter, x) for _ in range(2))
    fault = None
    for part, one, other in (
        ("decoder", first.reconstruction(), first.reconstruction()),
        ("encoder", first.code().mean, second.code().mean),
        ("encoder", first.code().std, second.code().std),
    ):
        if (one - other).nan_to_num().abs().max() > 1e-5 * one.nan_to_num().abs().max():
            fault = f"The {part} gives different results for the same input. {_MEND}"
    return _verdict("determinism", fault, "The same input gives the same code and reconstruction.")


def collapse(scene: AuditContext, calibration: Tensor) -> CheckResult:
    """Fail a model whose reconstructions, or whose attacked groups, ignore the input."""
    normal, scale = scene.normal, scene.space.scale
    x, reconstructions = scene.inputs[normal], scene.reconstructions[scene.adapter.groups][normal]
    codes = scene.codes[normal]
    others = torch.cat([x, calibration.to(x)])
    if len(others) == 1:
        others = torch.cat([x, x.mean().expand_as(x)])
    other_code, other_reconstruction = codes[torch.arange(len(x)) - 1], reconstructions.roll(1, 0)
    if len(x) == 1:
        inference = infer(scene.adapter, others[1:2])
        other_code, other_reconstruction = inference.code(), inference.reconstruction()
    mean_of_the_rest = (others.sum(dim=0) - x) / (len(others) - 1)
    error, by_mean, by_other = (
        float(squared_error(x, guess, scale).nanmean().sqrt())
        for guess in (reconstructions, mean_of_the_rest, other_reconstruction)
    )
    k_a = min(scene.reconstructions)
    top = (slice(None), slice(sum(scene.latents[:k_a])))
    fault = None
    if math.isnan(error):
        fault = f"No clean input has a finite reconstruction. {_MEND}"
    elif error >= by_mean or error >= 0.98 * by_other:
        fault = (
            f"Reconstructions (RMSE {error:.3g}) are no better than the mean input ({by_mean:.3g}) "
            f"or another input's reconstruction ({by_other:.3g}), so the model is collapsed or "
            "broken. Check the weights, and that the data is of the kind it was trained on."
        )
    elif skl(codes[top], other_code[top]).nanmean() < COLLAPSED_SKL:
        fault = (
            f"The code at k_A = {k_a} is the same for every input, so Ω is near 0 whatever an "
            "attacker does. Raise --k-a."
        )
    fine = f"Reconstructions (RMSE {error:.3g}) beat the mean input ({by_mean:.3g})."
    return _verdict("collapse", fault, fine)


def finite_scores(
    scene: AuditContext, tables: list[pd.DataFrame], normal_scores: Tensor, searched: list[Tensor]
) -> CheckResult:
    """Fail if any clean value, any score, or anything that a search met is not finite."""
    clean = [scene.codes.mean, scene.codes.std.log(), *scene.reconstructions.values()]
    broken = ~torch.stack([values.flatten(1).isfinite().all(dim=1) for values in clean]).all(dim=0)
    numbers = [torch.tensor(table.to_numpy(dtype=float)) for table in tables]
    counts = {
        "clean inputs": int(broken.sum()),
        "anomaly scores of clean inputs": int((~normal_scores.isfinite()).sum()),
        "adversarial inputs": sum(int((~n.isfinite().all(dim=1)).sum()) for n in numbers),
        "searches": sum(int((~finite).sum()) for finite in searched),
    }
    where = ", ".join(f"{name}: {count}" for name, count in counts.items() if count)
    fault = where and (
        f"The model gave NaN or infinite values or gradients ({where}), and the figures leave "
        "those out. Clamp the log-variance, and look for a log, root or division at 0."
    )
    return _verdict("finite", fault, "Every code, gradient and score was finite.")


def search_checks(hunt: MendedSearch) -> Iterator[CheckResult]:
    """Check one attack, mending what more searching can mend."""
    yield hunt.outdo_black_box()
    yield hidden_slopes(hunt)
    yield hunt.converge()
    yield _gradient(hunt)
    attack, found = hunt.attack, hunt.found
    success = hunt.on_pilot(
        "unbounded", lambda rows: {"ok": succeeds_without_budget(attack, rows, found.delta[rows])}
    )
    fault = None
    if success["ok"].float().mean() < 0.5:
        fault = (
            "Even with a budget that allows swapping in another input, the search did not get "
            f"half as far as that swap, so it cannot follow this model's gradient. {_MEND}"
        )
    yield _verdict("unbounded", fault, "Without a budget the attack succeeds.", attack.case)


def _gradient(hunt: MendedSearch) -> CheckResult:
    attack, found = hunt.attack, hunt.found
    flat = ~found.sloped[hunt.counted] & found.finite[hunt.counted]
    # Half-way, since the gradient vanishes at an optimum.
    errors = hunt.on_pilot(
        "slopes", lambda rows: {"error": slope_error(attack, rows, found.delta[rows] / 2)}
    )["error"]
    fault = None
    if flat.float().mean() > 0.1:
        fault = f"The gradient is missing or 0 for {int(flat.sum())} of {len(flat)} inputs. {_MEND}"
    elif (errors > MAX_SLOPE_ERROR).float().mean() > 0.5:
        fault = f"The gradient disagrees with how the model really changes: it is masked. {_MEND}"
    if fault:
        return _verdict("gradient", fault, "", hunt.scope)
    return _verdict("gradient", None, "Gradients agree with finite differences.", attack.case)
