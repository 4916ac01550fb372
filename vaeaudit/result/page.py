"""Let a result show its own page."""

import html
import os
from pathlib import Path
from pkgutil import resolve_name
from typing import ClassVar

from vaeaudit.result.export import PAGE


class WithPage:
    #: The function that draws the page. Reports build on results, so it is found only when used.
    _drawn_by: ClassVar[str]

    def write_page(self, path: str | os.PathLike[str]) -> Path:
        """Write the page, never over a file that vaeaudit did not write, and return its path."""
        PAGE.write(Path(path), self._page())
        return Path(path)

    def _repr_html_(self) -> str:
        # The frame keeps the styles of page and notebook apart.
        return (
            f'<iframe sandbox title="vaeaudit report" srcdoc="{html.escape(self._page())}" '
            'style="width: 100%; height: 720px; border: 0; resize: vertical"></iframe>'
        )

    def _page(self) -> str:
        return str(resolve_name(self._drawn_by)(self))
