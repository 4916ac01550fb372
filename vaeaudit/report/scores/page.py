"""scores.html."""

from vaeaudit.report.render.html import render
from vaeaudit.report.scores.listing import listings
from vaeaudit.report.scores.sections import conclusion, details, warnings
from vaeaudit.report.scores.timeline import timeline
from vaeaudit.result.scoring import Scores


def render_scores_page(scores: Scores) -> str:
    scoring = scores.record
    return render(
        "scores.html",
        scoring=scoring,
        opening=[*warnings(scoring), conclusion(scoring)],
        timeline=timeline(scores),
        sections=details(scoring),
        listings=listings(scores),
    )
