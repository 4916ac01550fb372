"""Put a model to the test that a stored result records."""

from typing import Any

import torch

from vaeaudit.adapter import Adapter
from vaeaudit.data.inputs import Draw, Inputs, Space
from vaeaudit.data.space import valid_range
from vaeaudit.errors import InputError
from vaeaudit.gate.baseline import require_same_budget, require_same_effort
from vaeaudit.result import Result
from vaeaudit.settings import DataSettings, Settings
from vaeaudit.validation import validated

#: Settings that belong to the machine, and those that chose the stored inputs.
_LOCAL = {"device", "batch_size"}
_OF_THE_INPUTS = (*DataSettings.model_fields, "seed", "references", "targets", "calibration")


def settings_like(baseline: Result, given: dict[str, Any]) -> Settings:
    """Return the baseline's settings with `given` on top, if that still makes a fair test."""
    stored = baseline.record.settings
    settings = validated(Settings, stored.model_dump(exclude=_LOCAL) | given)
    for name in _OF_THE_INPUTS:
        if getattr(settings, name) != getattr(stored, name):
            flag = "--" + name.replace("_", "-")
            raise InputError(
                f"{flag} differs from the baseline's, whose stored inputs are reused. Drop it."
            )
    require_same_budget(settings, stored)
    require_same_effort(settings, stored)
    return settings


def draw_like(baseline: Result, adapter: Adapter) -> Draw:
    """Return the baseline's inputs and threat model, if they fit `adapter`."""
    record = baseline.record
    tensors = {name: torch.tensor(values) for name, values in baseline.tensors().items()}
    for what, theirs, ours in (
        ("input shape", record.model.input_shape, tuple(adapter.input_shape)),
        ("number of latent groups", len(record.model.latents), adapter.groups),
        (
            "features",
            record.data.features,
            list(adapter.feature_names or ()) or record.data.features,
        ),
    ):
        if theirs != ours:
            raise InputError(
                f"The baseline's model has the {what} {theirs}, and this one {ours}, so they "
                "cannot be compared. Make a new baseline, or check --size."
            )
    clean = tensors["clean"]
    if not torch.equal(clean.clamp(*valid_range(adapter)), clean):
        raise InputError("The baseline's inputs are outside this model's range. Make a new one.")

    def with_role(role: str) -> Inputs:
        rows = [row for row, info in enumerate(record.inputs) if info.role == role]
        chosen = [record.inputs[row] for row in rows]
        return Inputs(clean[rows], [i.name for i in chosen], [i.label for i in chosen])

    count, anomalies = len(tensors["calibration"]), with_role("anomaly")
    limits = {name: tensors[name] for name in ("low", "high", "scale", "frozen")}
    return Draw(
        references=with_role("reference"),
        targets=with_role("target"),
        calibration=Inputs(tensors["calibration"], [""] * count, [None] * count),
        space=Space(**limits, features=record.data.features),
        name=record.data.name,
        available=record.data.available,
        notes=record.data.notes,
        generated=record.data.generated,
        anomalies=anomalies if anomalies.names else None,
    )
