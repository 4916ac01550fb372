"""Share the data out between the audits, the watch on clean quality, and training."""

from functools import lru_cache

import numpy as np
import torch

from vaeaudit.catalog.hardening import Course
from vaeaudit.common.hashing import hash_array
from vaeaudit.common.text import counted
from vaeaudit.data.dataset import Dataset
from vaeaudit.data.inputs import Draw, Inputs
from vaeaudit.errors import InputError
from vaeaudit.runtime.randomness import generator_for

#: With fewer inputs than this to train on, or to watch, nothing can be learnt or known.
_FEWEST = 8


def separate_inputs(dataset: Dataset) -> int:
    """Return about how many inputs share no row. Only windows of a series can share any."""
    first, last = dataset.source.rows(0), dataset.source.rows(len(dataset) - 1)
    rows = last.stop * len(dataset.kept) // len(dataset)
    return min(len(dataset.kept), rows // (first.stop - first.start))


class Lessons:
    """The training inputs, read a batch at a time. None equals or overlaps a held-out input."""

    def __init__(self, dataset: Dataset, audited: Draw, course: Course, seed: int) -> None:
        self._dataset, self._seed = dataset, seed
        held = Inputs.joined([audited.references, audited.targets, audited.calibration])
        names, source = set(held.names), dataset.source
        self._held_rows = np.zeros(source.rows(len(dataset) - 1).stop, bool)
        self._hold([index for index in dataset.kept.tolist() if source.name(index) in names])
        free = self._free(dataset.kept)
        count = min(course.watched, len(free) // 4)
        # Overlapping windows are taken from the end, where they cost the fewest others.
        overlap = separate_inputs(dataset) < len(dataset.kept)
        watched = (free[::-1] if overlap else free[self._shuffled(len(free), "watched")])[:count]
        self._hold(watched.tolist())
        self._indices = self._free(free)
        if min(count, len(self)) < _FEWEST:
            raise self._too_few()
        self.watched = dataset.take(watched)
        self._held = {*_contents(held), *_contents(self.watched)}
        self.batch_size = min(course.batch, len(self))
        self._order = lru_cache(1)(lambda epoch: self._indices[self._shuffled(len(self), epoch)])

    def __len__(self) -> int:
        return len(self._indices)

    def mark(self) -> list[object]:
        """Return what tells this data from another, without reading it all."""
        return [len(self), hash_array(self.watched.values.numpy())]

    def batch(self, update: int, rank: int = 0, ranks: int = 1) -> Inputs:
        """Return a process's share of a batch, which depends on the seed and `update` alone."""
        epoch, place = divmod(update, len(self) // self.batch_size)
        chosen = self._order(epoch)[place * self.batch_size :][: self.batch_size]
        inputs = self._dataset.take(chosen[rank::ranks])
        new = [content not in self._held for content in _contents(inputs)]
        return inputs if all(new) else inputs.where(new)

    def _shuffled(self, count: int, purpose: object) -> np.ndarray:
        return torch.randperm(count, generator=generator_for(self._seed, purpose)).numpy()

    def _hold(self, indices: list[int]) -> None:
        for index in indices:
            self._held_rows[self._dataset.source.rows(index)] = True

    def _free(self, indices: np.ndarray) -> np.ndarray:
        rows = self._dataset.source.rows
        return indices[[not self._held_rows[rows(index)].any() for index in indices.tolist()]]

    def _too_few(self) -> InputError:
        return InputError(
            f"{self._dataset.name} holds {counted(len(self._dataset.kept), 'input')}, too few to "
            "train on once those for the audits are held out. Give the model's training data, or "
            "lower --references and --calibration."
        )


def _contents(inputs: Inputs) -> list[str]:
    # Adding zero turns −0.0 into 0.0.
    return [hash_array(values) for values in (inputs.values + 0.0).numpy()]
