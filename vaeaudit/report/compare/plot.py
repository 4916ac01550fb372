"""The paper's Figure 2: each attack's figures against one number that the results differ in."""

import io
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from vaeaudit.errors import InputError
from vaeaudit.gate.wording import setting
from vaeaudit.report.compare import fairness
from vaeaudit.report.compare.figures import Comparison
from vaeaudit.report.formatting import ALL_METRICS
from vaeaudit.result.export import PLOT, PLOT_CREATOR
from vaeaudit.result.record import Case

FORMATS = (".png", ".svg", ".pdf")
_PANEL_INCHES = (3.3, 2.6)
#: An axis whose positive values span this factor is logarithmic.
_LOG_SPAN = 10


def save_plot(comparison: Comparison, path: Path) -> None:
    if path.suffix.lower() not in FORMATS:
        raise InputError(f"Cannot draw {path}. End its name with one of {', '.join(FORMATS)}.")
    image = io.BytesIO()
    kind = path.suffix.lower()[1:]
    draw(comparison).savefig(image, format=kind, dpi=150, metadata={"Creator": PLOT_CREATOR})
    PLOT.write(path, image.getvalue())


def draw(comparison: Comparison) -> Figure:
    """Return a row of panels for each attack, with a line for each radius and k_A."""
    known = comparison.attacks
    cases = [c for c in comparison.cases if not known[c.attack].is_control] or comparison.cases
    attacks = list(dict.fromkeys(case.attack for case in cases))
    found = {name for case in cases for name in comparison.measured(case)}
    names = [name for name in comparison.metrics if name in found]
    if not names:
        raise InputError("No attack of these results has those metrics. Choose other --metric.")
    width, height = _PANEL_INCHES
    figure = Figure((width * len(names), height * len(attacks) + 0.3), layout="constrained")
    grid = figure.subplots(len(attacks), len(names), squeeze=False)
    for attack, panels in zip(attacks, grid, strict=True):
        for name, axes in zip(names, panels, strict=True):
            own = [c for c in cases if c.attack == attack and name in comparison.measured(c)]
            if own:
                _panel(axes, comparison, own, name)
            else:
                axes.set_visible(False)
        if shown := [axes for axes in panels if axes.get_visible()]:
            shown[0].legend(fontsize="small", frameon=False)
    caption = "Means with 95% intervals."
    if any(entry.doubted(case) for entry in comparison.entries for case in cases):
        caption += " ×: only a lower bound on the damage."
    first, *others = (entry.result for entry in comparison.entries)
    if any(any(fairness.differences(other, first)) for other in others):
        caption += " These results were not all put to the same test."
    figure.supxlabel(caption, fontsize="small", wrap=True)
    return figure


def _panel(axes: Axes, comparison: Comparison, cases: list[Case], name: str) -> None:
    places = [i if entry.x is None else entry.x for i, entry in enumerate(comparison.entries)]
    entries = sorted(zip(places, comparison.entries, strict=True), key=lambda pair: pair[0])
    heights = []
    for case in cases:
        points = [(x, e, e.figures(case)[name]) for x, e in entries if name in e.figures(case)]
        xs, means = [x for x, _, _ in points], [figure.mean for _, _, figure in points]
        label = setting(case, groups=comparison.hierarchical)
        (line,) = axes.plot(xs, means, marker="o", markersize=4, label=label)
        for x, entry, figure in points:
            if figure.low is not None and figure.high is not None:
                axes.vlines(x, figure.low, figure.high, color=line.get_color())
            if entry.doubted(case):
                axes.scatter(x, figure.mean, s=90, marker="x", color="black", zorder=3)
        heights += means
    axes.set_title(f"{cases[0].attack}: {ALL_METRICS[name].label}", fontsize="medium")
    axes.grid(alpha=0.25)
    if ALL_METRICS[name].kind == "divergence" and _spans_orders(heights):
        axes.set_yscale("log")
    if _spans_orders(places):
        axes.set_xscale("log")
        axes.set_xticks([], minor=True)
    # Users' text is not TeX, whatever dollar signs it has.
    if comparison.entries[0].x is None:
        labels = [entry.name for entry in comparison.entries]
        axes.set_xticks(places, labels, rotation=30, ha="right", parse_math=False)
    else:
        axes.set_xticks(places, [f"{x:g}" for x in places])
        axes.set_xlabel(comparison.x_label, parse_math=False)


def _spans_orders(values: list[float]) -> bool:
    return min(values) > 0 and max(values) >= _LOG_SPAN * min(values)
