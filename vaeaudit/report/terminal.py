"""The report of an audit in the terminal."""

from rich.console import Console

from vaeaudit.report.console import print_sections
from vaeaudit.report.damage import damage
from vaeaudit.report.detection import detection
from vaeaudit.report.document import Section
from vaeaudit.report.features import leaned_on
from vaeaudit.report.findings import conclusion, warnings
from vaeaudit.report.overview import overview
from vaeaudit.report.radius import against_radius
from vaeaudit.result import Result


def print_report(result: Result, console: Console | None = None, *, gated: bool = False) -> None:
    """Print to stdout. The conclusion comes last, where it stays on the screen."""
    sections = [
        Section("", warnings(result.record)),
        overview(result.record),
        damage(result),
        against_radius(result, brief=True),
        leaned_on(result),
        detection(result, brief=True),
        Section("What it means", conclusion(result, gated=gated)),
    ]
    print_sections(sections, console)
