"""95% intervals for figures whose rows share references and targets. See docs/intervals.md."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

Z = 1.959964
#: The least and the most that a figure can be.
Bounds = tuple[float, float]
UNBOUNDED, POSITIVE, SHARE = (-math.inf, math.inf), (0.0, math.inf), (0.0, 1.0)
#: With fewer degrees of freedom within labels, their strata cost more than they save.
_LEAST_WITHIN_LABELS = 5


class Interval(NamedTuple):
    value: float
    low: float | None = None
    high: float | None = None

    def widened(self, *ends: float, bounds: Bounds) -> Interval:
        """Add an independent error, which alone would move the value as far as `ends`."""
        if self.low is None or self.high is None:
            return self
        down = math.hypot(self.value - self.low, self.value - min(self.value, *ends))
        up = math.hypot(self.high - self.value, max(self.value, *ends) - self.value)
        low, high = max(bounds[0], self.value - down), min(bounds[1], self.value + up)
        return Interval(self.value, low, high)


@dataclass(frozen=True)
class Design:
    """The drawn inputs that each row stems from. Rows that share one are alike."""

    references: np.ndarray
    #: Negative in a row that has no target.
    targets: np.ndarray
    #: The label of each row's reference. Labels take turns in the draw.
    labels: np.ndarray

    @classmethod
    def of(
        cls,
        references: np.ndarray,
        targets: np.ndarray | None = None,
        labels: np.ndarray | None = None,
    ) -> Design:
        none = np.full(len(references), -1)
        return cls(references, *(none if given is None else given for given in (targets, labels)))

    def __getitem__(self, rows: np.ndarray) -> Design:
        return Design(self.references[rows], self.targets[rows], self.labels[rows])

    def __add__(self, other: Design) -> Design:
        return Design(*map(np.append, vars(self).values(), vars(other).values(), strict=True))

    @property
    def counts(self) -> tuple[int, int]:
        """How many references and targets there are."""
        return len(np.unique(self.references)), len(np.unique(self.targets[self.targets >= 0]))


class Error(NamedTuple):
    """How an estimate varies from one draw of inputs to the next."""

    standard: float
    #: Half the width of a symmetric 95% interval.
    reach: float
    skewness: float


class _Source(NamedTuple):
    """What references, targets or single rows add to the variance of an estimate."""

    variance: float
    freedom: int
    third_moment: float = 0.0


def student(freedom: int) -> float:
    """Return how many standard errors a 95% interval reaches, by Student's t."""
    # Importing SciPy takes a moment, which only a command that needs an interval should pay.
    from scipy.special import stdtrit

    return float(stdtrit(freedom, 0.975))


def error_of(influence: np.ndarray, design: Design) -> Error | None:
    """Return the error of an estimate that each row moves by its `influence`.

    One reference gives none. One target is taken as given.
    """
    references, targets = design.counts
    if references < 2:
        return None
    # The cube of a huge divergence would overflow.
    unit = float(np.abs(influence).max()) or 1.0
    influence = influence / unit
    sources = [_from_references(influence, design)]
    if targets > 1:
        aimed = design.targets >= 0
        sources = _crossed(sources[0], influence[aimed], design[aimed])
    variance = sum(source.variance for source in sources)
    if variance <= 0:
        return Error(0.0, 0.0, 0.0)
    # Each source has its own t quantile (Banerjee). Satterthwaite's pooled degrees of freedom
    # are too many whenever a few targets happen to agree.
    reach = math.sqrt(sum(student(s.freedom) ** 2 * s.variance for s in sources))
    skewness = sum(source.third_moment for source in sources) / variance / math.sqrt(variance)
    return Error(unit * math.sqrt(variance), unit * reach, skewness)


def around(value: float, error: Error | None, bounds: Bounds = UNBOUNDED) -> Interval:
    """Return the interval, longer on the side of the long tail, and inside `bounds`."""
    if error is None:
        return Interval(value)
    if not error.reach:
        return Interval(value, value, value)
    # The first term of the Edgeworth expansion of Student's t.
    lean = error.skewness * (2 * Z**2 + 1) / (6 * Z)

    def length(lean: float, ahead: float, behind: float) -> float:
        # A small sample seldom shows its tail, but values pressed against a bound have one.
        # So the interval reaches as far as on the log scale, up to about three times its length.
        pressed = error.reach / max(behind, error.reach / 2)
        far = error.reach * max(1 + lean, math.expm1(pressed) / pressed if pressed else 1)
        if math.isinf(ahead):
            return far
        return -ahead * math.expm1(-far / ahead) if ahead > 0 else 0.0

    below, above = value - bounds[0], bounds[1] - value
    return Interval(value, value - length(-lean, below, above), value + length(lean, above, below))


