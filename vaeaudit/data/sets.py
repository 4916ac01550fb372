"""Open the normal data beside a second set, and keep the inputs that suit each one's role."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from vaeaudit.catalog.settings import DataSettings
from vaeaudit.common.text import counted
from vaeaudit.data.dataset import (
    Dataset,
    labels_are_classes,
    open_unmeasured,
    require_ignored,
    set_conditions,
)
from vaeaudit.data.inputs import Space
from vaeaudit.data.labels import Labels
from vaeaudit.data.normal import Normality, normality
from vaeaudit.data.source import chunks, listed
from vaeaudit.data.spec import InputSpec
from vaeaudit.errors import InputError

#: Inputs of each kind on which a guess at the labels' meaning is tested, and the test's rate.
_TRIED, _RATE = 60, 0.05


@dataclass(frozen=True)
class Sets:
    normal: Dataset | None
    second: Dataset | None
    normality: Normality


def open_sets(
    spec: InputSpec,
    data: Any,
    second: Any,
    settings: DataSettings,
    *,
    anomalies: bool = False,
    space: Space | None = None,
) -> Sets:
    """Open both in one space. `second` is test inputs or, if so marked, real `anomalies`.

    Without `data`, a `space` may be given, which is then not measured.
    """
    normal = None if data is None else open_unmeasured(spec, data, settings)
    shared = normal.space if normal else space
    other = None if second is None else open_unmeasured(spec, second, settings, space=shared)
    opened = [dataset for dataset in (normal, other) if dataset]
    if space is None:
        require_ignored(spec, settings, opened)
    if settings.label_column and not space and not any(dataset.source.labels for dataset in opened):
        raise InputError(
            f"--label-column names {settings.label_column!r}, but {opened[-1].name} has no such "
            "column. Check the name, or drop the option."
        )
    ours, theirs = (d.source.row_labels if d else None for d in (normal, other))
    set_conditions(spec, settings, opened)
    if labels_are_classes(spec, settings) and not settings.normal_label:
        classes = (name for labels in (ours, theirs) if labels for name in labels.counts())
        found = Normality(frozenset(classes), classes=True)
    else:
        found = normality(ours, theirs, settings)
    for dataset in opened:
        dataset.source.mark(found.normal)
    if normal and (labels := normal.source.labels):
        _keep(normal, labels, found.normal_inputs(labels), "not labelled normal")
    if other and anomalies:
        _keep_anomalies(spec, other, found, normal)
    if space is None:
        opened[0].measure(settings, other if anomalies else None)
    opened[-1].space = opened[0].space
    return Sets(normal, other, found)


def _keep_anomalies(
    spec: InputSpec, dataset: Dataset, found: Normality, normal: Dataset | None
) -> None:
    if (labels := dataset.source.labels) is None:
        return
    if found.rival and all(part.any() for part in found.split(labels)):
        if normal is None:
            raise found.doubted("there is no --data to test that on")
        tried = np.concatenate([_some(np.flatnonzero(part)) for part in found.split(labels)])
        usual = _errors(spec, normal, _some(normal.kept))
        unit = usual.mean(dim=0).clamp_min(1e-12)
        limit = (usual / unit).mean(dim=1).quantile(1 - _RATE)
        alarms = ((_errors(spec, dataset, tried) / unit).mean(dim=1) > limit).numpy()
        found = found.tested(Labels(labels.codes[tried], labels.names), alarms, _RATE)
        dataset.source.mark(found.normal)
        labels = dataset.source.labels or labels
    _keep(dataset, labels, found.anomalies(labels), "not labelled anomalous")


def _keep(dataset: Dataset, labels: Labels, wanted: np.ndarray, why: str) -> None:
    if wanted.all():
        return
    names = listed(labels.spelled(~wanted)) or "no label"
    if not wanted.any():
        raise InputError(
            f"The inputs in {dataset.name} are {why} ({names}). Give other data, or say which "
            "labels are normal with --normal-label."
        )
    dataset.kept = np.flatnonzero(wanted)
    count = counted(int((~wanted).sum()), "input")
    dataset.source.notes.append(f"Left out {count} {why} ({names}).")


def _some(indices: np.ndarray) -> np.ndarray:
    return indices[:: -(-len(indices) // _TRIED)]


def _errors(spec: InputSpec, dataset: Dataset, indices: np.ndarray) -> torch.Tensor:
    """Return the squared error of each reconstruction, by feature or channel."""
    errors = []
    for run in chunks(len(indices), int(np.prod(spec.input_shape)), limit=2**15):
        inputs = dataset.take(indices[run])
        x = inputs.values
        with torch.no_grad():
            error = (spec.reconstruct(x, inputs.conditions) - x).square()
        errors.append(error.reshape(*x.shape[:2], -1).mean(dim=2).cpu())
    return torch.cat(errors)
