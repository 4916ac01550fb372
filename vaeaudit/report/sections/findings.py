"""What a result means, in plain sentences. None of them ever calls a model robust."""

import pandas as pd

from vaeaudit.catalog.registry import METRICS
from vaeaudit.report.document import Banner, Block, Paragraph
from vaeaudit.report.formatting import budget, format_of, number, percent
from vaeaudit.report.sections import cases
from vaeaudit.result import Result
from vaeaudit.result.breaking import broken, harm, rule, severity
from vaeaudit.result.record import Record, Summary

_NAMED_CASES = 3


def warnings(record: Record) -> list[Block]:
    """Return what the reader must know before any figure."""
    banners: list[Block] = []
    if not record.conclusive:
        title = "Inconclusive: a check failed, so the damage may be greater than shown"
        title = title if record.replay_of is None else "A replay, and no audit of this model"
        banners.append(Banner(title, check_lines(record, "failed"), "doubt"))
    if record.data.generated:
        advice = "Real inputs may fare differently. Give them with --data."
        banners.append(Banner("The inputs are samples from the model's prior", [advice], "plain"))
    return banners


def check_lines(record: Record, status: str) -> list[str]:
    """Return a line for each check of that status, and only a count for many of one name."""
    lines: dict[str, list[str]] = {}
    for check in record.checks:
        if check.status == status:
            where = f" ({cases.title(record, check.case)})" if check.case else ""
            lines.setdefault(check.name, []).append(f"{check.name}{where}: {check.detail}")
    for name, found in lines.items():
        if len(found) > _NAMED_CASES:
            found[1:] = [f"{name}: {len(found) - 1} more cases, which the page lists."]
    return [line for found in lines.values() for line in found]


def conclusion(result: Result, *, gated: bool = False) -> list[Block]:
    """Where a gate has the last word, no headline reassures beside it."""
    record = result.record
    attacked = cases.attacks(record)
    if not attacked:
        advice = "Random noise says little about what an attacker can do. Choose an --attack."
        return [Banner("No attack was run", [advice], "doubt")]
    shown = cases.worst_settings(result)
    lead = _in_plain_words(result, shown)
    lines = [_sentence(result, summary) for summary in shown]
    breach = _breach(result, attacked)
    if not breach and (by_noise := _breach(result, record.summaries)):
        breach = f"{by_noise}, by noise alone"
    if record.replay_of is not None:
        lines.append("Nobody attacked this model, so an audit may find far more.")
        title = f"The inputs transfer: {breach}" if breach else "These inputs did not transfer"
        banner = Banner(title, lines, "bad" if breach else "doubt", lead)
    elif not record.conclusive:
        lines.append("A check failed, so the true damage may be greater than these figures.")
        found = f", and already fooled: {breach}" if breach else ": the audit itself fell short"
        banner = Banner(f"Inconclusive{found}", lines, "bad" if breach else "doubt", lead)
    elif breach:
        banner = Banner(f"Fooled: {breach}", lines, "bad", lead)
    elif all(broken(result, summary).empty for summary in attacked):
        banner = Banner("No anomaly raised the alarm, so there was none to hide", lines, "doubt")
    elif gated:
        return [*map(Paragraph, filter(None, [lead, *lines])), Paragraph(rule(record), aside=True)]
    else:
        lines.append(
            "These attacks did not find more. That is no proof: a larger radius or another "
            "attack may."
        )
        largest = max(attacked, key=lambda summary: summary.radius)
        what = (
            "reference was broken" if cases.by_inputs(record, attacked)[0] else "anomaly was hidden"
        )
        banner = Banner(f"No {what} within {budget(largest)}", lines, "plain", lead)
    return [banner, Paragraph(rule(record), aside=True)]


def _breach(result: Result, attacked: list[Summary]) -> str:
    """Say how many inputs the attacks broke between them, at the radius of highest `severity`."""
    outcomes = ("references broken", "detected anomalies hidden")
    for kind, what in zip(cases.by_inputs(result.record, attacked), outcomes, strict=True):
        found = []
        for radius in {summary.radius for summary in kind}:
            here = [summary for summary in kind if summary.radius == radius]
            hit = pd.concat([broken(result, summary) for summary in here]).groupby(level=0).any()
            found += [(hit, here[0])] if hit.any() else []
        if found:
            hit, case = max(found, key=lambda entry: severity(*entry))
            return f"{hit.sum()} of {len(hit)} {what} within {budget(case)}"
    return ""


def _in_plain_words(result: Result, shown: list[Summary]) -> str:
    """Set the change to the input against the change to the output, for the worst attack."""
    record = result.record
    given, output = (f"{record.likeness}_{of}" for of in ("input", "recon"))
    measured = [s for s in cases.by_inputs(record, shown)[0] if output in s.figures]
    if not measured:
        return ""
    worst = max(measured, key=lambda summary: harm(result, summary))
    write = format_of(output)
    start, end = (write(cases.mean_of(worst, metric)) for metric in (given, output))
    chance = write(cases.mean_of(result.control(worst), output))
    part = " from the attacked groups" if worst.k_a < len(record.model.latents) else ""
    if record.is_image:
        return (
            f"The {worst.attack} attack left the images at a similarity of {start} (1 is "
            f"unchanged) and their reconstructions{part} at {end}. Random noise of the same size "
            f"left the reconstructions at {chance}."
        )
    return (
        f"The {worst.attack} attack moved the inputs by {start} and their reconstructions{part} "
        f"by {end}, in standardised units. Random noise of the same size moved the "
        f"reconstructions by {chance}."
    )


def _sentence(result: Result, summary: Summary) -> str:
    record, control = result.record, result.control(summary)
    name = cases.title(record, summary)
    hit = broken(result, summary)
    if record.attack(summary.attack).on_anomalies:
        if "detected" not in summary.figures:
            rise, chance = (number(cases.mean_of(s, "anomaly_rise")) for s in (summary, control))
            return f"{name}: changed the score by {rise} (noise: {chance}). There is no threshold."
        before = percent(cases.mean_of(summary, "detected_before"))
        after, chance = (percent(cases.mean_of(s, "detected")) for s in (summary, control))
        return f"{name}: detection of anomalies went from {before} to {after} (noise: {chance})."

    metric = f"{record.likeness}_recon"
    write = format_of(metric)
    by_chance = broken(result, control, summary).sum() if control else 0
    text = f"{name}: broke {hit.sum()} of {len(hit)}"
    text += f" (noise alone: {by_chance})" if by_chance else ""
    for each in (*cases.code_figures(record, summary), metric):
        text += f"; {METRICS[each].label} {format_of(each)(cases.mean_of(summary, each))}"
    if summary.k_a < len(record.model.latents):
        text += f" ({write(cases.mean_of(summary, f'{metric}_full'))} with all groups)"
    if "detected" in summary.figures:
        caught, chance = (percent(cases.mean_of(s, "detected")) for s in (summary, control))
        before = percent(cases.mean_of(summary, "detected_before"))
        text += f"; the alarm caught {caught} (noise: {chance}; before: {before})"
    return f"{text}."
