"""The options of `vaeaudit run`, from flags and from a YAML file."""

from pathlib import Path
from typing import Any

from vaeaudit.catalog.settings import Count, Number, Settings
from vaeaudit.common.validation import read_yaml
from vaeaudit.errors import InputError

_OUTPUTS = {"out", "time_limit", "junit", "markdown"}


class RunOptions(Settings):
    """The audit's settings, and what the command adds: where things are read and written."""

    model: str
    adapter: str | None = None
    size: Count | None = None
    trust_pickle: bool = False
    weights: str | None = None
    data: str | None = None
    anomalies: str | None = None
    policy: Path | None = None
    baseline: Path | None = None
    out: Path | None = None
    time_limit: Number | None = None
    junit: Path | None = None
    markdown: Path | None = None

    @classmethod
    def own_names(cls) -> list[str]:
        return [name for name in cls.model_fields if name not in Settings.model_fields]

    def repeatable(self) -> dict[str, Any]:
        """Return the options that were given and that decide the result, the model first."""
        given = self.model_dump(exclude_unset=True, exclude=_OUTPUTS)
        return {name: given.pop(name) for name in self.own_names() if name in given} | given


def option_name(key: object) -> str:
    """Return the option that a key of a config file stands for."""
    return str(key).strip().lower().removeprefix("--").replace("-", "_")


def merged(flags: dict[str, Any], config: Path | None) -> dict[str, Any]:
    """Return the options in the file `config`, and over them the flags that were given."""
    given: dict[str, Any] = {}
    for key, value in (read_yaml(config) if config else {}).items():
        name = option_name(key)
        if name in ("no_anomaly", "no_refine") and isinstance(value, bool):
            name, value = name.removeprefix("no_"), not value
        if name in given:
            raise InputError(f"{config} gives {name} twice. Keep one.")
        given[name] = value
    given = {name: value for name, value in given.items() if value is not None}
    given |= {name: value for name, value in flags.items() if value is not None}
    if "model" not in given:
        raise InputError("Say which model to audit with --model, or try `vaeaudit demo`.")
    return given
