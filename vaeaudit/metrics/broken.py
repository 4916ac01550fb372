"""Whether an attack succeeded."""

from vaeaudit.catalog.broken import broken_rows
from vaeaudit.catalog.metric import Metric

METRICS = [
    Metric(
        "broken",
        "Broken",
        "share of the references that some row broke",
        "high",
        "rate",
        derive=lambda rows, terms: broken_rows(rows, terms.attack, terms.broken_at).astype(float),
        any_per_reference=True,
        main=False,
        order=70,
    )
]
