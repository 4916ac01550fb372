"""What a result means, in plain sentences. None of them ever calls a model robust."""

import pandas as pd

from vaeaudit.report import cases
from vaeaudit.report.breaking import broken, rule
from vaeaudit.report.document import Banner, Block, Paragraph
from vaeaudit.report.formatting import budget, counted, format_of, number, percent
from vaeaudit.result import Result
from vaeaudit.result.catalog import METRICS
from vaeaudit.result.record import Record, Summary

_NAMED_CASES = 3


def warnings(record: Record) -> list[Block]:
    """Return what the reader must know before any figure."""
    banners: list[Block] = []
    if not record.conclusive:
        title = "Inconclusive: a check failed, so the damage may be greater than shown"
        banners.append(Banner(title, check_lines(record, "failed"), "doubt"))
    if record.data.generated:
        advice = "Real inputs may fare differently. Give them with --data."
        banners.append(Banner("The inputs are samples from the model's prior", [advice], "plain"))
    return banners


def check_lines(record: Record, status: str) -> list[str]:
    """Return a line for each check of that status. One finding in many cases comes once."""
    places: dict[tuple[str, str], list[str]] = {}
    for check in record.checks:
        if check.status == status:
            found = places.setdefault((check.name, check.detail), [])
            found += [cases.title(record, check.case)] if check.case else []
    lines = []
    for (name, detail), found in places.items():
        where = "; ".join(found) if len(found) <= _NAMED_CASES else counted(len(found), "case")
        lines.append(f"{name} ({where}): {detail}" if where else f"{name}: {detail}")
    return lines


def conclusion(result: Result) -> list[Block]:
    record = result.record
    attacked = cases.attacks(record)
    if not attacked:
        advice = "Random noise says little about what an attacker can do. Choose an --attack."
        return [Banner("No attack was run", [advice], "doubt")]
    lines = [
        _sentence(result, _most_telling(result, sweep))
        for sweep in cases.by_attack(attacked).values()
    ]
    breach = _breach(result, attacked)
    if not record.conclusive:
        lines.append("A check failed, so the true damage may be greater than these figures.")
        found = f", and already fooled: {breach}" if breach else ": the audit itself fell short"
        banner = Banner(f"Inconclusive{found}", lines, "bad" if breach else "doubt")
    elif breach:
        banner = Banner(f"Fooled: {breach}", lines, "bad")
    else:
        lines.append(
            "These attacks did not find more. That is no proof: a larger radius or another "
            "attack may."
        )
        largest = max(attacked, key=lambda summary: summary.radius)
        banner = Banner(f"No reference was broken within {budget(largest)}", lines, "plain")
    return [banner, Paragraph(rule(record), aside=True)]


def _breach(result: Result, attacked: list[Summary]) -> str:
    """Say how many inputs were broken at the smallest radius that breaks half, or else most."""
    for concealing in (False, True):
        kind = [summary for summary in attacked if (summary.attack == "conceal") == concealing]
        found = []
        for radius in sorted({summary.radius for summary in kind}):
            here = [summary for summary in kind if summary.radius == radius]
            hit = pd.concat([broken(result, summary) for summary in here]).groupby(level=0).any()
            if hit.any():
                found.append((min(hit.mean(), 0.5), -radius, hit, here[0]))
        if found:
            *_, hit, case = max(found, key=lambda entry: entry[:2])
            noun, verb = (
                ("detected anomalies", "hidden") if concealing else ("references", "broken")
            )
            return f"{hit.sum()} of {len(hit)} {noun} {verb} within {budget(case)}"
    return ""


def _most_telling(result: Result, sweep: list[Summary]) -> Summary:
    """Return the smallest radius at which half are broken, or else the setting that breaks most."""

    def rank(summary: Summary) -> tuple[float, ...]:
        hit = broken(result, summary)
        share = hit.mean() if len(hit) else 0.0
        radius = -summary.radius if share else summary.radius
        return min(share, 0.5), radius, share, summary.k_a

    return max(sweep, key=rank)


def _sentence(result: Result, summary: Summary) -> str:
    record, control = result.record, result.control(summary)
    name = cases.title(record, summary)
    hit = broken(result, summary)
    if summary.attack == "conceal":
        if "detected" not in summary.figures:
            rise, chance = (number(cases.mean_of(s, "anomaly_rise")) for s in (summary, control))
            return f"{name}: changed the score by {rise} (noise: {chance}). There is no threshold."
        before = percent(cases.mean_of(summary, "detected_before"))
        after, chance = (percent(cases.mean_of(s, "detected")) for s in (summary, control))
        return f"{name}: detection of anomalies went from {before} to {after} (noise: {chance})."

    metric = f"{cases.likeness(record)}_recon"
    write = format_of(metric)
    by_chance = broken(result, control).sum() if control else 0
    text = f"{name}: broke {hit.sum()} of {len(hit)}"
    text += f" (noise alone: {by_chance})" if by_chance else ""
    text += f"; {METRICS[metric].label} {write(cases.mean_of(summary, metric))}"
    if summary.k_a < len(record.model.latents):
        text += f" ({write(cases.mean_of(summary, f'{metric}_full'))} with all groups)"
    if "detected" in summary.figures:
        caught, chance = (percent(cases.mean_of(s, "detected")) for s in (summary, control))
        text += f"; the alarm caught {caught} (noise: {chance})"
    return f"{text}."
