"""`vaeaudit report`: show a stored result again, without the model."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option


def report(
    result: Annotated[Path, Argument(help="The result folder of a run.")],
    html: Annotated[Path | None, Option(help="Write the page to this file.")] = None,
    markdown: Annotated[Path | None, Option(help="Write the figures as Markdown.")] = None,
    images: Annotated[
        Path | None, Option(metavar="DIR", help="Write inputs and reconstructions as PNG files.")
    ] = None,
    verbose: Annotated[
        bool, Option("--verbose", help="Print every table, not one screen.")
    ] = False,
) -> None:
    """Print a stored result again, or export it."""
    from vaeaudit.report.images import require_exportable, write_images
    from vaeaudit.report.markdown import result_markdown
    from vaeaudit.report.terminal import print_report
    from vaeaudit.result import load_result
    from vaeaudit.result.export import MARKDOWN

    if markdown:
        MARKDOWN.require_replaceable(markdown)
    stored = load_result(result)
    if images:
        require_exportable(stored, images)
    if html:
        stored.write_page(html)
    if markdown:
        MARKDOWN.write(markdown, result_markdown(stored))
    if images:
        write_images(stored, images)
    if not (html or markdown or images):
        print_report(stored, verbose=verbose)
