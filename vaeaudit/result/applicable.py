"""Which metrics speak of a result. The means' shift stands in where there is no Ω, and leads
where the attacks climbed it."""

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
    """Return the figures that the attacks on the code searched for."""
    by_divergence = has_posterior(record) and record.settings.distance != "mean"
    return _WITH_POSTERIOR if by_divergence else _WITHOUT


def stand_in(record: Record, name: str) -> str:
    """Return the metric that plays the part of `name` for this model: mostly, `name` itself."""
    parts = {} if has_posterior(record) else _leading(record)
    parts |= {f"{measure}_recon": f"{record.likeness}_recon" for measure in ("msssim", "rmse")}
    return parts.get(name, name)


def main_metric(record: Record, attack: AttackInfo) -> str | None:
    """Return the first of its alternatives that was measured, or else should have been."""
    measured = {name for s in record.summaries if s.attack == attack.name for name in s.figures}
    fitting = (stand_in(record, name) for name in attack.main_metrics)
    leading = [_leading(record).get(name, name) for name in attack.main_metrics]
    found = (name for name in (*leading, *attack.main_metrics) if name in measured)
    return next(found, next(fitting, None))


def _leading(record: Record) -> dict[str, str]:
    return dict(zip(_WITH_POSTERIOR, code_metrics(record), strict=True))
