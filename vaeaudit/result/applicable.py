"""Which metrics speak of a result. A code without a posterior has no Ω, and others stand in."""

from typing import NamedTuple

from vaeaudit.catalog.attack import AttackInfo
from vaeaudit.result.record import Record


class CodeMetrics(NamedTuple):
    #: How far the code moved, how far it is from the target's, and how far it moved unnoticed.
    moved: str
    to_target: str
    undetected: str


_WITH_POSTERIOR = CodeMetrics("omega", "target_skl", "undetected_omega")
_WITHOUT = CodeMetrics("mean_shift", "target_shift", "undetected_shift")


def has_posterior(record: Record) -> bool:
    return record.model.code == "gaussian"


def code_metrics(record: Record) -> CodeMetrics:
    return _WITH_POSTERIOR if has_posterior(record) else _WITHOUT


def stand_in(record: Record, name: str) -> str:
    """Return the metric that plays the part of `name` for this model: mostly, `name` itself."""
    parts = dict(zip(_WITH_POSTERIOR, code_metrics(record), strict=True))
    parts |= {f"{measure}_recon": f"{record.likeness}_recon" for measure in ("msssim", "rmse")}
    return parts.get(name, name)


def main_metric(record: Record, attack: AttackInfo) -> str | None:
    """Return the first of its alternatives that was measured, or else should have been."""
    measured = {name for s in record.summaries if s.attack == attack.name for name in s.figures}
    fitting = (stand_in(record, name) for name in attack.main_metrics)
    return next((name for name in attack.main_metrics if name in measured), next(fitting, None))
