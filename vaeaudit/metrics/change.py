"""How large the attacker's change is."""

from vaeaudit.catalog.metric import Metric

METRICS = [
    Metric(
        "distance",
        "Distance",
        "norm of x_a − x_r, in the budget's units",
        None,
        measure=lambda seen: seen.distance,
        main=False,
        order=0,
    ),
    Metric(
        "rms_change",
        "RMS change",
        "root mean square of x_a − x_r, in those units",
        None,
        measure=lambda seen: seen.delta.square().mean(dim=1).sqrt(),
        main=False,
        order=0,
    ),
]
