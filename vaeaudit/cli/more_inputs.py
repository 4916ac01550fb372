"""The commands that repeat a comparison on enough inputs to decide it."""

import shlex
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

from vaeaudit.catalog.command import command_line
from vaeaudit.catalog.settings import Settings
from vaeaudit.gate.verdict import Needs
from vaeaudit.result import Result
from vaeaudit.result.record import Record


def commands_for(
    needs: Needs, result: Result, baselines: Sequence[Result], policy: Path | None
) -> list[str]:
    """Return a command for each baseline's model, and then the candidate's."""
    counts = {"references": needs.references} | (
        {"targets": needs.targets} if needs.targets else {}
    )
    folders = [f"{each.folder}-{needs.references}" for each in baselines]
    commands = [
        command_line(_options(each.record) | counts | {"out": folder})
        for each, folder in zip(baselines, folders, strict=True)
    ]
    gate = [word for folder in folders for word in ("--baseline", folder)]
    last = command_line(_options(result.record) | counts | {"policy": policy})
    if baselines[0].record.settings.defence and "--defence" not in last:
        gate += ["--defence", "none"]
    return [*commands, f"{last} {shlex.join(gate)}"]


def _options(record: Record) -> dict[str, Any]:
    """Return options that need no baseline, unlike those of its command, if it had one."""
    model, settings = record.model, record.settings
    options: dict[str, Any] = {"model": model.name, "adapter": model.adapter, **model.options}
    options["data"] = None if record.data.generated else record.data.name
    if any(info.role == "anomaly" for info in record.inputs):
        options["anomalies"] = dict(pairwise(shlex.split(record.command))).get(
            "--anomalies", "PATH"
        )
    for name, field in Settings.model_fields.items():
        value = getattr(settings, name)
        beside_threshold = name == "score" and settings.threshold is not None
        if not Settings.option(name).local and (value != field.default or beside_threshold):
            options[name] = value
    return options
