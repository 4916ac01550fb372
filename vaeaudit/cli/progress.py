"""Show how far a run is, on stderr: a live bar on a terminal, and a rare line in a log."""

import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table

from vaeaudit.runtime.progress import Progress

#: Seconds between two lines in a log. Some CI services stop a job that is silent for long.
LOG_INTERVAL = 120


@contextmanager
def shown_progress() -> Iterator[Callable[[Progress], None]]:
    console = Console(stderr=True, highlight=False, markup=False)
    latest: tuple[Progress, float] | None = None

    def hear(progress: Progress) -> None:
        nonlocal latest
        if latest is None and progress.seconds_left > 30:
            console.print(f"All phases will take {_duration(progress.seconds_left)}.")
        latest = progress, time.monotonic()

    def time_left(progress: Progress, heard: float) -> str:
        left = progress.seconds_left - (time.monotonic() - heard)
        return f"{_duration(left)} left" if left > -5 else "longer than expected"

    def bar() -> Table:
        line = Table.grid(padding=(0, 1))
        if now := latest:
            line.add_row(ProgressBar(1, now[0].share, width=14), time_left(*now), now[0].label)
        return line

    def log_until(over: threading.Event) -> None:
        while not over.wait(LOG_INTERVAL):
            if now := latest:
                console.print(f"{now[0].share:.0%} done, {time_left(*now)} ({now[0].label}).")

    if not console.is_terminal or os.environ.get("CI"):
        # By the clock, since one piece of a large model's work can outlast many intervals.
        over = threading.Event()
        threading.Thread(target=log_until, args=(over,), daemon=True).start()
        try:
            yield hear
        finally:
            over.set()
        return
    with Live(get_renderable=bar, console=console, transient=True, refresh_per_second=2):
        yield hear


def _duration(seconds: float) -> str:
    if seconds < 90:
        return f"about {max(seconds, 1):.0f} s"
    return f"about {seconds / 60:.0f} min" if seconds < 5400 else f"about {seconds / 3600:.1f} h"
