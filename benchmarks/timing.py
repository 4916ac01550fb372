"""Clocks for the benchmarks."""

import subprocess
import sys
import time

import torch

# A child's peak memory starts at its parent's, so a small process stands in between.
_LAUNCHER = """import resource, subprocess, sys
code = subprocess.call(sys.argv[1:], stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
sys.exit(code)"""


def timed(action):
    """Return what `action` gives, and its seconds."""
    began = _now()
    return action(), _now() - began


def timed_program(*arguments):
    """Run `vaeaudit`, which must succeed, and return its seconds and peak memory in GB (Linux)."""
    command = [sys.executable, "-m", "vaeaudit", *map(str, arguments)]
    began = time.perf_counter()
    done = subprocess.run([sys.executable, "-c", _LAUNCHER, *command], stdout=subprocess.PIPE)
    if done.returncode:
        sys.exit(f"Exit {done.returncode} from: {' '.join(command)}")
    return time.perf_counter() - began, int(done.stdout) * 1024 / 1e9


def _now():
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()