def mean_interval(values: np.ndarray, design: Design, bounds: Bounds = UNBOUNDED) -> Interval:
    mean = float(np.mean(values, dtype=float))
    return around(mean, error_of((values.astype(float) - mean) / len(values), design), bounds)


def rate_interval(hits: np.ndarray, design: Design) -> Interval:
    """Return the share of `hits`, with Wilson's interval for as many rows as they are worth."""
    rate, (references, targets) = float(hits.mean()), design.counts
    error = error_of((hits - rate) / len(hits), design)
    if error is None or not error.reach or targets < 2:
        return wilson(rate, references)
    worth = rate * (1 - rate) * (Z / error.reach) ** 2
    return wilson(rate, min(max(worth, min(references, targets)), len(hits)))


def wilson(rate: float, count: float) -> Interval:
    """Return a share of `count` independent units with Wilson's interval."""
    pull = Z**2 / count
    centre = (rate + pull / 2) / (1 + pull)
    half = (pull * rate * (1 - rate) + pull**2 / 4) ** 0.5 / (1 + pull)
    return Interval(rate, max(0.0, min(rate, centre - half)), min(1.0, max(rate, centre + half)))


def _from_units(totals: np.ndarray) -> _Source:
    count, deviations = len(totals), totals - totals.mean()
    third = float((deviations**3).sum()) * count**2 / max(1, (count - 1) * (count - 2))
    return _Source(float(deviations @ deviations) * count / (count - 1), count - 1, third)


def _from_references(influence: np.ndarray, design: Design) -> _Source:
    _, first, reference = np.unique(design.references, return_index=True, return_inverse=True)
    totals = np.bincount(reference, influence)
    overall = _from_units(totals)
    _, label, sizes = np.unique(design.labels[first], return_inverse=True, return_counts=True)
    count, freedom = len(totals), len(totals) - len(sizes)
    if len(sizes) == 1 or freedom < _LEAST_WITHIN_LABELS:
        return overall
    deviations = totals - (np.bincount(label, totals) / sizes)[label]
    within = float(deviations @ deviations) * count / freedom
    # Differences between labels count only as far as some labels had a turn more than others.
    uneven = min(1.0, float(sizes.var()) * len(sizes) / count)
    variance = within + uneven * max(0.0, overall.variance - within)
    return _Source(variance, freedom, float((deviations**3).sum()) * (count / freedom) ** 2)


def _crossed(references: _Source, influence: np.ndarray, design: Design) -> list[_Source]:
    """Split the variance as a two-way analysis of variance with random effects does."""
    row, column = (
        np.unique(a, return_inverse=True)[1] for a in (design.references, design.targets)
    )
    rest = influence - influence.mean()
    targets = _from_units(np.bincount(column, rest))
    for unit in (row, column):
        rest = rest - (np.bincount(unit, rest) / np.bincount(unit))[unit]
    freedom = max(1, len(rest) - int(row.max()) - int(column.max()) - 1)
    # What is peculiar to single rows shows among both the references and the targets.
    shared = min(float(rest @ rest) * len(rest) / freedom, references.variance, targets.variance)
    own = [s._replace(variance=s.variance - shared) for s in (references, targets)]
    return [*own, _Source(shared, freedom)]


def median_interval(values: np.ndarray) -> tuple[float | None, float | None]:
    """Return the order statistics between which the median lies in 95% of samples or more.

    They need only the order of the values, so one that stands for "at least this" does no harm.
    """
    from scipy.special import bdtr

    outside = int((bdtr(np.arange(len(values)), len(values), 0.5) <= 0.025).sum())
    ordered = np.sort(values)
    return (float(ordered[outside - 1]), float(ordered[-outside])) if outside else (None, None)
