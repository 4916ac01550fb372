"""The versioned record of an audit and its files. Nothing here imports torch."""

from vaeaudit.result.files import load_result
from vaeaudit.result.result import Result

__all__ = ["Result", "load_result"]
