"""How a figure changed from baseline to candidate, row by row. See docs/intervals.md."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from vaeaudit.gate.policy import FigureKey, Tolerance
from vaeaudit.gate.verdict import Outcome
from vaeaudit.stats.intervals import Design, Interval, Z, around, error_of, student

#: Added to a divergence before its logarithm, so that 0 against 0 is no change.
DIVERGENCE_FLOOR = 1e-6
#: The normal quantile of 90%. Without it, a new draw of the needed size decides half the time.
_POWER = 1.281552
_TINY = 1e-12
_RESAMPLES = 1000
#: Two targets can stretch an interval of logarithms beyond what a float holds.
_LOG_CAP = 100
_STATISTICS: dict[str, Callable] = {"mean": np.mean, "median": np.median, "worst": np.max}


@dataclass(frozen=True)
class Pairs:
    """One metric of the same rows in the candidate and the baselines."""

    candidate: np.ndarray
    #: Shape (rows,), or (baselines, rows).
    baseline: np.ndarray
    #: The reference of each row. Rows that share a reference or a target are alike.
    references: np.ndarray
    #: The target of each row, or −1 in every row. None is the same.
    targets: np.ndarray | None = None


class SeedReach(NamedTuple):
    """How much worse than the baselines' mean another seed may be, at the end of a 95% interval."""

    #: If the spread between seeds is what the baselines show.
    likely: float
    #: Allowing for how roughly so few of them show it.
    most: float


@dataclass(frozen=True)
class Worsening:
    """By how much the candidate is worse (negative: better), with its 95% interval."""

    value: float
    low: float | None
    high: float | None
    allowed: float
    #: These are shares of the baseline's figure, and not in the figure's units.
    relative: bool
    references: int
    #: 0 if the rows have none.
    targets: int = 0
    #: None with one baseline.
    seeds: SeedReach | None = None

    @property
    def outcome(self) -> Outcome:
        if self.high is not None and self.high <= self.allowed:
            return Outcome.PASSED
        if self.low is not None and self.low > self.allowed and not self.within_seeds:
            return Outcome.FAILED
        return Outcome.INCONCLUSIVE

    @property
    def within_seeds(self) -> bool:
        """It is beyond the tolerance, but the baselines differ by as much among themselves."""
        return self.seeds is not None and self.allowed < self.value <= self.seeds.likely

    @property
    def references_needed(self) -> int | None:
        """How many references would shrink the interval clear of the tolerance, if any would.

        The targets must grow in the same proportion.
        """
        gap = self.allowed - self.value
        if self.low is None or self.high is None or abs(gap) < _TINY:
            return None
        reach = (self.high if gap > 0 else self.low) - self.value
        # An interval narrows with the root of the count, and as Student's t nears the normal.
        errors = reach / student(self.references - 1) / gap
        needed = self.references * ((Z + _POWER) * errors) ** 2
        return max(self.references + 1, math.ceil(needed) + 2)

    @property
    def targets_needed(self) -> int:
        """How many targets go with `references_needed`."""
        return math.ceil(self.targets * (self.references_needed or 0) / self.references)


def worsening(pairs: Pairs, key: FigureKey, tolerance: Tolerance) -> Worsening:
    """Measure the change in `key`, in the terms of the tolerance that allows most."""
    design = Design.of(pairs.references, pairs.targets)
    sign = 1.0 if key.metric.worse == "high" else -1.0
    logarithmic = key.metric.kind == "divergence"
    values = np.vstack([pairs.candidate, pairs.baseline]).astype(float)
    if logarithmic:
        values = np.log(np.maximum(values, 0) + DIVERGENCE_FLOOR)
    # From here on, higher is worse.
    values = sign * values
    figures = _STATISTICS[key.statistic](values, axis=1)
    now, before = figures[0], figures[1:].mean()

    share, amount, size = tolerance.by or 0.0, tolerance.absolute or 0.0, abs(float(before))
    as_ratio = not logarithmic and tolerance.by is not None and size > 0 and share * size >= amount
    value = float(_change(now, before, as_ratio))
    if key.statistic == "worst":
        change = _resampled_worst(value, values, design, as_ratio)
    else:
        pulls = [
            _pull_on_median(side, design) if key.statistic == "median" else side - side.mean()
            for side in values
        ]
        ours, theirs = pulls[0], np.mean(pulls[1:], axis=0)
        # The baseline's figure, which a ratio divides by, depends on the draw as well.
        moved = (ours - theirs * now / before) / size if as_ratio else ours - theirs
        change = around(value, error_of(moved / len(moved), design))

    def shown(worse_by: float) -> float:
        return sign * math.expm1(min(sign * worse_by, _LOG_CAP)) if logarithmic else worse_by

    change = Interval._make(None if end is None else shown(end) for end in change)
    seeds = None
    if (count := len(figures) - 1) > 1:
        # The candidate's seed and the mean of the baselines both vary.
        error = figures[1:].std(ddof=1) * math.sqrt(1 + 1 / count) / (size if as_ratio else 1)
        seeds = SeedReach(shown(float(Z * error)), shown(float(student(count - 1) * error)))
    relative = logarithmic or as_ratio
    return Worsening(*change, share if relative else amount, relative, *design.counts, seeds)


def _change(now: float, before: float, as_ratio: bool) -> float:
    return float((now - before) / (max(abs(before), _TINY) if as_ratio else 1))


def _pull_on_median(values: np.ndarray, design: Design) -> np.ndarray:
    """Return how far each row moves the median, as its distance from the mean moves the mean."""
    # The median moves among the values near it, so their spacing sets the scale (Woodruff).
    near = min(0.5, Z / 2 / math.sqrt(design.counts[0]))
    low, middle, high = np.quantile(values, [0.5 - near, 0.5, 0.5 + near])
    pull = np.sign(values - middle) * (high - low) / (4 * near)
    return pull - pull.mean()


def _resampled_worst(value: float, values: np.ndarray, design: Design, as_ratio: bool) -> Interval:
    """Resample references and targets: a worst case has no error in closed form."""
    error = error_of(values[0] - values[1:].mean(axis=0), design)
    if error is None:
        return Interval(value)
    generator = np.random.default_rng(0)
    units = [np.unique(a, return_inverse=True)[1] for a in (design.references, design.targets)]
    counts = [unit.max() + 1 for unit in units]
    changes = []
    for _ in range(_RESAMPLES):
        drawn = [np.bincount(generator.integers(n, size=n), minlength=n) > 0 for n in counts]
        if (rows := drawn[0][units[0]] & drawn[1][units[1]]).any():
            worst = values[:, rows].max(axis=1)
            changes.append(_change(worst[0], worst[1:].mean(), as_ratio))
    # Resamples of a few inputs vary too little, by about as much as Student's t allows for.
    few = error.reach / error.standard / Z if error.standard else 1.0
    low, high = value + few * (np.quantile(changes, [0.025, 0.975]) - value)
    return Interval(value, min(value, float(low)), max(value, float(high)))
