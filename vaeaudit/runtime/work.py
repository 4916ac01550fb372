"""Do each piece of work once: split over processes, and stored as it is finished."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field

import torch
from torch import Tensor

from vaeaudit.errors import Unfinished
from vaeaudit.runtime.batching import Columns, joined
from vaeaudit.runtime.progress import ProgressTracker
from vaeaudit.runtime.ranks import Ranks
from vaeaudit.runtime.store import Store

_ROWS = "_rows"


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
    #: On the clock of `time.monotonic`.
    deadline: float | None = None
    #: Sets the keys of a second audit in the same run apart.
    scope: str = ""
    _progressed: bool = False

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
        for batch in runs.tensor_split(-(len(runs) // -per_round)) if len(runs) else ():
            self._stop_if_late()
            mine = batch.tensor_split(self.ranks.count)[self.ranks.rank].flatten()
            for part in self.ranks.gather(self._computed(compute, mine)):
                if part:
                    parts.append(part)
                    if self.store:
                        self.store.save(key, part)
            self._progressed = True
            done += batch.numel()
            self.progress.advance(done / count)
        whole = dict(joined(parts))
        order = whole.pop(_ROWS).argsort()
        return {name: whole[name][order].to(self.device) for name in sorted(whole)}

    def _computed(self, compute: Callable[[Tensor], Columns], rows: Tensor) -> Columns:
        if not len(rows):
            return {}
        columns = compute(rows.to(self.device)) | {_ROWS: rows}
        plain = torch.contiguous_format
        return {name: t.to("cpu", memory_format=plain, copy=True) for name, t in columns.items()}

    def _stop_if_late(self) -> None:
        # Every attempt finishes one piece, or a short limit would never get anywhere.
        if self.deadline is not None and self._progressed:
            late = time.monotonic() > self.deadline
            if any(self.ranks.gather(late)):
                raise Unfinished("The time limit was reached.")
