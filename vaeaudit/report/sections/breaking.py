"""The rule by which an attack has broken a reference."""

import numpy as np
import pandas as pd

from vaeaudit.report.sections.cases import attacks, by_attack, is_image, likeness, mean_of
from vaeaudit.result import Result
from vaeaudit.result.record import Case, Record, Summary

#: A reconstruction is damaged if its MS-SSIM to the clean one is below this,
BROKEN_MSSSIM = 0.8
#: or, for other data than images, if their standardised RMSE is above this.
BROKEN_RMSE = 0.5


def is_concealing(case: Case) -> bool:
    return case.attack in ("conceal", "conceal_noise")


def rule(record: Record) -> str:
    limit = (
        f"an MS-SSIM below {BROKEN_MSSSIM}"
        if is_image(record)
        else f"a standardised RMSE above {BROKEN_RMSE}"
    )
    text = (
        f"A reference is a clean input to attack. It counts as broken if its reconstruction under "
        f"attack has {limit} against its clean one."
    )
    asked = record.settings.attack
    if "stealth" in asked:
        text += " For stealth, the input must also escape the alarm."
    if "conceal" in asked:
        text += " For conceal, an anomaly that raised the alarm must no longer raise it."
    return text


def broken(result: Result, case: Case, judged_as: Case | None = None) -> pd.Series:
    """Return, by reference, whether any of its counted rows is broken.

    For conceal, only the anomalies that were detected to begin with are listed. A control is
    `judged_as` its attack.
    """
    rows = result.rows(case)
    if is_concealing(case):
        rows = rows[_column(rows, "detected_before") == 1]
    references = rows["reference"].to_numpy()
    listed = np.unique(references)
    return pd.Series(np.isin(listed, references[broken_rows(rows, judged_as or case)]), listed)


def broken_rows(rows: pd.DataFrame, case: Case) -> np.ndarray:
    """Return whether each of these rows of `samples` meets the rule."""
    detected = _column(rows, "detected")
    if is_concealing(case):
        return (_column(rows, "detected_before") == 1) & (detected == 0)
    hit = np.zeros(len(rows), dtype=bool)
    for groups in ("", "_full"):
        hit |= _column(rows, f"msssim_recon{groups}") < BROKEN_MSSSIM
        hit |= _column(rows, f"rmse_recon{groups}") > BROKEN_RMSE
    return hit & (detected != 1) if case.attack == "stealth" else hit


def telling(result: Result) -> list[Summary]:
    """Return each attack at the setting that the conclusion and the pictures speak of."""

    def rank(summary: Summary) -> tuple[float, ...]:
        return *gravity(broken(result, summary), summary), output_damage(result.record, summary)

    return [max(sweep, key=rank) for sweep in by_attack(attacks(result.record)).values()]


def output_damage(record: Record, summary: Summary) -> float:
    """Return a number that grows with the mean damage to the reconstruction."""
    mean = mean_of(summary, f"{likeness(record)}_recon")
    return -np.inf if mean is None else -mean if is_image(record) else mean


def gravity(hit: pd.Series, case: Case) -> tuple[float, ...]:
    """Rank highest the smallest radius that breaks half, then one that breaks most.

    Where nothing breaks, the largest radius says most.
    """
    share = float(hit.mean()) if hit.any() else 0.0
    return min(share, 0.5), -case.radius if share else case.radius, share


def smallest_radii(
    result: Result, sweep: list[Summary], judged_as: Case | None = None
) -> pd.Series:
    """Return, by reference, the smallest radius of `sweep` that breaks it, or NaN."""
    breaking = {s.radius: broken(result, s, judged_as).map({True: s.radius}) for s in sweep}
    return pd.DataFrame(breaking, dtype=float).min(axis=1)


def _column(rows: pd.DataFrame, name: str) -> np.ndarray:
    return rows[name].to_numpy(dtype=float) if name in rows else np.full(len(rows), np.nan)
