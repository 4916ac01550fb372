"""The attacks and settings of a result, and what a report calls them."""

from collections.abc import Iterable

from vaeaudit.catalog import shapes
from vaeaudit.report.formatting import radius_text
from vaeaudit.result.catalog import CONTROLS
from vaeaudit.result.record import Case, Record, Summary

#: Follows the name of figures that a failed check covers.
DOUBTED = "†"
DOUBTED_MEANS = f"{DOUBTED} A check failed, so these figures are only a lower bound on the damage."

AIMS = {
    "supervised": "move the code to that of a chosen target",
    "unsupervised": "move the code as far as it will go",
    "output": "change the reconstruction as much as possible",
    "stealth": "move the code to a target without raising the alarm",
    "conceal": "make a real anomaly pass as normal",
    "noise": "a random change of the same size",
    "conceal_noise": "a random change of the same size to a real anomaly",
}


def is_image(record: Record) -> bool:
    return shapes.is_image(record.model.input_shape)


def is_hierarchical(record: Record) -> bool:
    return len(record.model.latents) > 1


def likeness(record: Record) -> str:
    """Return the prefix of the metrics that compare inputs or reconstructions."""
    return "msssim" if is_image(record) else "rmse"


def attacks(record: Record) -> list[Summary]:
    """Return the summaries that are not controls."""
    return [summary for summary in record.summaries if summary.attack not in CONTROLS]


def by_attack(summaries: Iterable[Summary]) -> dict[str, list[Summary]]:
    """Group summaries by their attack, each group ordered by k_A and radius."""
    groups: dict[str, list[Summary]] = {}
    for summary in summaries:
        groups.setdefault(summary.attack, []).append(summary)
    return {name: sorted(g, key=lambda s: (s.k_a, s.radius)) for name, g in groups.items()}


def by_setting(summaries: Iterable[Summary]) -> list[list[Summary]]:
    """Group summaries by k_A and radius, in that order, with the controls last in each group."""
    groups: dict[tuple[int, float], list[Summary]] = {}
    for summary in sorted(summaries, key=lambda s: (s.k_a, s.radius, s.attack in CONTROLS)):
        groups.setdefault((summary.k_a, summary.radius), []).append(summary)
    return list(groups.values())


def radii(record: Record) -> list[float]:
    return sorted({summary.radius for summary in record.summaries})


def at_largest_radius(record: Record) -> list[Summary]:
    return [summary for summary in attacks(record) if summary.radius == radii(record)[-1]]


def attack_name(case: Case) -> str:
    return "noise on anomalies" if case.attack == "conceal_noise" else case.attack


def setting(record: Record, case: Case, *, radius: bool = True) -> str:
    """Write what tells `case` from others of its attack: `k_A 4, radius 2`, or nothing."""
    parts = [f"k_A {case.k_a}"] if is_hierarchical(record) else []
    if radius and len(radii(record)) > 1:
        parts.append(f"radius {radius_text(case.radius)}")
    return ", ".join(parts)


def title(record: Record, case: Case, *, radius: bool = True) -> str:
    """Write `supervised, k_A 4`."""
    return joined(attack_name(case), setting(record, case, radius=radius))


def marked(text: str, record: Record, case: Case) -> str:
    return f"{text} {DOUBTED}" if record.doubts(case) else text


def joined(*parts: str) -> str:
    return ", ".join(filter(None, parts))


def mean_of(summary: Summary | None, metric: str) -> float | None:
    figure = summary.figures.get(metric) if summary else None
    return figure.mean if figure else None
