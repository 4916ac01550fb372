"""Prove the units of a module's inputs and outputs, from how well it reconstructs the data."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import torch
from torch import Tensor

from vaeaudit.adapters.plain.conventions import UNIT, Conventions, Output, Range
from vaeaudit.adapters.plain.network import Head
from vaeaudit.data.units.pixels import PIXEL_ROUNDING
from vaeaudit.errors import AdapterError, InputError

#: The module's output at a head, for a batch in the module's own units.
Reconstruct = Callable[[Tensor, int], Tensor]
#: What `code_size` says of a batch in the module's own units.
SizeOfCodes = Callable[[Tensor], float]

#: One reading beats another if its squared error is at most this share of the other's.
_CLEARLY = 0.8
#: Errors within this factor of each other are equal.
_TIED = 1.05
_SIGNED = Range.of("-1:1")
_BYTES = Range.of("0:255")
_USUAL = (UNIT, _SIGNED, Range.of("-0.5:0.5"), _BYTES)
#: Images show their range if they come this near to both its ends, as a share of it.
_NEAR_THE_ENDS = 0.1
#: Codes are the prior's size within the first factor of it, and are not beyond the second.
_FITS_PRIOR, _MISSES_PRIOR = 1.6, 2.5
# Normalisations lie too near each other to be told apart, so one that fits is only a reason to ask.
_NORMALISED = tuple(
    Range.of(f"mean={mean},std={std}") for mean, std in [(0.5, 0.25), (0.1307, 0.3081)]
)


@dataclass(frozen=True)
class Reading:
    inputs: Range
    output: Output
    error: float = math.inf

    def __str__(self) -> str:
        return f"--input-range={self.inputs.text} --output {self.output}"


def settle(
    name: str,
    heads: list[Head],
    given: Conventions,
    reconstruct: Reconstruct,
    size_of_codes: SizeOfCodes,
    x: Tensor | None,
    *,
    images: bool,
) -> Reading:
    """Return the one reading that the options, the last layer and the data `x` allow."""
    if given.output and given.output.index >= len(heads):
        raise AdapterError(
            f"{name} has no output {given.output}. Give --output {given.output.kind}."
        )
    if not images and given.input_range not in (None, UNIT):
        raise AdapterError("--input-range is for images. Scale other data as for training.")
    fixed = given.input_range or (None if images else UNIT)
    if fixed and given.output:
        return Reading(fixed, given.output)
    presumed = _presumed(heads, fixed, given.output, with_data=x is not None)
    options = "--input-range (0:1, -1:1, or mean=M,std=S) and " * (not fixed)
    options += "--output (mean, logits, probabilities or tanh)"
    if x is None:
        if presumed:
            return presumed
        raise AdapterError(
            f"The units of {name} cannot be proved without --data. Give that, or {options}."
        )
    ranges = [fixed] if fixed else [*_USUAL, *_NORMALISED, *_own_normalisation(x)]
    readings = sorted(
        _measured(heads, ranges, given.output, reconstruct, x, images), key=lambda r: r.error
    )
    if not readings:
        raise AdapterError(
            f"{name} gives no finite reconstruction of the data. Check both, or give {options}."
        )
    best, spread = readings[0], float(x.var(dim=0, correction=0).mean())
    learned = best.error < _CLEARLY * spread
    if not images and not learned:
        _require_scaled(name, best, reconstruct, x)
    if presumed:
        own = [r for r in readings if (r.inputs, r.output) == (presumed.inputs, presumed.output)]
        if own and not (learned and best.error < _CLEARLY * own[0].error):
            return own[0]
    if not learned:
        raise AdapterError(
            f"The units of {name} cannot be proved: in none does it reconstruct the data clearly "
            f"better than their mean does. Check the weights and the data, or give {options}."
        )
    best, *rivals = _contenders(readings, lambda inputs: size_of_codes(inputs.from_unit(x)))
    if best.inputs not in (fixed, *_USUAL):
        raise AdapterError(
            f"{name} seems trained on normalised images: it reconstructs the data best with "
            f"{best}. Give the values that it was trained with, as --input-range mean=M,std=S."
        )
    if rivals:
        raise AdapterError(
            f"The units of {name} cannot be proved: it reconstructs the data about as well with "
            f"{best} as with {rivals[0]}. Give those that it was trained with."
        )
    return best


def range_of_data(name: str, least: float, most: float, given: Range | None) -> Range:
    """Return the range of images that leave [0, 1], and so are taken to be in the model's units."""
    for inputs in [given] if given else _USUAL[1:]:
        black, white = min(inputs.black), max(inputs.white)
        gaps = (least - black) / (white - black), (white - most) / (white - black)
        if min(gaps) >= -PIXEL_ROUNDING and (given or max(gaps) <= _NEAR_THE_ENDS):
            return inputs
    cause = f"outside --input-range={given.text}" if given else "which shows no usual range"
    raise InputError(
        f"The images run from {least:g} to {most:g}, {cause}. Give them in [0, 1], or give the "
        f"range that {name} was trained on, as --input-range=-1:1 or mean=M,std=S."
    )


