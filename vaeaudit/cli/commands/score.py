"""`vaeaudit score`: use a VAE as an anomaly detector."""

import sys
from pathlib import Path
from typing import Annotated

from vaeaudit.catalog.option import AUDITED, OUTPUT, Option
from vaeaudit.catalog.settings import DetectionSettings
from vaeaudit.cli.exits import Exit
from vaeaudit.cli.options import InputOptions
from vaeaudit.common.text import printable
from vaeaudit.errors import InputError
from vaeaudit.result.folder import require_free


class ScoreOptions(DetectionSettings, InputOptions):
    test: Annotated[str | None, Option(AUDITED, "PATH", "The inputs to score.", once=True)] = None
    out: Annotated[Path | None, Option(OUTPUT, "DIR", "A new folder for scores.csv.")] = None


def score(options: ScoreOptions) -> Exit:
    """Score --test for anomalies, with a threshold set on the normal inputs of --data."""
    if not (options.model and options.test and options.out):
        raise InputError("Give --model, the inputs to score as --test, and a new folder as --out.")
    require_free(options.out)

    from vaeaudit.auditing import scoring
    from vaeaudit.cli.progress import shown_progress
    from vaeaudit.report.scores import print_scores

    adapter, settings = options.load(), options.given(DetectionSettings)
    with shown_progress() as progress:
        scores = scoring.score(adapter, options.data, options.test, progress=progress, **settings)
    folder = scores.save(options.out, checked=True)
    print_scores(scores.record)
    scores.write_page(folder / "scores.html")
    print(printable(f"The scores are in {folder}"), file=sys.stderr)
    return Exit.INCONCLUSIVE if scores.record.not_finite else Exit.DONE
