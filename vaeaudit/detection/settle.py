"""Settle, once for all processes and attempts, the likelihood that a detector scores with."""

from dataclasses import dataclass, field

from torch import Tensor

from vaeaudit.catalog.registry import ATTACKS
from vaeaudit.catalog.settings import ScoreSettings, Settings
from vaeaudit.detection.likelihood import Finding, explained, fits_in, weighed
from vaeaudit.errors import InputError
from vaeaudit.model.pipeline import Pipeline
from vaeaudit.model.readings import GaussianReading, Reading
from vaeaudit.runtime.work import ResumableWork

_REMEDY = (
    "Name the loss that it was trained with: --likelihood bernoulli for binary cross-entropy, or "
    "--likelihood gaussian for the squared error. Or return a Distribution from decode()."
)
_FEWEST_INPUTS = 32


@dataclass(frozen=True)
class Settled:
    reading: Reading
    #: For `Detector.likelihood`.
    label: str | None = None
    notes: list[str] = field(default_factory=list)


def settle(
    pipeline: Pipeline,
    settings: ScoreSettings,
    scale: Tensor,
    normal: Tensor,
    y: Tensor,
    work: ResumableWork,
) -> Settled:
    """Return the reading that the user named or that `normal` inputs prove. An unproved one
    serves only an audit in which no attack and no threshold of the user's rests on it."""
    gaussian = GaussianReading(scale)
    scored = settings.score not in ("reconstruction", "adapter")
    # A hierarchical model's curves use the likelihood whatever the score.
    if not (
        (scored or pipeline.groups > 1)
        and isinstance(pipeline.infer(normal[:1], y=y[:1]).output(), Tensor)
    ):
        unused = "--likelihood changes nothing here: no score reads a bare mean as a likelihood."
        return Settled(gaussian, notes=[unused] if settings.likelihood else [])
    bernoulli = pipeline.unit_range
    if settings.likelihood == "bernoulli" and not fits_in(bernoulli, normal):
        raise InputError(
            "--likelihood bernoulli needs inputs in [0, 1], or an adapter whose bounds say which "
            "values stand for 0 and 1. Declare those, or give --likelihood gaussian."
        )
    if settings.likelihood:
        named = bernoulli if settings.likelihood == "bernoulli" else gaussian
        return Settled(named, named.name)

    # A model that is scored from fewer samples is also weighed on fewer inputs.
    probe = normal[: max(_FEWEST_INPUTS, pipeline.effort.anomaly_samples)]
    batches = pipeline.batches(pipeline.footprint.model, gradients=False)
    row = work.rows("likelihood", 1, lambda _: weighed(pipeline, probe, y[: len(probe)], batches))
    finding, reading = Finding(int(row["finding"])), bernoulli if row["bernoulli"] else gaussian
    weights = row["weights"][0].tolist()
    if finding == Finding.ALIKE and settings.threshold is not None:
        # Scores that rank alike are still on different scales.
        finding = Finding.UNPROVED
    note = explained(finding, reading.name, weights)
    if finding != Finding.UNPROVED:
        return Settled(reading, reading.name, [note])
    if scored and _rests_on_the_detector(settings):
        raise InputError(
            "The decoder gives only a mean, and the model does not show which likelihood that "
            f"stands for. The scores depend on it. {_REMEDY}"
        )
    label = f"unproved {reading.name}" if scored else None
    return Settled(reading, label, [f"{note} {_REMEDY}"])


def _rests_on_the_detector(settings: ScoreSettings) -> bool:
    if not isinstance(settings, Settings) or settings.threshold is not None:
        return True
    return any(ATTACKS[name].needs_alarm for name in settings.attack)
