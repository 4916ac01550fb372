"""`vaeaudit harden`: hand back a stronger model."""

import shlex
import sys
from pathlib import Path
from typing import Annotated

from vaeaudit.catalog.hardening import TrainingSettings
from vaeaudit.catalog.option import AUDITED, DETECTOR, OUTPUT, Option
from vaeaudit.catalog.settings import Number, Settings
from vaeaudit.cli.exits import Exit
from vaeaudit.cli.options import InputOptions
from vaeaudit.common.text import printable
from vaeaudit.errors import InputError


class HardenOptions(TrainingSettings, Settings, InputOptions):
    anomalies: Annotated[
        str | None, Option(DETECTOR, "PATH", "Real anomalies, to test the detector.", once=True)
    ] = None
    config: Annotated[
        Path | None, Option(AUDITED, "FILE", "YAML file of these options. Flags win.", once=True)
    ] = None
    out: Annotated[Path | None, Option(OUTPUT, "DIR", "A new folder for model and audits.")] = None
    time_limit: Annotated[
        Number | None, Option(OUTPUT, "SECONDS", "Stop after so long; the same command goes on.")
    ] = None


def harden(options: HardenOptions) -> Exit:
    """Fine-tune the encoder against attacks, and prove the gain with audits."""
    if not (options.model and options.data and options.out):
        raise InputError("Give --model, its training data as --data, and a new folder as --out.")

    from vaeaudit.cli.progress import shown_progress
    from vaeaudit.hardening.run import Hardening
    from vaeaudit.report.hardening import print_hardening
    from vaeaudit.runtime.ranks import torchrun_ranks

    with torchrun_ranks() as ranks, shown_progress() as progress:
        hardened = Hardening(
            options.given(Settings) | options.given(TrainingSettings),
            options.data,
            options.anomalies,
            options.out,
            options.time_limit,
            progress if ranks.rank == 0 else None,
            ranks,
        ).run(options.load())
    if hardened is None:
        return Exit.DONE
    print_hardening(hardened)
    if hardened.gained:
        gate = ["gate", str(options.out / "after"), "--baseline", str(options.out / "before")]
        print(f"Next, hold it to the original:\n  vaeaudit {printable(shlex.join(gate))}")
    print(printable(f"The results are in {options.out}"), file=sys.stderr)
    if not hardened.conclusive:
        return Exit.INCONCLUSIVE
    return Exit.DONE if hardened.gained else Exit.GATE_FAILED
