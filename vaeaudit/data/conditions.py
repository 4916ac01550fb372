"""What a conditional model gets beside each input: its class, or some columns of its row."""

import re
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from vaeaudit.data.labels import Labels, meaning
from vaeaudit.data.source import Source, listed
from vaeaudit.errors import InputError


def column_conditions(source: Source, name: str) -> Tensor:
    """Return the --condition columns of each row, as float32."""
    if (conditions := source.row_conditions) is None:
        raise InputError(f"--condition names columns, but {name} is not a table. Give it as one.")
    if not conditions.isfinite().all():
        raise InputError(
            f"{name} has a missing or infinite value in a --condition column. Fill it in."
        )
    return conditions


def class_conditions(sources: Sequence[Source], names: Sequence[str]) -> list[Tensor]:
    """Return the class of each row of each source, as int64, under one numbering."""
    sets = [_complete(source.row_labels, name) for source, name in zip(sources, names, strict=True)]
    spelled = [{meaning(label): label for label in labels.names if label} for labels in sets]
    numbers, note = _numbering(spelled[0], spelled[-1], names[-1])
    sources[0].notes.append(note)
    tables = (np.array([numbers[meaning(n or "")] for n in each.names], np.int64) for each in sets)
    return [torch.from_numpy(table[each.codes]) for table, each in zip(tables, sets, strict=True)]


def _complete(labels: Labels | None, name: str) -> Labels:
    if labels is None or None in labels.names:
        raise InputError(
            f"The model is conditional, but {'some' if labels else 'the'} inputs in {name} have no "
            "label. Give the classes as subfolders, as an array 'labels' or with --label-column, "
            "or name the columns of the condition with --condition."
        )
    return labels


def _numbering(
    first: dict[str, str], second: dict[str, str], name: str
) -> tuple[dict[str, int], str]:
    """Number the labels of two sets, each given as spellings by meaning. Return a note too."""
    both = second | first
    if all(re.fullmatch(r"-?\d{1,18}", label) for label in both):
        note = "The model's condition is each label's own number, not its place in sorted order."
        return {label: int(label) for label in both}, note
    if fractions := [label for label in both if re.fullmatch(r"-?\d+(\.\d+|[.\d]*e-\d+)", label)]:
        raise InputError(
            f"The label {fractions[0]!r} is no class. If the model's condition is a quantity, name "
            "its column with --condition."
        )
    ordered = sorted(both, key=both.__getitem__)
    if set(ordered[: len(first)]) != first.keys():
        new = [both[label] for label in ordered if label not in first]
        raise InputError(
            f"{name} has labels that the normal data lacks ({listed(new)}), so the classes' "
            "numbers are in doubt. Label both with the whole numbers that the model was trained on."
        )
    shown = listed([f"{both[label]} = {at}" for at, label in enumerate(ordered)], 20)
    note = f"Numbered the classes in sorted order, as torchvision's ImageFolder does: {shown}."
    return {label: at for at, label in enumerate(ordered)}, note
