"""Clocks for the benchmarks."""

import os
import subprocess
import sys
import time

import torch


def timed(action):
    """Return what `action` gives, and its seconds."""
    began = _now()
    return action(), _now() - began


def timed_program(*arguments):
    """Run `vaeaudit`, which must succeed, and return its seconds and peak memory in GB (Linux)."""
    command = [sys.executable, "-m", "vaeaudit", *map(str, arguments)]
    began = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"Exit {os.waitstatus_to_exitcode(status)} from: {' '.join(command)}")
    return time.perf_counter() - began, usage.ru_maxrss * 1024 / 1e9


def _now():
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()
