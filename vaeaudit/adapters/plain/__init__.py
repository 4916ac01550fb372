"""Audit a plain `nn.Module`, by watching what its own `forward` does.

`recording` notes every torch operation of one call, and `graph` replays any part of them.
`network` cuts that graph at the code, `shapes` and `ranges` settle what needs the data.
"""

from vaeaudit.adapters.plain.adapter import PlainModule, as_adapter, fitted, with_conventions
from vaeaudit.adapters.plain.building import built_module
from vaeaudit.adapters.plain.conventions import Conventions

__all__ = ["Conventions", "PlainModule", "as_adapter", "built_module", "fitted", "with_conventions"]
