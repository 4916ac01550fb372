"""Decide how to read a decoder that gives only a mean. See docs/likelihood.md."""

import math
from enum import IntEnum

import torch
from torch import Tensor

from vaeaudit.data.space import valid_range
from vaeaudit.detection.balance import Balance, balance
from vaeaudit.model.pipeline import Pipeline
from vaeaudit.model.readings import BernoulliReading
from vaeaudit.runtime.batching import Batches, Columns, flat

#: How far from 1 the weight of a loss may be, as a factor. The other's is then over 2 away.
_WEIGHT_TOLERANCE = 1.25
#: Above these, the three figures of `Balance.lean` speak for the squared error. They were set
#: on small trained models.
_LEANS_TO_MSE = (0.3, 0.35, 0.35)
#: Means below this outweigh the biases, which a blank background can mislead.
_CLEARLY_BCE = 0.25
#: The rank correlation from which the two readings count as one detector.
_ALIKE = 0.97
#: Slack for rounding at the ends of the range, as a share of it.
_ROUNDING = 1e-4
#: A value at an end of the range, where the input is this far inside it, was cut off: BCE
#: would charge 16 nats for it. More than a stray one rules BCE out.
_INSIDE, _STRAY = 0.02, 1e-3


class Finding(IntEnum):
    """Stored with a run's unfinished work, hence a number."""

    OUT_OF_RANGE = 0
    NO_RANGE = 1
    BALANCED = 2
    ALIKE = 3
    UNPROVED = 4


def fits_in(unit: BernoulliReading, values: Tensor) -> bool:
    return not ((unit.share(values) - 0.5).abs() > 0.5 + _ROUNDING).any()


def weighed(pipeline: Pipeline, x: Tensor, y: Tensor, batches: Batches) -> Columns:
    """Return one row: the `finding` on the normal inputs `x`, whether to read the decoder as
    `bernoulli`, and the `weights` of both losses (NaN if they were not measured)."""
    unit = pipeline.unit_range
    mean = batches.map(lambda part: pipeline.infer(x[part], y=y[part]).reconstruction(), len(x))
    p, wanted = flat(unit.share(mean)), flat(unit.share(x))
    cut_off = ((p <= 0) | (p >= 1)) & ((wanted - 0.5).abs() < 0.5 - _INSIDE)
    found, finding, bernoulli = None, Finding.OUT_OF_RANGE, False
    if fits_in(unit, x) and fits_in(unit, mean) and cut_off.float().mean() <= _STRAY:
        found = balance(pipeline, x, y, unit, batches)
        bounded = all(limit.isfinite().all() for limit in valid_range(pipeline.spec))
        finding, bernoulli = _verdict(found, bounded=bounded)
    return {
        "finding": torch.tensor([int(finding)]),
        "bernoulli": torch.tensor([bernoulli]),
        "weights": found.weights[None] if found else torch.full((1, 2), math.nan),
    }


def _verdict(found: Balance | None, *, bounded: bool) -> tuple[Finding, bool]:
    """A loss is proved if its weight is 1, and the lean speaks against the other loss at a β that
    would leave the same widths: the squared error at about 0.3, or BCE at about 3."""
    if found is None or not found.lean.isfinite().all():
        return Finding.UNPROVED if bounded else Finding.NO_RANGE, False
    widths, means, biases = (found.lean > found.lean.new_tensor(_LEANS_TO_MSE)).tolist()
    leans_to_mse = widths + means + biases >= 2
    bce_fits, mse_fits = (found.weights.log().abs() < math.log(_WEIGHT_TOLERANCE)).tolist()
    if mse_fits and leans_to_mse and found.lean[1] > 0:
        return Finding.BALANCED, False
    # First, since on black-and-white data the widths lean to BCE whatever the loss.
    if found.agreement >= _ALIKE and (bounded or bce_fits):
        return Finding.ALIKE, True
    if bce_fits and not widths and (not biases or found.lean[1] < _CLEARLY_BCE):
        return Finding.BALANCED, True
    return (Finding.UNPROVED, not leans_to_mse) if bounded else (Finding.NO_RANGE, False)


def explained(finding: Finding, name: str, weights: list[float]) -> str:
    """Say what was found, for the detector's notes."""
    bce, mse = weights
    measured = (
        f"its posteriors balance the KL with {bce:.2g} × binary cross-entropy, or with "
        f"{mse:.2g} × the squared error"
        if math.isfinite(bce + mse)
        else "its posteriors, or so few inputs, say nothing of its loss"
    )
    reason = {
        Finding.OUT_OF_RANGE: "its outputs or inputs are no probabilities within the valid range",
        Finding.NO_RANGE: "the adapter declares no bounds, and nothing proves another loss",
        Finding.BALANCED: f"{measured}, and their shape speaks against the other loss",
        Finding.ALIKE: "both losses rank normal inputs alike",
        Finding.UNPROVED: f"that is unproved, since {measured}",
    }[finding]
    return f"The decoder gives only a mean, which is read as {name.capitalize()}: {reason}."
