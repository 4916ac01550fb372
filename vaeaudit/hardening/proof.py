"""Which audits prove a hardening, and which inputs they take."""

from typing import Any

from vaeaudit.catalog.settings import Settings, attacks_that
from vaeaudit.common.validation import validated
from vaeaudit.model.pipeline import Pipeline
from vaeaudit.search.plan import completed
from vaeaudit.search.threat import NORMS

#: By default the audits take at most these shares of the data, so that some is left to train on.
_SHARES = {"references": 0.15, "targets": 0.03, "calibration": 0.15}
#: Budgets, which mean nothing in another norm, and what only the detector's attacks need.
_OF_ONE_NORM = ("radius", "cap", "calibration")


def audit_settings(
    given: dict[str, Any], pipeline: Pipeline, inputs: int, *, anomalies: bool
) -> dict[str, dict[str, Any]]:
    """Return the settings of each pair of audits, by the ending of its folders' names.

    Training climbs none of their objectives. The first is in its norm, and the second is not.
    """
    asked = validated(Settings, given)
    attacks = [*(asked.attack if "attack" in given else [*attacks_that("default"), "breaking"])]
    attacks += ["output", *["conceal"] * anomalies]
    usual = completed(asked, pipeline)
    counts = {n: min(getattr(usual, n), max(2, int(s * inputs))) for n, s in _SHARES.items()}
    # Fewer could not set a threshold.
    counts["calibration"] = max(counts["calibration"], round(1 / asked.false_alarm))
    main = counts | given | {"attack": list(dict.fromkeys(attacks))}
    [norm] = NORMS.keys() - {asked.norm}
    other = {name: value for name, value in main.items() if name not in _OF_ONE_NORM}
    on_output = [name for name in ("output", "breaking") if name in attacks]
    return {"": main, f"-{norm}": other | {"norm": norm, "attack": on_output, "anomaly": False}}
