"""Scores in the terminal."""

from rich.console import Console

from vaeaudit.report.document import Section
from vaeaudit.report.render.terminal import print_sections
from vaeaudit.report.scores.sections import conclusion, details, highest, warnings
from vaeaudit.result.scoring import Scoring


def print_scores(scoring: Scoring, console: Console | None = None) -> None:
    sections = [
        Section("", warnings(scoring)),
        *details(scoring),
        highest(scoring),
        Section("What it means", [conclusion(scoring)]),
    ]
    print_sections(sections, console)
