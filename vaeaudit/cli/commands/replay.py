"""`vaeaudit replay`: score a result's adversarial inputs on another model."""

from pathlib import Path
from typing import Annotated

from typer import Argument

from vaeaudit.catalog.replay import REPLAY_SETTINGS, replay_line
from vaeaudit.catalog.settings import Settings
from vaeaudit.cli.commands.run import load_like, present, require_apart
from vaeaudit.cli.exits import Exit
from vaeaudit.cli.options import RESULTS, InputOptions, RunOptions
from vaeaudit.errors import InputError
from vaeaudit.result import load_result

_OFFERED = (*InputOptions.model_fields, "anomalies", *sorted(REPLAY_SETTINGS), "out")


def replay(
    result: Annotated[Path, Argument(help="The result folder whose inputs to score.")],
    options: Annotated[RunOptions, *_OFFERED],
) -> Exit:
    """Score a result's adversarial inputs on another model. This is no audit of that model."""
    if options.model is None:
        raise InputError("Say which model to score the inputs on with --model.")
    source = load_result(result)
    if options.out:
        require_apart(options.out, options.model)

    from vaeaudit.auditing.replay import ReplayJob

    given, command = options.given(Settings), replay_line(result, options.repeatable())
    job = ReplayJob(
        given, options.data, options.anomalies, source, options.out, RESULTS, command=command
    )
    replayed, folder = job.run(load_like(options, source))
    assert replayed and folder
    present(replayed, folder, options)
    job.finish()
    sound = all(check.name == "replay" for check in replayed.record.failed_checks)
    return Exit.DONE if sound else Exit.INCONCLUSIVE
