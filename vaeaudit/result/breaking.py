"""The rule by which an attack has broken a reference."""

import numpy as np
import pandas as pd

from vaeaudit.catalog.broken import broken_rows, default_limit
from vaeaudit.result import Result
from vaeaudit.result.record import Case, Record, Summary


def limit_of(record: Record) -> float:
    """Return `--broken-at`. Results of format 1 have none, and are read by the default."""
    return record.settings.broken_at or default_limit(images=record.is_image)


def rule(record: Record) -> str:
    limit = (
        f"an MS-SSIM below {limit_of(record):g}"
        if record.is_image
        else f"a standardised RMSE above {limit_of(record):g}"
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
        rows = rows[rows.reindex(columns=["detected_before"])["detected_before"].astype(float) == 1]
    references = rows["reference"].to_numpy()
    listed = np.unique(references)
    hit = broken_rows(rows, attack, limit_of(result.record)).to_numpy()
    return pd.Series(np.isin(listed, references[hit]), listed)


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
