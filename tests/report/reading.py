"""Read a report as its reader would."""

import dataclasses
import io
from html.parser import HTMLParser

from rich.console import Console

from vaeaudit.report.html import render_page
from vaeaudit.report.terminal import print_report

HOSTILE = "<script>[red]=1+1.png"


def terminal(result, width=80, *, verbose=True):
    screen = io.StringIO()
    print_report(result, Console(file=screen, width=width, force_terminal=False), verbose=verbose)
    return screen.getvalue()


def prose(text):
    """Undo the wrapping of lines, also inside a frame."""
    return " ".join(text.replace("│", " ").split())


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.parts = [], []
        self.feed(html[html.index("<body>") :].replace("<sub>", "_").replace("</sub>", ""))
        self.text = prose(" ".join(self.parts))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.parts.append(data)


def both_reports(result):
    return prose(terminal(result)), Page(render_page(result)).text


def with_samples(result, **columns):
    return dataclasses.replace(result, samples=result.samples.assign(**columns))
