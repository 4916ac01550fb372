"""Read a checkpoint without running code from it."""

from vaeaudit.adapters.checkpoint.files import read_checkpoint, reading_once
from vaeaudit.adapters.checkpoint.pickles import StandIn

__all__ = ["StandIn", "read_checkpoint", "reading_once"]
