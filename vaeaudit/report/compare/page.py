"""The page of a comparison."""

from vaeaudit.report.compare.curves import curves
from vaeaudit.report.compare.figures import Comparison
from vaeaudit.report.compare.ranking import Ranking
from vaeaudit.report.compare.sections import differences, verdict
from vaeaudit.report.document import Block, Facts, Heading, Paragraph, Section, Table
from vaeaudit.report.formatting import ALL_METRICS, format_of
from vaeaudit.report.render.html import render
from vaeaudit.report.sections.cases import DOUBTED
from vaeaudit.report.sections.tables import estimate_rows

_NAMED = 3


def render_comparison(comparison: Comparison) -> str:
    entries, ranking = comparison.entries, Ranking.of(comparison)
    names = [entry.name for entry in entries]
    contrasts = [finding.contrast for finding in ranking.findings]
    sections = [
        *curves(comparison, ranking.leader),
        *(Section(f"{c.ours.name} against {c.theirs.name}", differences(c)) for c in contrasts),
        Section("Every result", _figures(comparison)),
        Section("What was compared", [Facts([(e.name, comparison.about(e)) for e in entries])]),
    ]
    return render(
        "compare.html",
        names=", ".join(names) if len(names) <= _NAMED else f"{len(names)} results",
        created=max(entry.record.created for entry in entries),
        opening=[*verdict(ranking), *map(Paragraph, comparison.caveats())],
        sections=sections,
    )


def _figures(comparison: Comparison) -> list[Block]:
    blocks: list[Block] = []
    for case in (*comparison.cases, None):
        if not (names := comparison.measured(case)):
            continue
        rows = []
        for entry in comparison.entries:
            if figures := entry.figures(case):
                label = f"{entry.name} {DOUBTED}" if entry.doubted(case) else entry.name
                rows += estimate_rows(label, [(figures.get(n), format_of(n)) for n in names])
        header = ["", *(ALL_METRICS[name].label for name in names)]
        blocks += [Heading(*comparison.title(case)), Table(header, rows)]
    return blocks
