"""Show how far a run is, on stderr: a live bar on a terminal, and a rare line in a log."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from rich.console import Console
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table

if TYPE_CHECKING:
    from vaeaudit.engine.schedule import Progress

#: Seconds between two lines in a log. Some CI services stop a job that is silent for long.
LOG_INTERVAL = 120


@contextmanager
def shown_progress() -> Iterator[Callable[["Progress"], None]]:
    console = Console(stderr=True, highlight=False, markup=False)
    latest: tuple[Progress, float] | None = None
    logged = time.monotonic()

    def bar() -> Table:
        line = Table.grid(padding=(0, 1))
        if latest:
            progress, heard = latest
            left = _duration(progress.seconds_left - (time.monotonic() - heard))
            line.add_row(ProgressBar(1, progress.share, width=14), f"{left} left", progress.label)
        return line

    live = console.is_terminal and not os.environ.get("CI")

    def hear(progress: "Progress") -> None:
        nonlocal latest, logged
        now, left = time.monotonic(), _duration(progress.seconds_left)
        if latest is None and progress.seconds_left > 30:
            console.print(f"All phases will take {left}.")
        if not live and now - logged > LOG_INTERVAL:
            console.print(f"{progress.share:.0%} done, {left} left ({progress.label}).")
            logged = now
        latest = progress, now

    if not live:
        yield hear
        return
    with Live(get_renderable=bar, console=console, transient=True, refresh_per_second=2):
        yield hear


def _duration(seconds: float) -> str:
    if seconds < 90:
        return f"about {max(seconds, 1):.0f} s"
    return f"about {seconds / 60:.0f} min" if seconds < 5400 else f"about {seconds / 3600:.1f} h"
