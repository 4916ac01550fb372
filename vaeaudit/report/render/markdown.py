"""Keep text as text in Markdown."""

import re

from vaeaudit.common.text import printable


def escaped(text: str) -> str:
    """Escape what could start markup. An underscore inside a word cannot."""
    return re.sub(
        r"[\\`*\[\]<>&|~$#@]|:(?=\S)|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", printable(text)
    )


def code_span(text: str) -> str:
    """Return a code span, where hosts also leave addresses and @names unlinked."""
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {printable(text)} {fence}"
