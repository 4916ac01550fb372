"""Put a model to the test that a stored result records."""

import os
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from vaeaudit.adapters.identity import declares_range
from vaeaudit.auditing.originals import (
    Original,
    are_same,
    clean_inputs,
    preparations,
    read_originals,
    rebased,
    stored_originals,
)
from vaeaudit.catalog.command import flag_of, spelt
from vaeaudit.catalog.settings import Settings
from vaeaudit.catalog.shapes import is_image
from vaeaudit.common.validation import validated
from vaeaudit.data.inputs import Draw, Inputs, Space
from vaeaudit.data.space import image_space, valid_range
from vaeaudit.data.spec import InputSpec
from vaeaudit.errors import InputError
from vaeaudit.model.pipeline import Pipeline
from vaeaudit.result import Result
from vaeaudit.result.comparable import require_audit, require_same_budget, require_same_effort
from vaeaudit.result.record import SEARCH_VERSION, Record

#: How the notes of format 1 begin that tell of a step after decoding.
_CONVERSION = re.compile(r"(Anomalies: )?(Scaled from|Cropped|Converted|Resized|Removed the alpha)")
#: A defence that is a name and a number, and so points to no code.
_BUILT_IN_DEFENCE = re.compile(r"[a-z]+(:[\d.][\d./%e+-]*)?")
_NEW_BASELINE = "If the change is meant, audit with --data alone and make that the new baseline."


def settings_like(baseline: Result, given: dict[str, Any]) -> Settings:
    """Return the baseline's settings with `given` on top, if that still makes a fair test."""
    require_audit(baseline.record, "lend its inputs to another run")
    stored = baseline.record.settings
    for step in () if "defence" in given else stored.defence:
        if not _BUILT_IN_DEFENCE.fullmatch(step):
            raise InputError(
                f"The stored result was made with --defence {spelt(stored.defence)}, and a result "
                "never chooses the code that runs. Give --defence yourself, or --defence none."
            )
    settings = validated(Settings, _inherited(baseline) | given)
    for name in sorted(Settings.names_where(chooses_inputs=True)):
        if getattr(settings, name) != getattr(stored, name):
            raise InputError(
                f"{flag_of(name)} differs from the baseline's, whose inputs are reused. Drop it."
            )
    require_same_budget(settings, stored)
    require_same_effort(settings, stored, baseline.record.attack)
    return settings


def drawing_settings(baseline: Result) -> Settings:
    """Return the settings that draw the baseline's inputs again."""
    return validated(Settings, _inherited(baseline, "defence"))


def _inherited(baseline: Result, *left_out: str) -> dict[str, Any]:
    names = set(Settings.model_fields) - Settings.names_where(local=True) - set(left_out)
    return baseline.record.settings.model_dump(include=names)


def draw_like(
    baseline: Result,
    pipeline: Pipeline,
    data: Any,
    anomalies: Any,
    draw_from: Callable[[Any, Any], Draw],
    *,
    any_groups: bool = False,
) -> tuple[Draw, list[Original]]:
    """Return the baseline's inputs and threat model, if the model prepares the same inputs.

    `draw_from` draws from data and anomalies with the baseline's settings.
    """
    spec = pipeline.spec
    _require_same_shapes(baseline.record, spec, None if any_groups else pipeline.groups)
    stored = _stored_draw(baseline)
    if spec.conditional != (stored.references.conditions is not None):
        raise InputError(
            f"Of this model and the baseline's, only one is conditional. {_NEW_BASELINE}"
        )
    wanted = _in_range_of(spec, stored)
    if data is not None:
        return _redrawn(baseline.record, spec, wanted, draw_from(data, anomalies))
    if stored.generated and anomalies is None and spec.prepare is None:
        return wanted, []
    originals = stored_originals(baseline) or _unconverted(baseline.record, stored)
    if originals and anomalies is None:
        old, new = clean_inputs(stored), clean_inputs(wanted)
        prepare = preparations(spec)
        for original in originals:
            if not original.becomes(old, new, prepare, wanted.space):
                raise InputError(
                    f"This model prepares {original.name} differently from the baseline's, so "
                    "they cannot be compared. Check the adapter's prepare() and bounds. "
                    f"{_NEW_BASELINE}"
                )
        return wanted, rebased(originals, old, new)

    if stored.generated:
        raise InputError(
            "The baseline was made from generated inputs, on which neither --anomalies nor the "
            "adapter's prepare() can be checked. Make a new baseline with --data."
        )
    if os.path.exists(stored.name):  # noqa: PTH110 (never raises)
        with suppress(InputError):
            fresh = draw_from(stored.name, anomalies)
            return _redrawn(baseline.record, spec, wanted, fresh)
    raise InputError(
        "The baseline's inputs must be drawn again to check this run against them, and "
        f"{stored.name} does not give them here. Name the baseline's data with --data."
    )


