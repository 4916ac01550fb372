"""How far an audit has got, and how long its phases took."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

#: A kind of work (`attack`, `checks`, …) and what it is done for.
Phase = tuple[str, str]


@dataclass(frozen=True)
class Progress:
    label: str
    #: Of the whole audit, from 0 to 1.
    share: float
    seconds_left: float


@dataclass
class ProgressTracker:
    listener: Callable[[Progress], None] | None = None
    #: Seconds that each phase is expected to take.
    expected: dict[Phase, float] = field(default_factory=dict)
    #: Seconds spent, by kind of work.
    timings: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    #: The share of each phase that is done, and that earlier attempts did.
    _done: dict[Phase, float] = field(default_factory=dict)
    _reused: dict[Phase, float] = field(default_factory=dict)
    _current: Phase = ("", "")
    _bulk: str | None = None
    #: Whether this attempt found work of the current phase done, and whether it did any.
    _found: bool = False
    _worked: bool = False
    _began: float = field(default_factory=time.monotonic)

    def expect(self, seconds: dict[Phase, float]) -> None:
        self.expected, self._began = seconds, time.monotonic()

    @property
    def expected_now(self) -> float:
        return self.expected.get(self._current, 0.0)

    @contextmanager
    def phase(self, kind: str, subject: str = "", *, bulk: str | None = None) -> Iterator[None]:
        """Time a phase. Its share done is that of the work whose key ends in `bulk`."""
        began, self._current, self._bulk = time.monotonic(), (kind, subject), bulk
        self._found = self._worked = False
        self.tell(0)
        yield
        if self._found and not self._worked:
            self._reused[self._current] = 1
        self.tell(1)
        self.timings[kind] += time.monotonic() - began

    def reuse(self, key: str, share: float) -> None:
        """Say that earlier attempts did `share` of the work `key`."""
        self._found |= share > 0
        if share and self._is_bulk(key):
            self._reused[self._current] = share
            self.tell(share)

    def advance(self, key: str, share: float) -> None:
        """Say that `share` of the work `key` is done."""
        self._worked = True
        if self._is_bulk(key):
            self.tell(share)

    def _is_bulk(self, key: str) -> bool:
        return self._bulk is not None and key.endswith(self._bulk)

    def tell(self, share: float) -> None:
        """Say that `share` of the current phase is done."""
        if not self.listener or self._current not in self.expected:
            return
        self._done[self._current] = max(share, self._done.get(self._current, 0))
        total = sum(self.expected.values())
        done, reused = (
            sum(self.expected.get(phase, 0) * part for phase, part in shares.items())
            for shares in (self._done, self._reused)
        )
        # The expectation counts as much as a twentieth of the run's own evidence.
        slowness = (time.monotonic() - self._began + total / 20) / (done - reused + total / 20)
        label = ": ".join(filter(None, reversed(self._current)))
        self.listener(Progress(label, min(done / total, 1), slowness * max(total - done, 0)))
