"""The rule by which an attack has broken a reference."""

import numpy as np
import pandas as pd

from vaeaudit.catalog.attack import AttackInfo
from vaeaudit.result import Result
from vaeaudit.result.record import Case, Record, Summary

#: A reconstruction is damaged if its MS-SSIM to the clean one is below this,
BROKEN_MSSSIM = 0.8
#: or, for other data than images, if their standardised RMSE is above this.
BROKEN_RMSE = 0.5


def rule(record: Record) -> str:
    limit = (
        f"an MS-SSIM below {BROKEN_MSSSIM}"
        if record.is_image
        else f"a standardised RMSE above {BROKEN_RMSE}"
    )
    text = (
        f"A reference is a clean input to attack. It counts as broken if its reconstruction under "
        f"attack has {limit} against its clean one."
    )
    attacks = [attack for attack in record.attacks.values() if not attack.is_control]
    for attack in sorted(attacks, key=lambda attack: attack.order):
        if attack.on_anomalies:
            text += f" For {attack.name}, an anomaly that raised the alarm must no longer raise it."
        elif attack.evades_alarm:
            text += f" For {attack.name}, the input must also escape the alarm."
    return text


def broken(result: Result, case: Case, judged_as: Case | None = None) -> pd.Series:
    """Return, by reference, whether any of its counted rows is broken.

    Of anomalies, only those detected to begin with are listed. A control is `judged_as` its attack.
    """
    rows, attack = result.rows(case), result.record.attack((judged_as or case).attack)
    if attack.on_anomalies:
        rows = rows[_column(rows, "detected_before") == 1]
    references = rows["reference"].to_numpy()
    listed = np.unique(references)
    return pd.Series(np.isin(listed, references[broken_rows(rows, attack)]), listed)


def broken_rows(rows: pd.DataFrame, attack: AttackInfo) -> np.ndarray:
    """Return whether each of these rows of `samples` meets the rule."""
    detected = _column(rows, "detected")
    if attack.on_anomalies:
        return (_column(rows, "detected_before") == 1) & (detected == 0)
    hit = np.zeros(len(rows), dtype=bool)
    for groups in ("", "_full"):
        hit |= _column(rows, f"msssim_recon{groups}") < BROKEN_MSSSIM
        hit |= _column(rows, f"rmse_recon{groups}") > BROKEN_RMSE
    return hit & (detected != 1) if attack.evades_alarm else hit


def harm(result: Result, summary: Summary) -> tuple[float, ...]:
    """Rank by `severity`, and then by the mean damage to the reconstruction."""
    record = result.record
    figure = summary.figures.get(f"{record.likeness}_recon")
    damage = -np.inf if figure is None else -figure.mean if record.is_image else figure.mean
    return *severity(broken(result, summary), summary), damage


def severity(hit: pd.Series, case: Case) -> tuple[float, ...]:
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
