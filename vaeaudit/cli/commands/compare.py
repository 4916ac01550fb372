"""`vaeaudit compare`: stored results side by side."""

from pathlib import Path
from typing import Annotated

from typer import Argument

from vaeaudit.catalog.option import OUTPUT, Option, Options
from vaeaudit.catalog.settings import Names
from vaeaudit.report.formatting import ALL_METRICS

_METRICS = ", ".join(ALL_METRICS)


class CompareOptions(Options):
    metric: Annotated[Names, Option(OUTPUT, "A,B", f"Default: the main ones of {_METRICS}.")] = ()
    html: Annotated[Path | None, Option(OUTPUT, "FILE", "Write the page.")] = None
    csv: Annotated[Path | None, Option(OUTPUT, "FILE", "Write every figure and interval.")] = None
    plot: Annotated[Path | None, Option(OUTPUT, "FILE", "Draw them: .png, .svg or .pdf.")] = None
    x: Annotated[Names, Option(OUTPUT, "X,Y", "A number for each result, such as 0.5,1,2.")] = ()
    x_label: Annotated[str, Option(OUTPUT, "TEXT", "What those numbers are, such as β.")] = "x"


def compare(
    results: Annotated[list[Path], Argument(help="Two or more result folders.")],
    options: CompareOptions,
) -> None:
    """Say which model is more robust, at what cost, and whether that is more than noise."""
    from vaeaudit.report.compare.figures import Comparison
    from vaeaudit.report.compare.page import render_comparison
    from vaeaudit.report.compare.terminal import print_comparison
    from vaeaudit.result.export import COMPARISON, PAGE

    if options.html:
        PAGE.require_replaceable(options.html)
    if options.csv:
        COMPARISON.require_replaceable(options.csv)
    comparison = Comparison.of(results, options.metric, options.x, options.x_label)
    if options.plot:
        from vaeaudit.report.compare.plot import save_plot

        save_plot(comparison, options.plot)
    if options.csv:
        COMPARISON.write(options.csv, comparison.to_csv())
    if options.html:
        PAGE.write(options.html, render_comparison(comparison))
    print_comparison(comparison)
