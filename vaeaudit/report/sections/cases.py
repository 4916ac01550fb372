"""The attacks and settings of a result, and what a report calls them."""

from collections.abc import Iterable

from vaeaudit.catalog.registry import METRICS
from vaeaudit.common.radius import radius_text
from vaeaudit.report.document import Block, Paragraph
from vaeaudit.result import Result
from vaeaudit.result.applicable import code_metrics, has_posterior, main_metric
from vaeaudit.result.breaking import harm
from vaeaudit.result.record import Case, Record, Summary

#: Follows the name of figures that a failed check covers.
DOUBTED = "†"
DOUBTED_MEANS = f"{DOUBTED} A check failed, so these figures are only a lower bound on the damage."
#: What tables call the control of any attack.
CONTROL = "noise"


def budgeted(record: Record) -> list[Summary]:
    """Return the attacks and controls whose radius is a budget, and not a cap."""
    return [s for s in record.summaries if not record.attack(s.attack).minimises]


def attacks(record: Record) -> list[Summary]:
    """Return the `budgeted` summaries that are not controls."""
    return [s for s in budgeted(record) if not record.attack(s.attack).is_control]


def searched(record: Record) -> list[Summary]:
    """Return all summaries but the controls."""
    return attacks(record) + minimisers(record)


def minimisers(record: Record) -> list[Summary]:
    """Return the attacks that seek the smallest change."""
    return [s for s in record.summaries if record.attack(s.attack).minimises]


def by_inputs(record: Record, summaries: list[Summary]) -> tuple[list[Summary], list[Summary]]:
    """Return the summaries of attacks on references, and those of attacks on anomalies."""
    on_anomalies = [s for s in summaries if record.attack(s.attack).on_anomalies]
    return [s for s in summaries if s not in on_anomalies], on_anomalies


def worst_settings(result: Result) -> list[Summary]:
    """Return each attack at the setting that the conclusion and the pictures speak of."""
    sweeps = by_attack(attacks(result.record)).values()
    return [max(sweep, key=lambda summary: harm(result, summary)) for sweep in sweeps]


def main_metrics(record: Record, summaries: list[Summary], of: str) -> list[str]:
    """Return the measured metrics that are main ones, in general or for these attacks."""
    own = {main_metric(record, record.attack(s.attack)) for s in summaries}
    names = (n for n, metric in METRICS.items() if metric.of == of and (metric.main or n in own))
    return [name for name in names if any(name in s.estimates for s in summaries)]


def code_figures(record: Record, summary: Summary) -> list[str]:
    """Return the metrics that say in brief what became of the code."""
    moved = dict.fromkeys([code_metrics(record).moved, *["omega"] * has_posterior(record)])
    return [*moved, *({"tokens_changed"} & summary.figures.keys())]


def by_attack(summaries: Iterable[Summary]) -> dict[str, list[Summary]]:
    """Group summaries by their attack, each group ordered by k_A and radius."""
    groups: dict[str, list[Summary]] = {}
    for summary in summaries:
        groups.setdefault(summary.attack, []).append(summary)
    return {name: sorted(g, key=lambda s: (s.k_a, s.radius)) for name, g in groups.items()}


def by_setting(summaries: Iterable[Summary]) -> list[list[Summary]]:
    """Group summaries by k_A and radius, in that order."""
    groups: dict[tuple[int, float], list[Summary]] = {}
    for summary in sorted(summaries, key=lambda s: (s.k_a, s.radius)):
        groups.setdefault((summary.k_a, summary.radius), []).append(summary)
    return list(groups.values())


def radii(record: Record) -> list[float]:
    return sorted({summary.radius for summary in budgeted(record)})


def at_largest_radius(record: Record) -> list[Summary]:
    return [summary for summary in attacks(record) if summary.radius == radii(record)[-1]]


def attack_name(record: Record, case: Case) -> str:
    return record.attack(case.attack).label or case.attack


def setting(record: Record, case: Case, *, radius: bool = True) -> str:
    """Write what tells `case` from others of its attack: `k_A 4, radius 2`, or nothing."""
    parts = [f"k_A {case.k_a}"] if record.is_hierarchical else []
    if radius and len(radii(record)) > 1 and not record.attack(case.attack).minimises:
        parts.append(f"radius {radius_text(case.radius)}")
    return ", ".join(parts)


def title(record: Record, case: Case, *, radius: bool = True) -> str:
    """Write the attack's name and its `setting`."""
    return joined(attack_name(record, case), setting(record, case, radius=radius))


def marked(text: str, record: Record, case: Case) -> str:
    return f"{text} {DOUBTED}" if record.doubts(case) else text


def footnote(record: Record, shown: Iterable[Summary]) -> list[Block]:
    """Explain the mark, if any of `shown` carries it."""
    return [Paragraph(DOUBTED_MEANS, aside=True)] * any(map(record.doubts, shown))


def joined(*parts: str) -> str:
    return ", ".join(filter(None, parts))


def mean_of(summary: Summary | None, metric: str) -> float | None:
    figure = summary.figures.get(metric) if summary else None
    return figure.mean if figure else None
