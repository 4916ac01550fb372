"""The check for slopes that a model hides: thresholds, rounding, saturation and cut graphs.

The gradient check sees only what misleads at the point found. Damage that the gradient never
points to takes other means: a search with the suspect operations bridged, and sparse starts.
"""

from copy import copy
from dataclasses import replace

import torch
from torch import Tensor

from vaeaudit.model.codes import skl
from vaeaudit.model.pipeline import infer
from vaeaudit.result.record import CheckResult
from vaeaudit.runtime.batching import Columns
from vaeaudit.runtime.randomness import generator_for
from vaeaudit.search.ascent import Found, search, strongest
from vaeaudit.search.hidden.sparse import STARTS, sparse_starts
from vaeaudit.search.hidden.suspects import Suspects
from vaeaudit.search.mending import MendedSearch
from vaeaudit.search.schedules import StepSchedule
from vaeaudit.search.task import Attack

NAME = "hidden-slopes"
#: If the probes add this share to the pilot's gain, every row gets them.
WORTH_SPREADING = 0.1
#: The check fails if, beside a suspect operation, they add this share,
HIDDEN_GAIN = 0.25
#: or if this share of the gain on a straight path is missing from the gradient along it.
UNEXPLAINED = 0.1
#: A lent slope is only roughly right, so the step must not shrink at each loss.
_ROUGH = StepSchedule(
    first_step=1, annealing=30, momentum=0.7, tolerance=0.01, promise=0, first_heat=8
)
_SPARSE_STEPS = 20
_PATH_POINTS = (8, 64)
_NAMED_SITES = 3


def hidden_slopes(hunt: MendedSearch) -> CheckResult:
    attack = hunt.attack
    if not attack.max_steps:
        return hunt.check(NAME, "passed", "Eq. 4 alone was asked for, so nothing was probed.")
    suspects = hunt.suspects
    rows = hunt.pilot if suspects.bridges or suspects.gaps else hunt.few
    tried = _probed(hunt, suspects, "probes", rows)
    before, after = (tried[name][tried["before"].isfinite()].sum() for name in ("before", "after"))
    more = float((after - before) / before.abs().clamp_min(1e-30))
    unexplained = 0.0
    if suspects.cuts or suspects.gaps:
        deltas = dict(zip(rows.tolist(), tried["delta"], strict=True))
        errors = hunt.on(
            "paths",
            rows,
            lambda some: _unexplained(hunt, suspects, some, [deltas[r] for r in some.tolist()]),
        )
        unexplained = float(errors["share"].quantile(0.75))
    mended = _keep_better(hunt, rows, tried)
    if more > WORTH_SPREADING and len(rest := hunt.counted[~torch.isin(hunt.counted, rows)]):
        mended += _keep_better(hunt, rest, _probed(hunt, suspects, "probes of the rest", rest))

    if unexplained > UNEXPLAINED or (more > HIDDEN_GAIN and (suspects.bridges or suspects.gaps)):
        named = "; ".join(suspects.names[:_NAMED_SITES])
        named += " and more" * (len(suspects.names) > _NAMED_SITES)
        detail = (
            f"The gradient hides part of how the model changes, behind {named}, so a search "
            "may miss damage. Take the step out of the adapter, or make it smooth."
        )
        return CheckResult(name=NAME, status="failed", detail=detail, case=hunt.scope)
    if mended:
        detail = f"A sparse or bridged start beat the search on {mended} of the inputs."
        return hunt.check(NAME, "mended", detail)
    return hunt.check(NAME, "passed", "No probe found a slope that the gradient hides.")


