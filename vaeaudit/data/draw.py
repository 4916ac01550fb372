"""Choose the references, targets and calibration inputs of an audit."""

from collections import deque
from collections.abc import Iterator
from typing import Any

import numpy as np

from vaeaudit.catalog.settings import ScoreSettings
from vaeaudit.common.hashing import hash_array
from vaeaudit.common.text import counted
from vaeaudit.data.dataset import Dataset, require_applicable
from vaeaudit.data.generated import NAME, generate, generated_space
from vaeaudit.data.inputs import Draw, Inputs
from vaeaudit.data.sets import open_sets
from vaeaudit.data.spec import InputSpec
from vaeaudit.data.tables.rows import Windows
from vaeaudit.errors import InputError


def draw(
    spec: InputSpec,
    data: Any,
    settings: ScoreSettings,
    *,
    references: int,
    targets: int,
    calibration: int,
    anomalies: Any = None,
) -> Draw:
    """Draw three sets that share no input, from `data` or, if it is None, from the model.

    The references depend only on the data, their count and `settings.seed`. Of `anomalies`, a
    second source of data, up to `references` inputs are drawn.
    """
    seed = settings.seed
    if data is None:
        require_applicable(spec, settings)
        space, notes = generated_space(spec, settings)
        seen: set[str] = set()
        sets = []
        for role, count in enumerate((references, targets, calibration)):
            inputs = generate(spec, count, seed, role, space)
            sets.append(inputs.where(_unseen(inputs, seen)))
        if len(sets[0].names) + len(sets[1].names) < references + targets:
            raise InputError("The model generates the same input again and again. Give --data.")
        name, available = NAME, len(seen)
        second = None
        if anomalies is not None:
            second = open_sets(spec, None, anomalies, settings, anomalies=True, space=space).second
    else:
        opened = open_sets(spec, data, anomalies, settings, anomalies=True)
        dataset, second = opened.normal, opened.second
        assert dataset is not None
        picker = _Picker(dataset, seed)
        sets = [picker.stratified(references), picker.stratified(targets)]
        if (found := len(sets[0].names) + len(sets[1].names)) < references + targets:
            raise _too_few(dataset, found, references, targets)
        sets.append(picker.random(calibration))
        space, name, available = dataset.space, dataset.name, len(dataset.kept)
        notes = dataset.notes + picker.notes

    # No attack could change anything, and the model would look perfectly robust.
    if (space.frozen | (space.low == space.high)).all():
        raise InputError(
            "Every feature is frozen or bounded to one value, so there is nothing to attack. "
            "Shorten --frozen, or widen --bounds."
        )
    real = None
    if second:
        real = _Picker(second, seed).stratified(references)
        notes += [f"Anomalies: {note}" for note in second.notes]
    return Draw(sets[0], sets[1], sets[2], space, name, available, notes, data is None, real)


class _Turns:
    """Queues of inputs that are served in turn."""

    def __init__(self, queues: list[Iterator[int]]) -> None:
        self._waiting = deque(queues)
        #: Queues whose last input was a duplicate, and which go again before any other.
        self.owed: deque[Iterator[int]] = deque()

    def next(self) -> tuple[int, Iterator[int]] | None:
        """Return the next input and its queue, or None when all queues are empty."""
        while self.owed or self._waiting:
            extra = bool(self.owed)
            queue = (self.owed or self._waiting).popleft()
            if (index := next(queue, None)) is not None:
                if not extra:
                    self._waiting.append(queue)
                return index, queue
        return None


class _Picker:
    """Hands out each input at most once, and none that repeats or overlaps an earlier one."""

    def __init__(self, dataset: Dataset, seed: int) -> None:
        self._dataset = dataset
        self._used_rows = np.zeros(dataset.source.rows(len(dataset) - 1).stop, bool)
        self._seen: set[str] = set()
        self._duplicates = 0
        # NumPy promises that this stream, unlike those of its Generator, never changes.
        self._bits = np.random.PCG64(seed)
        order = dataset.shuffled(self._bits)
        labels = dataset.source.labels
        codes = labels.codes[order] if labels else np.zeros(len(order), np.int8)
        grouped = codes.argsort(kind="stable")
        groups = np.split(grouped, np.flatnonzero(np.diff(codes[grouped])) + 1)
        # Labels take turns in the order in which they first come up, whatever they are called.
        groups.sort(key=lambda group: group[0])
        self._labels = _Turns([self._free(order[group]) for group in groups])

    @property
    def notes(self) -> list[str]:
        note = f"Passed over {counted(self._duplicates, 'exact duplicate')} of inputs in the draw."
        return [note] if self._duplicates else []

    def stratified(self, count: int) -> Inputs:
        return self._pick(count, self._labels)

    def random(self, count: int) -> Inputs:
        return self._pick(count, _Turns([self._free(self._dataset.shuffled(self._bits))]))

    def _free(self, order: np.ndarray) -> Iterator[int]:
        for index in order:
            rows = self._dataset.source.rows(index)
            if not self._used_rows[rows].any():
                self._used_rows[rows] = True
                yield index

    def _pick(self, count: int, turns: _Turns) -> Inputs:
        parts = [self._dataset.take([])]
        while count:
            batch = [turn for _ in range(count) if (turn := turns.next())]
            if not batch:
                break
            inputs = self._dataset.take([index for index, _ in batch])
            fresh = _unseen(inputs, self._seen)
            turns.owed.extend(
                queue for (_, queue), new in zip(batch, fresh, strict=True) if not new
            )
            self._duplicates += fresh.count(False)
            count -= fresh.count(True)
            parts.append(inputs.where(fresh))
        return Inputs.joined(parts)


def _unseen(inputs: Inputs, seen: set[str]) -> list[bool]:
    """Say of each input whether its content is new, and add it to `seen`."""
    fresh = []
    # Adding zero turns −0.0 into 0.0, which is the same input in other bytes.
    for values in (inputs.values + 0.0).numpy():
        content = hash_array(values)
        fresh.append(content not in seen)
        seen.add(content)
    return fresh


def _too_few(dataset: Dataset, found: int, references: int, targets: int) -> InputError:
    usable = len(dataset.kept)
    holds = counted(usable, "normal input" if usable < len(dataset) else "input")
    if found < usable:
        apart = " and share no row" if isinstance(dataset.source, Windows) else ""
        holds += f", of which {found:,} could be drawn that differ{apart}"
    needs, flags = counted(references, "reference"), "--references"
    if targets:
        needs, flags = f"{needs} and {counted(targets, 'target')}", f"{flags} or --targets"
    return InputError(
        f"{dataset.name} holds {holds}, too few for {needs}. Lower {flags}, or give more data."
    )
