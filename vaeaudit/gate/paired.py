"""How a figure changed from baseline to candidate, by a paired bootstrap over references."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from vaeaudit.gate.policy import Subject, Tolerance
from vaeaudit.gate.verdict import Outcome
from vaeaudit.metrics.statistics import bootstrap

#: Added to a divergence before its logarithm, so that 0 against 0 is no change.
DIVERGENCE_FLOOR = 1e-6
_TINY = 1e-12

Statistic = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Pairs:
    """One metric of the same rows in two results."""

    candidate: np.ndarray
    baseline: np.ndarray
    #: The reference of each row. Its rows are alike, so they are resampled together.
    references: np.ndarray
    #: The target of each row, or −1 in every row. None is the same.
    targets: np.ndarray | None = None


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

    @property
    def outcome(self) -> Outcome:
        if self.high is not None and self.high <= self.allowed:
            return Outcome.PASSED
        if self.low is not None and self.low > self.allowed:
            return Outcome.FAILED
        return Outcome.INCONCLUSIVE

    @property
    def references_needed(self) -> int | None:
        """How many references would shrink the interval clear of the tolerance, if any would."""
        gap = self.allowed - self.value
        if self.low is None or self.high is None or abs(gap) < _TINY:
            return None
        reach = (self.high if gap > 0 else self.low) - self.value
        # An interval narrows with the root of the count.
        return max(self.references + 1, math.ceil(self.references * (reach / gap) ** 2))


def worsening(pairs: Pairs, subject: Subject, tolerance: Tolerance) -> Worsening:
    """Measure the change in `subject`, in the terms of the tolerance that allows most."""
    units, unit = np.unique(pairs.references, return_inverse=True)
    sign = 1.0 if subject.metric.worse == "high" else -1.0
    logarithmic = subject.metric.heavy_tailed

    def statistic(values: np.ndarray) -> Statistic:
        if logarithmic:
            values = np.log(np.maximum(values, 0) + DIVERGENCE_FLOOR)
        return _weighted(subject.statistic, values, unit, sign)

    candidate, baseline = statistic(pairs.candidate), statistic(pairs.baseline)
    share, amount = tolerance.by or 0.0, tolerance.absolute or 0.0
    size = abs(float(baseline(np.ones((1, len(units))))[0]))
    relative = logarithmic or (tolerance.by is not None and size > 0 and share * size >= amount)

    def worse_by(weights: np.ndarray) -> np.ndarray:
        before = baseline(weights)
        change = candidate(weights) - before
        if logarithmic:
            return sign * np.expm1(change)
        return sign * (change / np.maximum(np.abs(before), _TINY) if relative else change)

    value, low, high = bootstrap(worse_by, len(units))
    return Worsening(value, low, high, share if relative else amount, relative, len(units))


def _weighted(name: str, values: np.ndarray, unit: np.ndarray, sign: float) -> Statistic:
    """Return the statistic `name` of `values` as a function of how often each unit is drawn."""
    if name == "mean":
        sums, sizes = np.bincount(unit, values), np.bincount(unit)
        return lambda weights: (weights @ sums) / (weights @ sizes)
    order = np.argsort(-sign * values)
    worst_first, unit = values[order], unit[order]

    def ranked(drawn: np.ndarray) -> float:
        sample = np.repeat(worst_first, drawn[unit].astype(int))
        middle = (len(sample) - 1) // 2
        return sample[0] if name == "worst" else (sample[middle] + sample[-1 - middle]) / 2

    return lambda weights: np.array([ranked(drawn) for drawn in weights])
