"""Find out how easily a variational auto-encoder is fooled."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.2.0"

# Names load on first use, so that reading a stored result never imports torch.
_HOMES = {
    "Adapter": "model.adapter",
    "AdapterError": "errors",
    "InputError": "errors",
    "Result": "result",
    "Unfinished": "errors",
    "audit": "auditing.run",
    "check_adapter": "auditing.adapter_check",
    "harden": "hardening.run",
    "load_adapter": "adapters.registry",
    "load_result": "result",
    "load_weights": "adapters.weights",
    "msssim": "model.checked_msssim",
    "read_checkpoint": "adapters.checkpoint",
    "read_config": "adapters.config",
    "read_weights": "adapters.weights",
    "replay": "auditing.replay",
    "score": "auditing.scoring",
}
if TYPE_CHECKING:
    from vaeaudit.adapters.checkpoint import read_checkpoint as read_checkpoint
    from vaeaudit.adapters.config import read_config as read_config
    from vaeaudit.adapters.registry import load_adapter as load_adapter
    from vaeaudit.adapters.weights import load_weights as load_weights
    from vaeaudit.adapters.weights import read_weights as read_weights
    from vaeaudit.auditing.adapter_check import check_adapter as check_adapter
    from vaeaudit.auditing.replay import replay as replay
    from vaeaudit.auditing.run import audit as audit
    from vaeaudit.auditing.scoring import score as score
    from vaeaudit.errors import AdapterError as AdapterError
    from vaeaudit.errors import InputError as InputError
    from vaeaudit.errors import Unfinished as Unfinished
    from vaeaudit.hardening.run import harden as harden
    from vaeaudit.model.adapter import Adapter as Adapter
    from vaeaudit.model.checked_msssim import msssim as msssim
    from vaeaudit.result import Result as Result
    from vaeaudit.result import load_result as load_result
else:
    __all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'vaeaudit' has no attribute {name!r}")
    return getattr(import_module(f"vaeaudit.{_HOMES[name]}"), name)
