"""The pictures of the example studies."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from study import summaries_of

from vaeaudit import Result
from vaeaudit.result.record import Case
from vaeaudit.result.result import rows_of

_CELL_INCHES = 0.45
_DPI = 100


def attack_grid(results: Mapping[str, Result], attack: str, path: Path, examples: int = 3) -> None:
    """Draw a panel for each radius, with a row for each result and the same inputs in each row."""
    cases = summaries_of(next(iter(results.values())), attack)
    figure = Figure(layout="constrained")
    for case, panels in zip(
        cases, figure.subplots(len(cases), examples, squeeze=False), strict=True
    ):
        for example, axes in enumerate(panels):
            strips = [_strip(result, case, example, examples) for result in results.values()]
            picture = np.block([list(strip.values()) for strip in strips])
            columns, side = list(strips[0]), len(picture) / len(strips)
            axes.imshow(picture, cmap="gray", vmin=0, vmax=1, interpolation="nearest")
            axes.set_xticks(side * (np.arange(len(columns)) + 0.5), columns)
            axes.set_yticks(side * (np.arange(len(strips)) + 0.5), list(results))
            axes.tick_params(length=0, labeltop=True, labelbottom=False, labelleft=not example)
        panels[0].set_ylabel(f"radius {case.radius:g}")
    figure.set_size_inches(
        _CELL_INCHES * examples * len(columns) + 1.2,
        (_CELL_INCHES * len(strips) + 0.4) * len(cases),
    )
    figure.savefig(path, dpi=_DPI)


def _strip(result: Result, case: Case, example: int, examples: int) -> dict[str, np.ndarray]:
    # Chosen by position and not by outcome, so that the pictures are no best-of.
    rows, tensors = result.rows(case), result.tensors()
    row = rows.iloc[example * (len(rows) + examples) // examples % len(rows)]
    clean, reconstructed = tensors["clean"], tensors[f"clean_reconstruction_{case.k_a}"]
    images = {
        "$x_r$": clean[row["reference"]],
        r"$\tilde x_r$": reconstructed[row["reference"]],
        "$x_a$": tensors["adversarial"][row.name],
        r"$\tilde x_a$": tensors["reconstruction"][row.name],
    }
    if pd.notna(target := row["target"]):
        images |= {r"$\tilde x_t$": reconstructed[target], "$x_t$": clean[target]}
    return {name: image[0] for name, image in images.items()}


def depth_curve(result: Result, case: Case, series: str) -> pd.DataFrame:
    """Return one series of the −L^{>k} curves of `case`, indexed by k."""
    points = rows_of(result.curves, case)
    return points[(points["curve"] == "depth") & (points["series"] == series)].set_index("x")


def depth_plot(result: Result, path: Path) -> None:
    """Draw −L^{>k} of references, adversarial inputs and noise, a panel for each setting."""
    cases = summaries_of(result, "supervised")
    figure = Figure((3.6 * len(cases), 2.9), layout="constrained")
    panels = figure.subplots(1, len(cases), squeeze=False)[0]
    for case, axes in zip(cases, panels, strict=True):
        curves = {
            "reference": depth_curve(result, case, "reference"),
            "adversarial": depth_curve(result, case, "adversarial"),
            "noise": depth_curve(result, result.control(case), "adversarial"),
        }
        for name, curve in curves.items():
            axes.plot(curve["y"], marker="o", markersize=3, label=name)
            axes.fill_between(curve.index, curve["low"], curve["high"], alpha=0.12)
        axes.set(title=f"radius {case.radius:g}, $k_A$ = {case.k_a}", xlabel="k")
    panels[0].set_ylabel("$-L^{>k}$, nats")
    panels[0].legend(frameon=False)
    figure.savefig(path, dpi=_DPI)


def detection_plot(results: Mapping[str, Result], path: Path) -> None:
    """Draw the detection rate against radius after `conceal` and after noise, a panel a result."""
    figure = Figure((4 * len(results), 2.9), layout="constrained")
    panels = figure.subplots(1, len(results), squeeze=False, sharey=True)[0]
    for (title, result), axes in zip(results.items(), panels, strict=True):
        for attack, label in (("conceal", "conceal"), ("conceal_noise", "noise")):
            rows = result.summary.set_index("attack").loc[[attack]]
            before = rows["detected_before"].iloc[0]
            axes.plot([0, *rows["radius"]], [before, *rows["detected"]], marker="o", label=label)
            axes.fill_between(
                rows["radius"], rows["detected_low"], rows["detected_high"], alpha=0.15
            )
        axes.axhline(before / 2, color="grey", linestyle=":", label="half of the start")
        axes.set(title=title, xlabel="L2 radius", ylim=(-0.03, 1.03))
    panels[0].set_ylabel("share of anomalies detected")
    panels[0].legend(frameon=False)
    figure.savefig(path, dpi=_DPI)
