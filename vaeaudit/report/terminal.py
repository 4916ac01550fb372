"""The report of an audit in the terminal."""

from rich.console import Console

from vaeaudit.report.document import Section
from vaeaudit.report.render.terminal import print_sections
from vaeaudit.report.sections.damage import damage
from vaeaudit.report.sections.defence import defence
from vaeaudit.report.sections.detection import detection
from vaeaudit.report.sections.features import leaned_on
from vaeaudit.report.sections.findings import conclusion, warnings
from vaeaudit.report.sections.overview import overview
from vaeaudit.report.sections.radius import against_radius
from vaeaudit.report.sections.smallest import smallest_change
from vaeaudit.result import Result


def print_report(result: Result, console: Console | None = None, *, gated: bool = False) -> None:
    """Print to stdout. The conclusion comes last, where it stays on the screen."""
    sections = [
        Section("", warnings(result.record)),
        overview(result.record),
        damage(result),
        smallest_change(result, brief=True),
        defence(result.record),
        against_radius(result, brief=True),
        leaned_on(result),
        detection(result, brief=True),
        Section("What it means", conclusion(result, gated=gated)),
    ]
    print_sections(sections, console)
