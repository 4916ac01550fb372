"""The report of an audit in the terminal."""

from pathlib import Path

from rich.console import Console

from vaeaudit.report.document import Section
from vaeaudit.report.render.terminal import print_sections
from vaeaudit.report.sections.damage import damage
from vaeaudit.report.sections.defence import defence
from vaeaudit.report.sections.detection import detection
from vaeaudit.report.sections.features import leaned_on
from vaeaudit.report.sections.findings import conclusion, warnings
from vaeaudit.report.sections.glance import at_a_glance
from vaeaudit.report.sections.next_step import next_step
from vaeaudit.report.sections.overview import overview
from vaeaudit.report.sections.radius import against_radius
from vaeaudit.report.sections.smallest import smallest_change
from vaeaudit.result import Result


def print_report(
    result: Result,
    console: Console | None = None,
    *,
    gated: bool = False,
    verbose: bool = False,
    folder: Path | None = None,
) -> None:
    """Print one screen, or with `verbose` every table. The conclusion comes last."""
    record = result.record
    ending = conclusion(result, gated=gated, brief=not verbose)
    if not gated:
        ending.append(next_step(result, str(folder or result.folder or "RESULT")))
    if verbose:
        figures = [
            damage(result),
            smallest_change(result, brief=True),
            defence(record),
            against_radius(result, brief=True),
            leaned_on(result),
            detection(result, brief=True),
        ]
    else:
        figures = [at_a_glance(result), smallest_change(result, brief=True)]
    opening = [
        Section("", warnings(record, brief=not verbose)),
        overview(record, brief=not verbose),
    ]
    print_sections([*opening, *figures, Section("What it means" * verbose, ending)], console)