def code_size(mean: Tensor, std: Tensor | None) -> float:
    """Return the means' variance over what N(0, I) leaves for it, or NaN if that says nothing.

    Training brings this to 1, unless the KL term is so weak that σ is next to nothing.
    """
    if std is None or std.square().median() < 1e-3:
        return math.nan
    return float(mean.square().sum() / (1 - std.square()).clamp_min(0).sum())


def _contenders(readings: list[Reading], size: Callable[[Range], float]) -> list[Reading]:
    """Return the best readings that nothing tells apart. ReLUs work much alike at any scale."""
    near = [r for r in readings if readings[0].error >= _CLEARLY * r.error]
    # Trained on bytes, a network's biases would swamp inputs that are 255 times smaller.
    near = [r for r in near if r.inputs != _BYTES] or near
    misfit = {r: abs(math.log(size(r.inputs) or math.nan)) for r in near}
    fitting = min((r.error for r in near if misfit[r] < math.log(_FITS_PRIOR)), default=math.inf)
    # A model that was trained only briefly misses the prior, but still reconstructs best.
    return [
        r for r in near if not (misfit[r] > math.log(_MISSES_PRIOR) and fitting < _TIED * r.error)
    ]


def _presumed(
    heads: list[Head], inputs: Range | None, output: Output | None, *, with_data: bool
) -> Reading | None:
    """Return the reading that a bounded output implies: an autoencoder gives what it takes."""
    if output is None and len(heads) > 1:
        return None
    index = output.index if output else 0
    form = heads[index].form
    if output and output.kind != "mean":
        return Reading(inputs or (_SIGNED if output.kind == "tanh" else UNIT), output)
    if form in ("sigmoid", "logits") and inputs in (None, UNIT):
        return Reading(UNIT, output or Output("logits" if form == "logits" else "mean"))
    # Many a tanh is trained on [0, 1], which only the data shows.
    if form == "tanh" and (inputs == _SIGNED or (inputs is None and with_data)):
        return Reading(_SIGNED, Output("mean", index))
    return None


def _measured(
    heads: list[Head],
    ranges: list[Range],
    given: Output | None,
    reconstruct: Reconstruct,
    x: Tensor,
    images: bool,
) -> list[Reading]:
    found = []
    for inputs in ranges:
        for index, head in enumerate(heads):
            outputs = [Output(kind, index) for kind in _kinds(head, inputs, x, images)]
            if given:
                outputs = [given] if given.index == index else []
            # A range in which the module takes another branch is not the one that was read.
            with suppress(AdapterError):
                values = reconstruct(inputs.from_unit(x), index)
                for output in outputs:
                    error = float((output.mean(values, inputs) - x).square().mean())
                    found += [Reading(inputs, output, error)] if math.isfinite(error) else []
    return found


def _kinds(head: Head, inputs: Range, x: Tensor, images: bool) -> list[str]:
    """Return the distinct meanings that a head's values can have."""
    if head.form == "logits":
        return ["logits"]
    if head.form == "sigmoid":
        return ["mean" if inputs == UNIT else "probabilities"]
    if head.form == "tanh":
        return ["mean", "tanh"] if inputs == UNIT and images else ["mean"]
    may_be_logits = head.spread is None and bool(((x >= 0) & (x <= 1)).all())
    return ["mean", "logits"] if may_be_logits else ["mean"]


def _own_normalisation(x: Tensor) -> list[Range]:
    std, mean = torch.std_mean(x, dim=(0, 2, 3))
    lists = [",".join(f"{value:.3g}" for value in values.tolist()) for values in (mean, std)]
    return [Range.of(f"mean={lists[0]},std={lists[1]}")] if (std > 0).all() else []


def _require_scaled(name: str, best: Reading, reconstruct: Reconstruct, x: Tensor) -> None:
    """Refuse a table that the module reconstructs only once it is scaled."""
    axes = [axis for axis in range(x.ndim) if axis != 1]
    low, high = x.amin(axes, keepdim=True), x.amax(axes, keepdim=True)
    scalers = {
        "standardised": (x.mean(axes, keepdim=True), x.std(axes, keepdim=True)),
        "scaled to [0, 1]": (low, high - low),
    }
    for scaling, (offset, unit) in scalers.items():
        scaled = (x - offset) / unit.where(unit > 0, 1)
        error = (reconstruct(scaled, best.output.index) - scaled).square().mean()
        if error < _CLEARLY * scaled.var(dim=0, correction=0).mean():
            raise AdapterError(
                f"{name} reconstructs the data only once each feature is {scaling}. Give the data "
                "as it was scaled for training, or put the scaler into the module."
            )
