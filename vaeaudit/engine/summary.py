"""Reduce rows to figures with intervals."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from vaeaudit.metrics.statistics import mean_interval, rate_interval
from vaeaudit.result.catalog import METRICS, Metric
from vaeaudit.result.record import Case, Estimate, Figure, Summary


def figures(
    table: pd.DataFrame, units: np.ndarray, known: Mapping[str, Metric]
) -> dict[str, Figure]:
    """Sum up the finite values of each known column, resampling whole `units`."""
    found = {}
    for name in (name for name in known if name in table):
        values = table[name].to_numpy(dtype=float)
        if (finite := np.isfinite(values)).any():
            values = values[finite]
            mean, low, high = mean_interval(values, units[finite])
            if name.startswith("detected") and mean in (0, 1):
                # No resample of equal values differs, which is not the same as certainty.
                mean, low, high = rate_interval(mean, len(np.unique(units[finite])))
            worst = values.min() if known[name].worse == "low" else values.max()
            median = float(np.median(values))
            found[name] = Figure(mean=mean, low=low, high=high, median=median, worst=worst)
    return found


def summarise(case: Case, rows: pd.DataFrame, auroc: Estimate | None) -> Summary:
    counted = rows[rows["counted"]]
    groups = [name for name in rows if str(name).startswith("omega_group_")] or ["omega"]
    return Summary(
        **case.model_dump(),
        rows=len(rows),
        figures=figures(counted, counted["reference"].to_numpy(), METRICS),
        omega_sum=_finite(rows["omega"].sum(min_count=1)),
        omega_all_starts=_finite(rows["omega"].mean()),
        omega_groups=[_finite(counted[name].mean()) for name in groups],
        auroc=auroc,
    )


def _finite(value: float) -> float | None:
    return float(value) if np.isfinite(value) else None
