"""The command that a result calls for."""

import shlex

from vaeaudit.catalog.command import flag_of
from vaeaudit.common.radius import radius_text
from vaeaudit.report.document import Command
from vaeaudit.report.sections import cases
from vaeaudit.report.sections.findings import breach
from vaeaudit.result import Result
from vaeaudit.result.record import Record

#: The flags of a run, each with its values.
Flags = dict[str, list[str]]
_MORE_STEPS = 4


def next_step(result: Result, folder: str = "RESULT") -> Command:
    """Words in capitals are for the reader to fill in."""
    record = result.record
    flags = _flags(record)
    loading = {"--model", "--adapter", *map(flag_of, record.model.options)}
    model = {flag: values for flag, values in flags.items() if flag in loading}
    data = {"--data": flags["--data"]} if "--data" in flags else {}
    if record.replay_of is not None:
        return _command("audit this model", "run", model | data)
    if failed := {check.name for check in record.failed_checks}:
        # `adapter check` sees the model without the defences of an audit.
        of_defence = record.settings.defence and record.undefended and record.undefended.conclusive
        if failed != {"convergence"} and not of_defence:
            return _command("find the fault", "adapter check", model | data)
        flags.pop("--no-refine", None)
        steps = {"--steps": [str(_MORE_STEPS * record.settings.steps)]}
        return _command("let the search finish", "run", flags | steps)
    if record.data.generated:
        return _command("audit real inputs", "run", flags | {"--data": ["DATA"]})
    if not cases.searched(record):
        flags.pop("--attack", None)
        return _command("run the attacks", "run", flags)
    if breach(result):
        aim = "harden the model, with its training data as --data"
        return _command(aim, "harden", flags | {"--out": ["hardened"]})
    gate = {"--model": ["NEW_MODEL"], "--baseline": [folder]}
    return _command("hold later releases to this result", "run", model | gate)


def _flags(record: Record) -> Flags:
    flags: Flags = {"--model": [record.model.name]}
    if not record.data.generated:
        flags["--data"] = [record.data.name]
    values: list[str] = []
    for word in shlex.split(record.command):
        if word.startswith("--"):
            values = flags[word] = []
        else:
            values.append(word)
    if "--radius" in flags:
        flags["--radius"] = [",".join(map(radius_text, record.settings.radius))]
    # The command spells out all that its config file held.
    return {f: v for f, v in flags.items() if f not in ("--config", "--policy", "--baseline")}


def _command(aim: str, name: str, flags: Flags) -> Command:
    words = [word for flag, values in flags.items() for word in (flag, *values)]
    return Command(f"Next, {aim}:", f"vaeaudit {name} {shlex.join(words)}")
