"""`vaeaudit compare`: stored results side by side."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

EXPORT = "Export"


def compare(
    results: Annotated[list[Path], Argument(help="Two or more result folders.")],
    metric: Annotated[
        str | None, Option(help="Comma-separated metrics to show. Default: the main ones.")
    ] = None,
    csv: Annotated[
        Path | None, Option(help="Write every figure, with intervals.", rich_help_panel=EXPORT)
    ] = None,
    plot: Annotated[
        Path | None, Option(help="Draw the figures: .png, .svg or .pdf.", rich_help_panel=EXPORT)
    ] = None,
    x: Annotated[
        str | None,
        Option(help="A number for each result, such as 0.5,1,2.", rich_help_panel=EXPORT),
    ] = None,
    x_label: Annotated[
        str, Option(help="What those numbers are, such as β.", rich_help_panel=EXPORT)
    ] = "x",
) -> None:
    """Show results side by side, and say where they are not comparable."""
    from vaeaudit.report.compare.figures import Comparison
    from vaeaudit.report.compare.terminal import print_comparison
    from vaeaudit.result.export import COMPARISON

    if csv:
        COMPARISON.require_replaceable(csv)
    comparison = Comparison.of(results, metrics=metric, x=x, x_label=x_label)
    if plot:
        from vaeaudit.report.compare.plot import save_plot

        save_plot(comparison, plot)
    if csv:
        COMPARISON.write(csv, comparison.to_csv())
    print_comparison(comparison)
