"""Stop an attempt at its time limit, from within any batch of work."""

import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

#: Seconds past the limit in which a piece may still be finished, and so saved.
GRACE = 2.5


class OutOfTime(BaseException):
    """Like Ctrl-C it is no Exception, or a check would take it for a fault of the model."""


class Deadline:
    def __init__(self, moment: float) -> None:
        #: On the clock of `time.monotonic`.
        self._moment = moment
        #: Nothing stops an attempt before it has saved a piece, or it might never get anywhere.
        self.binding = False
        self._looks = deque([time.monotonic()], maxlen=5)

    @property
    def seconds_left(self) -> float:
        return self._moment - time.monotonic()

    @contextmanager
    def watched(self) -> Iterator[None]:
        token = _WATCHED.set(self)
        try:
            yield
        finally:
            _WATCHED.reset(token)

    def before_a_batch(self) -> None:
        """Stop now if a batch as long as the last few would end too late."""
        looks = self._looks
        looks.append(time.monotonic())
        longest = max(looks[turn] - looks[turn - 1] for turn in range(1, len(looks)))
        if self.binding and longest > self.seconds_left + GRACE:
            raise OutOfTime


_WATCHED: ContextVar[Deadline | None] = ContextVar("deadline", default=None)


def stop_if_late() -> None:
    if deadline := _WATCHED.get():
        deadline.before_a_batch()
