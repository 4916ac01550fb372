"""What hardening did, and what the audits before and after it show."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from vaeaudit.result.change import paired_change
from vaeaudit.result.page import WithPage
from vaeaudit.result.record import Summary
from vaeaudit.result.result import Result


@dataclass(frozen=True)
class Cost:
    """What new weights cost on clean inputs that training never saw."""

    inputs: int
    #: MS-SSIM of images, or else the standardised RMSE, of inputs against their reconstructions.
    before: float
    after: float
    #: How far the codes' means moved, as a share of their length.
    shift: float
    #: The share of the allowance that this uses up.
    spent: float


@dataclass(frozen=True)
class Training:
    inputs: int
    batch: int
    updates: int
    #: The update after which the weights that were kept were taken.
    kept_at: int
    #: How many numbers could change.
    weights: int
    norm: str
    #: As they were at the end, and the rate at its peak.
    radius: float
    clean_weight: float
    rate: float
    #: None if no weights were stronger than the original's within the allowance.
    cost: Cost | None


class Audits(NamedTuple):
    """The same audit of both models."""

    before: Result
    after: Result

    def summaries(self) -> list[tuple[Summary, Summary]]:
        """Return each case but the controls, before and after."""
        old, new = self.before.record, self.after.record
        pairs = zip(old.summaries, new.summaries, strict=True)
        return [pair for pair in pairs if not old.attack(pair[0].attack).is_control]

    def changed(self, direction: int) -> list[Summary]:
        """Return the attacks on references whose `paired_change` in the output is `direction`."""
        record = self.before.record
        return [
            case
            for case, _ in self.summaries()
            if not record.attack(case.attack).on_anomalies
            and paired_change(*self, case, f"{record.likeness}_recon") == direction
        ]


@dataclass(frozen=True, repr=False)
class Hardened(WithPage):
    """What `vaeaudit.harden` returns. See docs/harden.md."""

    #: Of the original.
    name: str
    created: str
    training: Training
    #: In the norm of training, and in the other. Empty if no weights were kept.
    audits: list[Audits]
    #: The hardened model, as the kind of object that was given. None if no weights were kept.
    model: Any = None
    #: Where it is written. The first is the one that was audited.
    files: tuple[Path, ...] = ()
    _drawn_by = "vaeaudit.report.hardening:render_hardening_page"

    def __repr__(self) -> str:
        return f"<Hardening of {self.name!r}: {'a' if self.gained else 'no'} gain is proved>"

    @property
    def conclusive(self) -> bool:
        """Whether the new model's audits passed their checks. A failed check before can only have
        made the original look stronger."""
        return all(pair.after.record.conclusive for pair in self.audits)

    @property
    def gained(self) -> bool:
        """Whether the audits prove the model stronger in the norm of training."""
        if not (self.audits and self.conclusive) or (main := self.audits[0]).changed(-1):
            return False
        # The other attacks do not aim at the output, so less harm to it proves nothing.
        return any(
            main.before.record.attack(s.attack).through == "decoder" for s in main.changed(1)
        )