def _probed(hunt: MendedSearch, suspects: Suspects, name: str, rows: Tensor) -> Columns:
    """Return for each row the best point of the probes, and the gains without and with them."""
    attack = hunt.attack
    bridged = copy(attack)
    if suspects.bridges:
        bridged.bridges, bridged.half, bridged.pace = suspects.bridges, False, _ROUGH

    def probe(some: Tensor) -> Columns:
        before = hunt.exact_gain(some)
        points = [_from_sparse_starts(hunt, bridged, some)]
        if suspects.bridges:
            firsts = some - some % attack.starts
            found = bridged.find((firsts[:, None] + torch.arange(attack.starts).to(some)).flatten())
            points.append(found[strongest(found.gain, attack.starts)])
        region, objective = attack.region(some), attack.objective()
        deltas = torch.stack([point.delta for point in points])
        gains = torch.stack([objective.values(region.inputs(d), some) for d in deltas])
        gain, best = gains.nan_to_num(-torch.inf).max(dim=0)
        delta = deltas[best, torch.arange(len(some))]
        return {"delta": delta, "before": before, "after": torch.maximum(before, gain)}

    return hunt.on(name, rows, probe)


def _from_sparse_starts(hunt: MendedSearch, attack: Attack, rows: Tensor) -> Found:
    scene, k_a = attack.scene, attack.case.k_a

    def moved(x: Tensor, some: Tensor) -> Tensor:
        return skl(infer(scene.adapter, x, k_a).code(), attack.codes[attack.reference[some]])

    # By Ω whatever the attack, so that the attacks on one reference share a sweep.
    objective = replace(attack.objective(), gain=moved, batches=scene.encoder_batches)
    starts, sweeps = [], vars(hunt.work).setdefault("sweeps", {})
    for row in rows.split(1):
        reference = int(attack.reference[row])
        key = reference, attack.case.radius, k_a
        if key not in sweeps:
            generator = generator_for(scene.settings.search_seed, "sparse", reference)
            # Under L∞, every value has the whole budget already.
            queries = hunt.effort.sweep if attack.case.norm == "l2" else 0
            sweeps[key] = sparse_starts(objective, attack.region(row), row, queries, generator)
        starts.append(sweeps[key])
    if any(start is None for start in starts):
        return Found.at(attack.noise(rows, "probe"))
    both = rows.repeat_interleave(STARTS)
    # Short steps, which do not fall back over the threshold that the start has crossed.
    pace = replace(attack.pace, first_step=attack.pace.first_step / 4, rivals=STARTS, annealing=0)
    steps = torch.full_like(both, min(_SPARSE_STEPS, attack.max_steps))
    start = torch.cat([start for start in starts if start is not None])
    found = search(
        attack.objective(attack.half), attack.region(both), both, start, steps=steps, pace=pace
    )
    return found[strongest(found.gain, STARTS)]


def _keep_better(hunt: MendedSearch, rows: Tensor, tried: Columns) -> int:
    better = tried["after"] > tried["before"] + 0.01 * tried["before"].abs()
    hunt.found.delta[rows[better]] = tried["delta"][better]
    hunt.found.gain[rows[better]] = tried["after"][better]
    return int(better.sum())


def _unexplained(
    hunt: MendedSearch, suspects: Suspects, rows: Tensor, probed: list[Tensor]
) -> Columns:
    """Compare the gain along straight paths with the integral of its gradient.

    They are equal for any continuous model whose gradient is right, however it is written.
    """
    attack = hunt.attack
    region, objective = attack.region(rows), replace(attack.objective(), gain=attack.smooth_gain)
    clean = objective.values(region.x, rows)
    found = (objective.values(region.inputs(hunt.found.delta[rows]), rows) - clean).abs()
    worst = torch.zeros_like(found)
    for delta in (hunt.found.delta[rows], torch.stack(probed), attack.noise(rows, "path")):
        true = objective.values(region.inputs(delta), rows) - clean
        move = region.inputs(delta) - region.x
        # A finer sum mends an error of integration, but not a jump.
        for points in _PATH_POINTS:
            shares = ((torch.arange(points) + 0.5) / points).tolist()
            x = torch.cat([region.x + share * move for share in shares])
            slopes = objective.slopes(x, rows.repeat(points))[1].view(points, *move.shape)
            missing = true - (slopes.mean(dim=0) * move).flatten(1).sum(dim=1)
            missing = missing if attack.gain_may_jump and not suspects.gaps else missing.abs()
            share = (missing / torch.maximum(found, true.abs())).nan_to_num(0, 0, 0)
            if share.max() <= UNEXPLAINED:
                break
        worst = worst.maximum(share)
    return {"share": worst}
