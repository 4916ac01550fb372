"""Fill the templates of the pages."""

import jinja2
from markupsafe import Markup

from vaeaudit import __version__
from vaeaudit.common.text import printable
from vaeaudit.report.formatting import number
from vaeaudit.report.render import svg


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
    environment.globals.update(svg=svg, version=__version__)
    return environment.get_template(template).render(values)


def _as_text(value: object) -> object:
    # An undecodable file name cannot be written as UTF-8 until it is spelled out.
    is_plain = isinstance(value, str) and not isinstance(value, Markup)
    return printable(str(value)) if is_plain else value
