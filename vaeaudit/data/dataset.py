"""Data as the model sees it, read on demand."""

import math
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from vaeaudit.catalog.settings import DataSettings
from vaeaudit.common.text import counted
from vaeaudit.data.conditions import class_conditions, column_conditions
from vaeaudit.data.inputs import Inputs, Space
from vaeaudit.data.prepare import Preparation
from vaeaudit.data.readers.registry import open_source
from vaeaudit.data.source import Request, Source, chunks, spelled_name
from vaeaudit.data.space import feature_range, feature_space, image_space, within
from vaeaudit.data.spec import InputSpec
from vaeaudit.data.tables.columns import positions, require_column
from vaeaudit.data.tables.rows import Windows
from vaeaudit.data.units.features import Moments
from vaeaudit.errors import InputError


class Dataset:
    """Inputs in a stable order. Only those that are taken get decoded and prepared."""

    def __init__(self, spec: InputSpec, source: Source, name: str, space: Space) -> None:
        #: The data as the user named it.
        self.name = name
        self.space = space
        self.source = source
        #: The inputs whose labels suit this set's role.
        self.kept = np.arange(len(source))
        self._spec = spec
        #: For a conditional model, the condition of each row.
        self.conditions: Tensor | None = None
        # What is in the model's units has been through the user's own preparation.
        unprepared = replace(spec, prepare=None) if source.in_model_units else spec
        self._prepare = Preparation(unprepared, in_model_units=source.in_model_units)
        # Marks and not counts, so that an input taken twice is counted once.
        self._changed: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(len(source), bool))

    def __len__(self) -> int:
        return len(self.source)

    @property
    def notes(self) -> list[str]:
        """Sentences on how the data was read, and on every resize and conversion so far."""
        changes = sorted(self._changed.items())
        return [
            *dict.fromkeys(map(spelled_name, self.source.notes)),
            *(f"{change}: {counted(int(marks.sum()), 'input')}." for change, marks in changes),
        ]

    def take(self, indices: Sequence[int] | np.ndarray | Tensor) -> Inputs:
        """Return the inputs at `indices`, in that order."""
        chosen = np.asarray(indices, dtype=np.int64)
        if ((chosen < 0) | (chosen >= len(self))).any():
            raise IndexError(f"{self.name} holds {counted(len(self), 'input')}")
        names = [self.source.name(index) for index in chosen.tolist()]
        values = torch.empty(len(chosen), *self._spec.input_shape)
        done = 0
        for decoded, read_notes in self.source.read(chosen):
            run = slice(done, done + len(decoded))
            prepared, notes = self._prepare(decoded, names[run])
            space = self.space
            values[run] = within(prepared, space.low, space.high, names[run], space.features)
            for note in {*read_notes, *notes}:
                self._changed[note][chosen[run]] = True
            done = run.stop
        labels = self.source.labels
        return Inputs(
            values,
            names,
            [labels[index] if labels else None for index in chosen],
            [partial(self._original, index) for index in chosen.tolist()],
            None if self.conditions is None else self.conditions[self.source.last_rows(chosen)],
        )

    def _original(self, index: int) -> Tensor:
        return next(self.source.read(np.array([index])))[0][0]

    def shuffled(self, bits: np.random.PCG64) -> np.ndarray:
        """Return the kept inputs in a random order."""
        return self.kept[bits.random_raw(len(self.kept)).argsort(kind="stable")]

    def measure(self, settings: DataSettings, anomalies: Dataset | None = None) -> None:
        """Set the units of the budget from the kept inputs."""
        if (features := self.space.features) is None:
            return
        source, kept = self.source, self.kept
        if isinstance(source, Windows):
            kept, source = source.rows_in(kept), source.table
        moments = Moments.of(self._values()), Moments.of(source.exact(kept))
        moved = anomalies._values() if anomalies else ()
        self.space, notes = feature_space(self._spec, settings, features, *moments, moved)
        self.source.notes += notes

    def _values(self) -> Iterator[Tensor]:
        """Yield the kept data, checked, with the features along the second axis."""
        source, space = self.source, self.space
        if isinstance(source, Windows) and self._spec.prepare is None:
            # Each row once, however many windows hold it.
            low, high = space.low.flatten(1).amin(1), space.high.flatten(1).amax(1)
            rows = source.rows_in(self.kept)
            for run in chunks(len(rows), len(low), limit=2**18):
                names = [source.table.name(index) for index in rows[run].tolist()]
                yield within(source.table.at(rows[run]), low, high, names, space.features)
        else:
            for run in chunks(len(self.kept), math.prod(self._spec.input_shape), limit=2**18):
                yield self.take(self.kept[run]).values


