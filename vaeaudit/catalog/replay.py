"""What a replay may set. The inputs, the threat and the search are those of the stored result."""

import shlex
from typing import Any

from vaeaudit.catalog.command import command_line
from vaeaudit.catalog.settings import ScoreSettings, Settings

REPLAY_SETTINGS = Settings.model_fields.keys() & (
    ScoreSettings.names_where(chooses_inputs=False) | {"anomaly", "defence", "broken_at"}
)


def replay_line(result: object, options: dict[str, Any]) -> str:
    """Return the `vaeaudit replay` command that has these options."""
    flags = command_line(options).removeprefix("vaeaudit run")
    return f"vaeaudit replay {shlex.quote(str(result))}{flags}"
