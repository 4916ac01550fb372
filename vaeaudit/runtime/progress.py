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
    _done: dict[Phase, float] = field(default_factory=dict)
    _current: Phase = ("", "")
    _began: float = field(default_factory=time.monotonic)

    def expect(self, seconds: dict[Phase, float]) -> None:
        self.expected, self._began = seconds, time.monotonic()

    @contextmanager
    def phase(self, kind: str, subject: str = "") -> Iterator[None]:
        began, self._current = time.monotonic(), (kind, subject)
        self.advance(0)
        yield
        self.advance(1)
        self.timings[kind] += time.monotonic() - began

    def advance(self, share: float) -> None:
        """Say that `share` of the current phase is done."""
        if not self.listener or self._current not in self.expected:
            return
        self._done[self._current] = max(share, self._done.get(self._current, 0))
        total = sum(self.expected.values())
        done = sum(self.expected[phase] * part for phase, part in self._done.items())
        # The expectation counts as much as a twentieth of the run's own evidence.
        slowness = (time.monotonic() - self._began + total / 20) / (done + total / 20)
        label = ": ".join(filter(None, reversed(self._current)))
        self.listener(Progress(label, done / total, slowness * (total - done)))
