"""The rule by which an attack has broken an input."""

from typing import TYPE_CHECKING

from vaeaudit.catalog.attack import AttackInfo

if TYPE_CHECKING:
    from pandas import DataFrame, Series


def default_limit(*, images: bool) -> float:
    """Return the MS-SSIM under which, or else the RMSE over which, a reconstruction is broken."""
    return 0.8 if images else 0.5


def broken_rows(rows: DataFrame, attack: AttackInfo, limit: float) -> Series:
    """Say of each of these rows of samples.csv whether it meets the rule."""

    def values(*names: str) -> DataFrame:
        return rows.reindex(columns=list(names)).astype(float)

    detected, before = (values(name)[name] for name in ("detected", "detected_before"))
    if attack.on_anomalies:
        # To an attack that seeks the smallest change, one that was never detected needs none.
        return (detected == 0) & ((before == 1) | attack.minimises)
    hit = (values("msssim_recon", "msssim_recon_full") < limit).any(axis=1)
    hit |= (values("rmse_recon", "rmse_recon_full") > limit).any(axis=1)
    return hit & (detected != 1) if attack.evades_alarm else hit
