"""Find out how easily a variational auto-encoder is fooled."""

# Lazily, so that reading a stored result never imports torch.
lazy from vaeaudit.adapters.checkpoint import read_checkpoint
lazy from vaeaudit.adapters.config import read_config
lazy from vaeaudit.adapters.registry import load_adapter
lazy from vaeaudit.adapters.weights import load_weights, read_weights
lazy from vaeaudit.auditing.adapter_check import check_adapter
lazy from vaeaudit.auditing.replay import replay
lazy from vaeaudit.auditing.run import audit
lazy from vaeaudit.auditing.scoring import score
lazy from vaeaudit.errors import AdapterError, InputError, Unfinished
lazy from vaeaudit.hardening.run import harden
lazy from vaeaudit.model.adapter import Adapter
lazy from vaeaudit.model.checked_msssim import msssim
lazy from vaeaudit.result import Result, load_result

__version__ = "0.2.0"
__all__ = [
    "Adapter",
    "AdapterError",
    "InputError",
    "Result",
    "Unfinished",
    "audit",
    "check_adapter",
    "harden",
    "load_adapter",
    "load_result",
    "load_weights",
    "msssim",
    "read_checkpoint",
    "read_config",
    "read_weights",
    "replay",
    "score",
]
