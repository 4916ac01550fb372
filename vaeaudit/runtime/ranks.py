"""The processes that torchrun started for one audit."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as distributed

from vaeaudit.errors import Unfinished

# A dead process closes its sockets, which ends every wait at once. This is for a frozen one.
_LONGEST_WAIT = timedelta(hours=2)


@dataclass(frozen=True)
class Ranks:
    """This process among all. The default is a process on its own."""

    rank: int = 0
    count: int = 1

    def gather[Value](self, value: Value) -> list[Value]:
        """Return every process's `value`, to every process."""
        if self.count == 1:
            return [value]
        values: list[Any] = [None] * self.count
        try:
            distributed.all_gather_object(values, value)
        except RuntimeError as error:
            raise Unfinished("Another process of this run has ended.") from error
        return values

    def device(self, name: str) -> str:
        """Give each process on a machine a GPU of its own, unless `name` chooses one."""
        if self.count > 1 and name in ("auto", "cuda") and torch.cuda.is_available():
            return f"cuda:{int(os.environ['LOCAL_RANK']) % torch.cuda.device_count()}"
        return name


@contextmanager
def torchrun_ranks() -> Iterator[Ranks]:
    """Join the other processes, if torchrun started this one."""
    if not distributed.is_available() or not distributed.is_torchelastic_launched():
        yield Ranks()
        return
    # Only finished work is exchanged, from main memory, so gloo serves GPUs too.
    distributed.init_process_group("gloo", timeout=_LONGEST_WAIT)
    try:
        yield Ranks(distributed.get_rank(), distributed.get_world_size())
    finally:
        distributed.destroy_process_group()
