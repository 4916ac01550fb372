"""Whether one case does less harm in one result than in another of the same inputs."""

import numpy as np

from vaeaudit.catalog.registry import METRICS
from vaeaudit.result.record import Summary
from vaeaudit.result.result import Result
from vaeaudit.stats.intervals import Design, mean_interval


def paired_change(before: Result, after: Result, case: Summary, metric: str) -> int:
    """Return 1 if `metric` is better `after`, −1 if worse, and 0 if the 95% interval of the
    references' own changes leaves that open. An attack's smallest change counts in its place."""
    minimises = before.record.attack(case.attack).minimises
    name = "distance" if minimises else metric
    over_rows = "max" if METRICS[name].any_per_reference else "mean"
    old, new = (r.rows(case).groupby("reference")[name].agg(over_rows) for r in (before, after))
    gains = (new - old).dropna() * (1 if minimises or METRICS[name].worse == "low" else -1)
    if len(gains) < 2:
        return 0
    found = mean_interval(gains.to_numpy(), Design.of(np.arange(len(gains))))
    return ((found.low or 0) > 0) - ((found.high or 0) < 0)
