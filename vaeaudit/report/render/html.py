"""Fill the templates of the pages."""

import re
from pathlib import PurePath

import jinja2
from markupsafe import Markup, escape

from vaeaudit import __version__
from vaeaudit.common.text import printable
from vaeaudit.report.formatting import number
from vaeaudit.report.render import svg

#: What plain text can only hint at. The patterns are narrow, since users' names pass through too.
_TYPESET = {
    r"`(vaeaudit [\w -]+)`": r"<code>\1</code>",
    r"(?<![\w./])k_A(?!\w)": "k<sub>A</sub>",
    r"−L\((&gt;\w+)\)": r"−L<sup>\1</sup>",
}


def render(template: str, **values: object) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("vaeaudit.report"),
        autoescape=True,
        finalize=_as_text,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["kind"] = lambda block: type(block).__name__
    environment.filters["number"] = number
    environment.filters["typeset"] = _typeset
    environment.filters["file_name"] = lambda path: PurePath(path).name or path
    environment.globals.update(svg=svg, version=__version__)
    return environment.get_template(template).render(values)


def _typeset(text: str) -> Markup:
    html = str(escape(printable(text)))
    for pattern, markup in _TYPESET.items():
        html = re.sub(pattern, markup, html)
    return Markup(html)


def _as_text(value: object) -> object:
    # An undecodable file name cannot be written as UTF-8 until it is spelled out.
    is_plain = isinstance(value, str) and not isinstance(value, Markup)
    return printable(str(value)) if is_plain else value
