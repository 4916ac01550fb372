"""Reduce rows to figures with intervals."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from vaeaudit.catalog.metric import Metric, Terms
from vaeaudit.catalog.registry import ATTACKS, METRICS
from vaeaudit.result.record import Case, Estimate, Figure, Summary
from vaeaudit.stats.intervals import (
    POSITIVE,
    Design,
    Interval,
    mean_interval,
    median_interval,
    rate_interval,
)


@dataclass(frozen=True)
class Sampling:
    """What the draw of inputs decides, besides the references and targets of the rows."""

    #: The label of each clean input, as a number.
    labels: np.ndarray | None = None
    #: The 95% interval of a threshold that was set on calibration inputs.
    thresholds: tuple[float, float] | None = None
    #: The 95% interval of the spread that `mean_shift` is divided by, as multiples of it.
    spread: tuple[float, float] | None = None

    def design(self, references: np.ndarray, targets: np.ndarray | None = None) -> Design:
        labels = None if self.labels is None else self.labels[references]
        return Design.of(references, targets, labels)

    def design_of(self, rows: pd.DataFrame) -> Design:
        """Return the design of rows of samples.csv."""
        targets = rows["target"].to_numpy(dtype=float, na_value=-1).astype(int)
        return self.design(rows["reference"].to_numpy(dtype=int), targets)


def spread_range(means: np.ndarray, design: Design) -> tuple[float, float] | None:
    """Return `Sampling.spread` for codes with these `means`, shape (inputs, latents)."""
    squares = np.square(means - means.mean(axis=0)).sum(axis=1)
    variance, low, high = mean_interval(squares, design, POSITIVE)
    if not (low and high and low > 0):
        return None
    return (low / variance) ** 0.5, (high / variance) ** 0.5


def derived(rows: pd.DataFrame, terms: Terms) -> dict[str, pd.Series]:
    """Return the columns that follow from the measured ones."""
    columns: dict[str, pd.Series] = {}
    for name, metric in METRICS.items():
        applies = metric.derive and (metric.of != "detector" or "anomaly_score" in rows)
        if (
            applies
            and metric.derive
            and (column := metric.derive(rows.assign(**columns), terms)) is not None
        ):
            columns[name] = column
    return columns


def figures(
    table: pd.DataFrame, units: np.ndarray | Design, known: Mapping[str, Metric]
) -> dict[str, Figure]:
    """Sum up the finite values of each known column. `units` tells which rows are alike."""
    design = units if isinstance(units, Design) else Design.of(units)
    found = {}
    for name, metric in known.items():
        values = table[name].to_numpy(dtype=float) if name in table else np.zeros(0)
        if (finite := np.isfinite(values)).any():
            values = values[finite]
            mean, low, high = (
                rate_interval(values, design[finite])
                if metric.kind == "rate"
                else mean_interval(values, design[finite], metric.bounds)
            )
            worst = values.min() if metric.worse == "low" else values.max()
            median = float(np.median(values))
            found[name] = Figure(mean=mean, low=low, high=high, median=median, worst=worst)
    return found


def summarise(
    case: Case, rows: pd.DataFrame, auroc: Estimate | None, sampling: Sampling | None = None
) -> Summary:
    counted = rows[rows["counted"]]
    omega = rows["omega"] if "omega" in rows else pd.Series(dtype=float)
    groups = [name for name in rows if str(name).startswith("omega_group_")]
    groups = groups or ["omega"] * ("omega" in rows)
    return Summary(
        **case.model_dump(),
        rows=len(rows),
        figures=_case_figures(case, counted, sampling or Sampling()),
        omega_sum=_finite(omega.sum(min_count=1)),
        omega_all_starts=_finite(omega.mean()),
        omega_groups=[_finite(counted[name].mean()) for name in groups],
        auroc=auroc,
    )


def _case_figures(case: Case, rows: pd.DataFrame, sampling: Sampling) -> dict[str, Figure]:
    """Return the figures of `rows`, allowing for the errors that all of them share."""
    found = figures(rows, sampling.design_of(rows), METRICS)
    anys = {name: m for name, m in METRICS.items() if m.any_per_reference and name in rows}
    by_reference = rows.groupby("reference")[list(anys)].max()
    found |= figures(by_reference, sampling.design(by_reference.index.to_numpy(dtype=int)), anys)
    if ATTACKS[case.attack].minimises and "distance" in found:
        distances = rows["distance"].dropna().to_numpy()
        low, high = median_interval(distances)
        update = {"median_low": low, "median_high": high, "worst": distances.min()}
        found["distance"] = found["distance"].model_copy(update=update)

    def widen(name: str, *ends: float) -> None:
        if figure := found.get(name):
            interval = Interval(figure.mean, figure.low, figure.high)
            _, low, high = interval.widened(*ends, bounds=METRICS[name].bounds)
            found[name] = figure.model_copy(update={"low": low, "high": high})

    for name in {"mean_shift", "undetected_shift"} & set(found):
        if sampling.spread:
            widen(name, *(found[name].mean / factor for factor in sampling.spread))
    for undetected, whole in (("undetected_omega", "omega"), ("undetected_shift", "mean_shift")):
        if undetected in found and found["detected"].mean == 1:
            # That every row was detected does not show that every other would be.
            widen(undetected, found[whole].mean * (1 - (found["detected"].low or 0)))
    if sampling.thresholds and not ATTACKS[case.attack].evades_alarm:
        lower, higher = (
            derived(rows, Terms(ATTACKS[case.attack], at)) for at in sampling.thresholds
        )
        for name in (name for name in lower if METRICS[name].of == "detector"):
            widen(name, lower[name].mean(), higher[name].mean())
    return found


def _finite(value: float) -> float | None:
    return float(value) if np.isfinite(value) else None
