"""The rule by which an attack has broken a reference."""

import pandas as pd

from vaeaudit.report.cases import is_image
from vaeaudit.result import Result
from vaeaudit.result.record import Case, Record, Summary

#: A reconstruction is damaged if its MS-SSIM to the clean one is below this,
BROKEN_MSSSIM = 0.8
#: or, for other data than images, if their standardised RMSE is above this.
BROKEN_RMSE = 0.5
_CONCEALING = ("conceal", "conceal_noise")


def rule(record: Record) -> str:
    limit = (
        f"an MS-SSIM below {BROKEN_MSSSIM}"
        if is_image(record)
        else f"a standardised RMSE above {BROKEN_RMSE}"
    )
    text = (
        f"A reference counts as broken if its reconstruction under attack has {limit} against "
        "its clean one."
    )
    asked = record.settings.attack
    if "stealth" in asked:
        text += " For stealth, the input must also escape the alarm."
    if "conceal" in asked:
        text += " For conceal, an anomaly that raised the alarm must no longer raise it."
    return text


def broken(result: Result, case: Case) -> pd.Series:
    """Return, by reference, whether any of its counted rows is broken.

    For conceal, only the anomalies that were detected to begin with are listed.
    """
    needed = ["reference", "msssim_recon", "rmse_recon", "detected", "detected_before"]
    rows = result.rows(case).reindex(columns=needed)
    if case.attack in _CONCEALING:
        rows = rows[rows["detected_before"] == 1]
        hit = rows["detected"] == 0
    else:
        hit = (rows["msssim_recon"] < BROKEN_MSSSIM) | (rows["rmse_recon"] > BROKEN_RMSE)
        if case.attack == "stealth":
            hit &= rows["detected"] != 1
    return hit.groupby(rows["reference"]).any()


def smallest_radii(result: Result, sweep: list[Summary]) -> pd.Series:
    """Return, by reference, the smallest radius of `sweep` that breaks it, or NaN."""
    breaking = {s.radius: broken(result, s).map({True: s.radius}) for s in sweep}
    return pd.DataFrame(breaking, dtype=float).min(axis=1)
