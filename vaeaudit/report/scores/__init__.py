"""The report of `vaeaudit score`, for the terminal and as a page."""

from vaeaudit.report.scores.page import render_scores_page
from vaeaudit.report.scores.terminal import print_scores

__all__ = ["print_scores", "render_scores_page"]