def stored_references(baseline: Result) -> tuple[Tensor, Tensor | None]:
    """Return them as data, on which a plain module's conventions can be proved."""
    references = _stored_draw(baseline).references
    labels = references.conditions
    return references.values, labels if labels is not None and labels.ndim == 1 else None


def _require_same_shapes(record: Record, spec: InputSpec, groups: int | None) -> None:
    features, their_groups = record.data.features, len(record.model.latents)
    for what, theirs, ours in (
        ("input shape", record.model.input_shape, tuple(spec.input_shape)),
        ("number of latent groups", their_groups, groups or their_groups),
        ("features", features, list(spec.feature_names or ()) or features),
    ):
        if theirs != ours:
            raise InputError(
                f"The baseline's model has the {what} {theirs}, and this one {ours}, so they "
                "cannot be compared. Make a new baseline, or check --size."
            )


def _stored_draw(baseline: Result) -> Draw:
    record, tensors = baseline.record, baseline.tensors()
    clean, calibration = (torch.tensor(tensors[name]) for name in ("clean", "calibration"))
    y, calibration_y = (
        torch.tensor(tensors[name]) if name in tensors else None
        for name in ("conditions", "calibration_conditions")
    )

    def with_role(role: str) -> Inputs:
        rows = [row for row, info in enumerate(record.inputs) if info.role == role]
        chosen = [record.inputs[row] for row in rows]
        return Inputs(
            clean[rows],
            [i.name for i in chosen],
            [i.label for i in chosen],
            conditions=None if y is None else y[rows],
        )

    anomalies = with_role("anomaly")
    limits = {name: torch.tensor(tensors[name]) for name in ("low", "high", "scale", "frozen")}
    return Draw(
        references=with_role("reference"),
        targets=with_role("target"),
        calibration=Inputs.of(calibration, calibration_y),
        space=Space(**limits, features=record.data.features),
        name=record.data.name,
        available=record.data.available,
        notes=record.data.notes,
        generated=record.data.generated,
        anomalies=anomalies if anomalies.names else None,
    )


def _in_range_of(spec: InputSpec, stored: Draw) -> Draw:
    """Return the same inputs for the model, which may declare another range for images."""
    if is_image(spec.input_shape):
        old, new = stored.space, image_space(spec)
        factor = (new.high - new.low) / (old.high - old.low)
        differs = ((old.low != new.low) | (old.high != new.high)).any()

        def moved(inputs: Inputs) -> Inputs:
            values: Tensor = new.low + (inputs.values - old.low) * factor
            return replace(inputs, values=values.clamp(new.low, new.high))

        if differs and declares_range(spec) and (factor.isfinite() & (factor > 0)).all():
            stored = replace(
                stored,
                references=moved(stored.references),
                targets=moved(stored.targets),
                calibration=moved(stored.calibration),
                anomalies=stored.anomalies and moved(stored.anomalies),
            )
        stored = replace(stored, space=new)
    clean = clean_inputs(stored)
    if not torch.equal(clean.clamp(*valid_range(spec)), clean):
        raise InputError(
            "The baseline's inputs are outside this model's range. Check the adapter's prepare() "
            f"and bounds. {_NEW_BASELINE}"
        )
    return stored


def _unconverted(record: Record, stored: Draw) -> list[Original]:
    """Return the stored inputs of format 1 as their own originals, if its notes allow that."""
    if record.format_version > 1 or stored.generated or any(map(_CONVERSION.match, stored.notes)):
        return []
    if stored.space.frozen.any() and not is_image(record.model.input_shape):
        # It froze constant features unasked, and only the data can give them a scale.
        return []
    clean = clean_inputs(stored)
    in_model_units = bool(clean.min() < 0 or clean.max() > 1)
    return [Original(row, i.name, None, in_model_units) for row, i in enumerate(record.inputs)]


def _redrawn(
    record: Record, spec: InputSpec, wanted: Draw, fresh: Draw
) -> tuple[Draw, list[Original]]:
    """Return `wanted` and the originals of `fresh`, if the two hold the same inputs."""
    for role in ("references", "targets", "calibration", "anomalies"):
        ours, theirs = getattr(fresh, role), getattr(wanted, role)
        if ours and not (theirs and are_same(ours.values, theirs.values, wanted.space)):
            flag = "--anomalies" if role == "anomalies" else "--data"
            raise InputError(
                f"The {role} that this model gets from {flag} are not the baseline's, which came "
                f"from {wanted.name}. Give the same data, and check the adapter's prepare() and "
                f"bounds. {_NEW_BASELINE}"
            )
    if record.search_version != SEARCH_VERSION:
        wanted = replace(wanted, space=fresh.space, notes=fresh.notes)
    originals = read_originals(spec, fresh)
    return wanted, rebased(originals, clean_inputs(fresh), clean_inputs(wanted))
