"""Draw docs/images/report-*.png again. Needs Chromium.

vaeaudit run --model vaeaudit/demo/model.safetensors --data vaeaudit/demo/images.npz --out result
python -m tests.report.pictures result
"""

import io
import sys
import tempfile
from pathlib import Path

from PIL import Image
from rich.console import Console
from rich.terminal_theme import MONOKAI

from tests.report.browser import browser, opened
from vaeaudit.report.html import render_page
from vaeaudit.report.terminal import print_report
from vaeaudit.result import load_result

IMAGES = Path(__file__).parents[2] / "docs" / "images"
SCREEN = (
    '<meta charset="utf-8"><body style="margin: 0; color: {foreground}; background: {background}">'
    '<pre style="margin: 0; padding: 16px; font: 15px/17px DejaVu Sans Mono; '
    'white-space: pre-wrap">{code}</pre>'
)


def photograph(chromium, html, folder, name, width, last):
    """Save the page from its top down to the end of the element `last`."""
    (folder / "page.html").write_text(html, encoding="utf-8")
    with opened(chromium, folder / "page.html", width) as (tab, _):
        height = tab.evaluate(f"document.querySelector('{last}').getBoundingClientRect().bottom")
        clip = {"x": 0, "y": 0, "width": width, "height": height + 8}
        image = Image.open(io.BytesIO(tab.screenshot(clip=clip, full_page=True))).convert("RGB")
    image.quantize(256, dither=Image.Dither.NONE).save(IMAGES / name, optimize=True)


def main(path):
    result = load_result(path)
    console = Console(file=io.StringIO(), width=80, record=True)
    print_report(result, console)
    screen = console.export_html(theme=MONOKAI, code_format=SCREEN, inline_styles=True)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as name:
        folder = Path(name)
        with browser() as chromium:
            last = ".examples:nth-of-type(2) .example"
            photograph(chromium, render_page(result), folder, "report-page.png", 1100, last)
            photograph(chromium, screen, folder, "report-terminal.png", 760, "pre")


if __name__ == "__main__":
    main(sys.argv[1])
