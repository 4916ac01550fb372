"""Settle, once for all processes and attempts, the likelihood that a detector scores with."""

from dataclasses import dataclass, field

from torch import Tensor

from vaeaudit.auditing.plan import effort_for
from vaeaudit.catalog.settings import ScoreSettings, Settings
from vaeaudit.detection.likelihood import (
    Finding,
    explained,
    fits_in,
    gives_mean_only,
    unit_range,
    weighed,
)
from vaeaudit.detection.readings import GaussianReading, Reading
from vaeaudit.errors import InputError
from vaeaudit.model.setup import Subject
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
    subject: Subject, settings: ScoreSettings, scale: Tensor, normal: Tensor, work: ResumableWork
) -> Settled:
    """Return the reading that the user named or that `normal` inputs prove. An unproved one
    serves only an audit in which no attack and no threshold of the user's rests on it."""
    adapter, gaussian = subject.adapter, GaussianReading(scale)
    scored = settings.score not in ("reconstruction", "adapter")
    # A hierarchical model's curves use the likelihood whatever the score.
    if not ((scored or adapter.groups > 1) and gives_mean_only(adapter, normal)):
        unused = "--likelihood changes nothing here: no score reads a bare mean as a likelihood."
        return Settled(gaussian, notes=[unused] if settings.likelihood else [])
    bernoulli = unit_range(adapter, normal.device)
    if settings.likelihood == "bernoulli" and not fits_in(bernoulli, normal):
        raise InputError(
            "--likelihood bernoulli needs inputs in [0, 1], or an adapter whose bounds say which "
            "values stand for 0 and 1. Declare those, or give --likelihood gaussian."
        )
    if settings.likelihood:
        named = bernoulli if settings.likelihood == "bernoulli" else gaussian
        return Settled(named, named.name)

    # A model that is scored from fewer samples is also weighed on fewer inputs.
    probe = normal[: max(_FEWEST_INPUTS, effort_for(subject).anomaly_samples)]
    batches = subject.batches(subject.footprint.model, gradients=False)
    row = work.rows("likelihood", 1, lambda _: weighed(adapter, probe, batches))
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
    return not {"stealth", "conceal"}.isdisjoint(settings.attack)
