"""Tune this process's allocator and threads. A library must leave that to its host."""

import ctypes
import os
import platform

# From glibc's malloc.h.
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
#: On shared cores this wastes hardly more than no spinning. The default of libgomp is 300,000.
_SPINS = 1000


def keep_freed_memory() -> None:
    """Reuse one batch's memory for the next. Paging it in anew takes up to a fifth of a run."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 32 * 2**20)
        libc.mallopt(_M_TRIM_THRESHOLD, 1024 * 2**20)


def spin_briefly() -> None:
    """Let an idle thread sleep soon. While it spins, it keeps a core from the one it waits for.

    libgomp, the OpenMP of torch on Linux, reads this once, when torch is imported.
    """
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", str(_SPINS))
