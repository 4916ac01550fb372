"""One result against another, figure by figure. See docs/compare.md."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from vaeaudit.gate.evidence import evidence_of, is_about_breaking, is_about_detector
from vaeaudit.gate.paired import Pairs, worsening
from vaeaudit.gate.policy import CLEAN, FigureKey, Tolerance
from vaeaudit.report.compare import fairness
from vaeaudit.report.compare.figures import Entry
from vaeaudit.report.formatting import ALL_METRICS
from vaeaudit.report.sections.cases import searched
from vaeaudit.result.applicable import code_metrics
from vaeaudit.result.breaking import limit_of
from vaeaudit.result.comparable import detector_differences
from vaeaudit.result.record import Estimate, Record, Summary
from vaeaudit.stats.intervals import UNBOUNDED, Interval, student

#: With fewer, all of them favour the same one of two equal models in over 5% of draws.
LEAST_REFERENCES = 6


@dataclass(frozen=True)
class Difference:
    """One figure of two results."""

    #: None for clean inputs.
    case: Summary | None
    key: FigureKey
    ours: Estimate
    theirs: Estimate
    #: Ours less theirs, or if `relative` as a share of theirs.
    change: Interval
    relative: bool
    references: int
    #: Of the interval: one less than the references or the targets, whichever are fewer.
    freedom: int

    @property
    def direction(self) -> int:
        """1 if ours is the better, −1 if theirs is, 0 if they are equal."""
        value = self.change.value
        return better_sign(self.key) * ((value > 0) - (value < 0))

    @property
    def can_tell(self) -> bool:
        return self.change.low is not None and self.references >= LEAST_REFERENCES

    def lead(self, tests: int = 1) -> int:
        """Return `direction` if it is more than noise as one of so many `tests`, and else 0."""
        from scipy.special import stdtrit

        value, low, high = self.change
        if low is None or high is None or not self.can_tell:
            return 0
        # Bonferroni: of many figures of two equal models, one would differ by chance.
        stretch = stdtrit(self.freedom, 1 - 0.025 / tests) / student(self.freedom)
        reach = value - low if value > 0 else high - value
        return self.direction if abs(value) > stretch * reach else 0


@dataclass(frozen=True)
class Contrast:
    ours: Entry
    theirs: Entry
    #: Why nothing is compared, if so.
    obstacle: str
    paired: bool
    #: The figures that decide, those of the code, and clean quality.
    damage: list[Difference]
    code: list[Difference]
    clean: Difference | None

    @classmethod
    def of(cls, ours: Entry, theirs: Entry) -> Self:
        if obstacle := "; ".join(fairness.obstacles(ours.result, theirs.result)):
            return cls(ours, theirs, obstacle, False, [], [], None)
        record, paired = ours.record, fairness.same_inputs(ours.result, theirs.result)

        def measured(name: str, *cases: Summary | None) -> list[Difference]:
            key = FigureKey(cases[0].attack if cases[0] else CLEAN, name)
            found = _difference(ours, theirs, key, *cases, paired=paired)
            return [found] if found else []

        damage, code = [], []
        for case, match in _shared_cases(record, theirs.record):
            damage += measured(deciding_metric(record, case.attack), case, match)
            if not record.attack(case.attack).minimises:
                code += measured(code_metrics(record).moved, case, match)
        clean = next(iter(measured(record.likeness, None, None)), None)
        return cls(ours, theirs, "", paired, damage, code, clean)

    def understates(self, side: int) -> str:
        """Say why ours (1) or theirs (−1) may show less damage without being more robust."""
        one, other = (self.ours, self.theirs)[::side]
        return fairness.handicap(one.record, other.record)


def deciding_metric(record: Record, name: str) -> str:
    """Return what the attack `name` costs the model's user.

    Never Ω: it grows with the number of latents and as posteriors narrow, whatever the output does.
    """
    attack = record.attack(name)
    if attack.minimises or attack.on_anomalies:
        return attack.main_metrics[0]
    # Damage that rings the alarm is no success for such an attack.
    return "broken" if attack.evades_alarm else f"{record.likeness}_recon"


def better_sign(key: FigureKey) -> int:
    """Return 1 if more of the figure is better, as of the smallest change that succeeds."""
    return -1 if key.metric.worse == "high" else 1


def _shared_cases(one: Record, other: Record) -> Iterator[tuple[Summary, Summary]]:
    def place(record: Record, case: Summary) -> tuple[object, ...]:
        # The top group of a hierarchy is not the whole code of a flat model.
        groups = len(record.model.latents)
        return case.attack, case.radius, "all" if case.k_a == groups else (case.k_a, groups)

    theirs = {place(other, case): case for case in other.summaries}
    return ((case, theirs[at]) for case in searched(one) if (at := place(one, case)) in theirs)


def _means_the_same(one: Record, other: Record, key: FigureKey) -> bool:
    if key.source == CLEAN:
        return True
    if is_about_detector(one, key) and any(detector_differences(one, other)):
        return False
    return not is_about_breaking(one, key) or limit_of(one) == limit_of(other)


def _difference(
    ours: Entry, theirs: Entry, key: FigureKey, *cases: Summary | None, paired: bool
) -> Difference | None:
    if key.name not in ALL_METRICS or not _means_the_same(ours.record, theirs.record, key):
        return None
    sides = list(zip((ours, theirs), cases, strict=True))
    now, before = (evidence_of(entry.result, key, case) for entry, case in sides)
    if now.value is None or before.value is None:
        return None
    a, b = ((case or entry.record.clean).estimates[key.name] for entry, case in sides)
    index = now.values.index
    references, targets = (
        min(side.values.index.get_level_values(level).nunique() for side in (now, before))
        for level in ("reference", "target")
    )
    counts = references, (min(references, targets) if targets > 1 else references) - 1
    whole = all(np.isfinite(side.values).all() for side in (now, before))
    if not (paired and whole and index.equals(before.values.index)):
        return Difference(cases[0], key, a, b, _unpaired(a, b), False, *counts)
    rows = (index.get_level_values(level).to_numpy() for level in ("reference", "target"))
    pairs = Pairs(now.values.to_numpy(), before.values.to_numpy(), *rows)
    worse, sign = worsening(pairs, key, Tolerance(absolute=0)), -better_sign(key)
    ends = [None if end is None else sign * end for end in (worse.low, worse.high)[::sign]]
    change = Interval(sign * worse.value, *ends)
    return Difference(cases[0], key, a, b, change, worse.relative, *counts)


def _unpaired(a: Estimate, b: Estimate) -> Interval:
    if a.low is None or a.high is None or b.low is None or b.high is None:
        return Interval(a.mean - b.mean)
    from_ours = Interval(a.mean - b.mean, a.low - b.mean, a.high - b.mean)
    return from_ours.widened(a.mean - b.low, a.mean - b.high, bounds=UNBOUNDED)
