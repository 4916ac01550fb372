"""Do each piece of work once: split over processes, and stored as it is finished."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field

import torch
from torch import Tensor

from vaeaudit.runtime.batching import Columns, joined
from vaeaudit.runtime.deadline import Deadline, OutOfTime
from vaeaudit.runtime.progress import ProgressTracker
from vaeaudit.runtime.ranks import Ranks
from vaeaudit.runtime.store import Store

_ROWS = "_rows"
#: However little time is left, a piece of so many seconds is not split further.
SHORT_PIECE = 5.0
#: The forecast of a piece's time may be too low by this factor.
_CAUTION = 4


@dataclass
class ResumableWork:
    """Every process runs the whole audit, and calls `rows` with the same keys in the same order.

    What they decide on must come from `rows`, so that they all decide alike, in every attempt.
    """

    device: torch.device
    progress: ProgressTracker = field(default_factory=ProgressTracker)
    ranks: Ranks = field(default_factory=Ranks)
    #: Only the first process has one.
    store: Store | None = None
    deadline: Deadline | None = None
    #: Sets the keys of a second audit in the same run apart.
    scope: str = ""

    def rows(
        self,
        key: str,
        count: int,
        compute: Callable[[Tensor], Columns],
        *,
        piece: int | None = None,
        together: int = 1,
    ) -> Columns:
        """Return what `compute` gives for the rows 0 … count − 1, on the device.

        Args:
            key: Names this work within the audit.
            piece: Most rows between two saves. None keeps all rows in one piece.
            together: Runs of so many rows are never split.
        """
        key = self.scope + key
        parts = self.ranks.gather(self.store.load(key) if self.store else [])[0]
        missing = torch.ones(count, dtype=torch.bool)
        for part in parts:
            missing[part[_ROWS]] = False
        runs = missing.nonzero().view(-1, together if piece else count)
        per_round = max(1, (piece or count) // runs.shape[1]) * self.ranks.count
        done = count - runs.numel()
        self.progress.reuse(key, done / count)
        row_seconds = _CAUTION * self.progress.expected_now / count
        while len(runs):
            # Even pieces, and the same ones in every attempt for as long as they fit the time.
            taken = math.ceil(len(runs) / math.ceil(len(runs) / per_round))
            taken = self._fitting(taken, row_seconds * runs.shape[1])
            batch, runs, began = runs[:taken], runs[taken:], time.monotonic()
            parts += self._piece(key, compute, batch)
            row_seconds = (time.monotonic() - began) / batch.numel()
            done += batch.numel()
            self.progress.advance(key, done / count)
        whole = dict(joined(parts))
        order = whole.pop(_ROWS).argsort()
        return {name: whole[name][order].to(self.device) for name in sorted(whole)}

    def _fitting(self, runs: int, seconds_each: float) -> int:
        """Return how many of `runs` to begin, since a piece that the limit cuts off is lost."""
        if self.deadline:
            left = self.deadline.seconds_left
            fitting = max(left / 2, SHORT_PIECE) / max(seconds_each, 1e-9)
            late = left < 0 and self.deadline.binding
            runs = 0 if late else int(min(runs, max(fitting, self.ranks.count)))
        if not (agreed := min(self.ranks.gather(runs))):
            raise OutOfTime
        return agreed

    def _piece(self, key: str, compute: Callable[[Tensor], Columns], runs: Tensor) -> list[Columns]:
        mine = runs.tensor_split(self.ranks.count)[self.ranks.rank].flatten()
        gathered = self.ranks.gather(self._computed(compute, mine))
        parts = [part for part in gathered if part]
        for part in parts:
            if self.store:
                self.store.save(key, part)
        if any(part is None for part in gathered):
            raise OutOfTime
        if self.deadline:
            self.deadline.binding = True
        return parts

    def _computed(self, compute: Callable[[Tensor], Columns], rows: Tensor) -> Columns | None:
        """Return None if the time ran out, which the other processes have to hear."""
        if not len(rows):
            return {}
        try:
            columns = compute(rows.to(self.device)) | {_ROWS: rows}
        except OutOfTime:
            return None
        plain = torch.contiguous_format
        return {name: t.to("cpu", memory_format=plain, copy=True) for name, t in columns.items()}