def open_dataset(
    spec: InputSpec, data: Any, settings: DataSettings, *, space: Space | None = None
) -> Dataset:
    """Open a path, a tensor, an array, a DataFrame, or a pair of inputs and labels.

    A second set for the same model passes the first one's `space`: it then keeps that set's
    scales and frozen features, and its columns are matched to that set's by name.
    """
    dataset = open_unmeasured(spec, data, settings, space=space)
    set_conditions(spec, settings, [dataset])
    if space is None:
        require_ignored(spec, settings, [dataset])
        dataset.measure(settings)
    return dataset


def labels_are_classes(spec: InputSpec, settings: DataSettings) -> bool:
    """Say whether the model takes the labels as its condition."""
    return spec.conditional and not Request(spec, settings).condition


def set_conditions(spec: InputSpec, settings: DataSettings, sets: list[Dataset]) -> None:
    if labels_are_classes(spec, settings):
        classes = class_conditions([d.source for d in sets], [d.name for d in sets])
        for dataset, numbers in zip(sets, classes, strict=True):
            dataset.conditions = numbers
    elif spec.conditional:
        for dataset in sets:
            dataset.conditions = column_conditions(dataset.source, dataset.name)


def require_ignored(spec: InputSpec, settings: DataSettings, sets: list[Dataset]) -> None:
    """Refuse to ignore a column that no table has, unless the adapter names its features."""
    if spec.features or not settings.ignore:
        return
    if not (columns := [name for dataset in sets for name in dataset.source.columns]):
        raise InputError(
            f"{sets[0].name} is already cut into inputs, so --ignore does not apply. Drop it, or "
            "give a table."
        )
    for name in settings.ignore:
        require_column(name, list(dict.fromkeys(columns)), "--ignore")


def open_unmeasured(
    spec: InputSpec, data: Any, settings: DataSettings, *, space: Space | None = None
) -> Dataset:
    """Open data like `open_dataset`, with the range of its features but not yet their units."""
    name = (
        os.fsencode(data).decode(errors="backslashreplace")
        if isinstance(data, str | os.PathLike)
        else "data"
    )
    require_applicable(spec, settings)
    features = space.features if space else spec.features
    # A `prepare` that changes the number of features leaves only positions for names.
    known = None if spec.prepare and features and features[0] == "0" else features
    source = open_source(data, Request(spec, settings, known))
    if spec.is_image:
        own = image_space(spec, in_model_units=source.in_model_units)
        return Dataset(spec, source, name, space or own)
    if space is None:
        features = features or source.features
        if features is None or len(features) != spec.input_shape[0]:
            features = positions(spec.input_shape[0])
        low, high = feature_range(spec, settings, features)
        space = Space(low, high, torch.tensor(1.0), torch.tensor(False), features)
    return Dataset(spec, source, name, space)


def require_applicable(spec: InputSpec, settings: DataSettings) -> None:
    """Refuse the settings that would have no effect on this model's inputs."""
    if Request(spec, settings).condition and not spec.conditional:
        raise InputError("--condition is for conditional models, but this one takes none. Drop it.")
    if spec.is_image:
        unused = [name for name in DataSettings.model_fields if name != "normal_label"]
        purpose = "tables and series"
    elif len(spec.shape_in_data) != 2 and spec.prepare is None:
        unused, purpose = ["window", "stride"], "models whose input_shape is (channels, time)"
    else:
        return
    if given := [name for name in unused if getattr(settings, name)]:
        raise InputError(
            f"--{given[0].replace('_', '-')} is for {purpose}, but this model takes inputs of "
            f"shape {spec.input_shape}. Drop it."
        )
