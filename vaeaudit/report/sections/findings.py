"""What a result means, in plain sentences. None of them ever calls a model robust."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from vaeaudit.catalog.registry import METRICS
from vaeaudit.report.document import Banner, Block, Paragraph, Tone
from vaeaudit.report.formatting import budget, format_of, number, percent
from vaeaudit.report.sections import cases, defence, smallest
from vaeaudit.report.sections.causes import check_lines
from vaeaudit.result import Result
from vaeaudit.result.breaking import broken, broken_within, harm, rule, severity
from vaeaudit.result.record import Record, Summary

#: Under this share of broken inputs, the headline is amber and not red.
_FEW = 0.1


class Breach(NamedTuple):
    #: Of the inputs, and the same in words.
    share: float
    text: str

    @property
    def grade(self) -> str:
        if self.share == 1:
            return "in every case"
        return (
            f"in {'a few' if self.share < _FEW else 'many' if self.share <= 0.5 else 'most'} cases"
        )


def warnings(record: Record, *, brief: bool = False) -> list[Block]:
    """Return what the reader must know before any figure."""
    banners: list[Block] = []
    if not record.conclusive:
        title = "Inconclusive: a check failed, so the damage may be greater than shown"
        title = title if record.replay_of is None else "A replay, and no audit of this model"
        banners.append(Banner(title, check_lines(record, "failed"), "doubt"))
    if record.data.generated:
        title = "The inputs are samples from the model's prior"
        advice = "Real inputs may fare differently."
        banner = Banner(title, [f"{advice} Give them with --data."], "plain")
        banners.append(Paragraph(f"{title}. {advice}") if brief else banner)
    return banners


def conclusion(result: Result, *, gated: bool = False, brief: bool = False) -> list[Block]:
    """Where a gate has the last word, no headline reassures beside it.

    With `brief`, leave out what the figures of `glance` say already.
    """
    record = result.record
    attacked, sought = cases.attacks(record), cases.minimisers(record)
    if not attacked + sought:
        advice = "Random noise says little about what an attacker can do. Choose an --attack."
        return [Banner("No attack was run", [advice], "doubt")]
    shown = cases.worst_settings(result)
    lead = _in_plain_words(result, shown)
    lines = [_sentence(result, s) for s in (cases.by_inputs(record, shown)[1] if brief else shown)]
    lines += [smallest.sentence(result, summary) for summary in sought if attacked or not brief]
    lines += filter(None, [_weakest_depth(result, shown), defence.sentence(record)])
    small_print = [Paragraph(rule(record), aside=True)] * (not brief)
    found = breach(result)
    if record.replay_of is not None:
        lines.append("Nobody attacked this model, so an audit may find far more.")
        found = found or _breach(result, sought)
        title = f"The inputs transfer: {found.text}" if found else "These inputs did not transfer"
        banner = Banner(title, lines, "bad" if found else "doubt", lead)
    elif not record.conclusive:
        title = f", and already fooled: {found.text}" if found else ": the audit itself fell short"
        banner = Banner(f"Inconclusive{title}", lines, "bad" if found else "doubt", lead)
    elif found:
        tone: Tone = "doubt" if found.share < _FEW else "bad"
        banner = Banner(f"Fooled {found.grade}: {found.text}", lines, tone, lead)
    elif all(broken(result, summary).empty for summary in attacked + sought):
        banner = Banner("No anomaly raised the alarm, so there was none to hide", lines, "doubt")
    elif gated:
        return [*map(Paragraph, filter(None, [lead, *lines])), *small_print]
    else:
        other = "a larger radius or another attack" if attacked else "another attack"
        lines.append(f"These attacks did not find more. That is no proof: {other} may.")
        banner = Banner(_without_breach(result), lines, "plain", lead)
    return [banner, *small_print]


def breach(result: Result) -> Breach | None:
    """Return what was broken within a budget. Noise counts where no attack broke anything."""
    if found := _breach(result, cases.attacks(result.record)):
        return found
    by_noise = _breach(result, cases.budgeted(result.record))
    return by_noise and by_noise._replace(text=f"{by_noise.text}, by noise alone")


def _weakest_depth(result: Result, shown: list[Summary]) -> str:
    """Name the k_A at which an attack does most harm, and the group that it moves most there."""
    record = result.record
    ordinary = [
        s for s in cases.by_inputs(record, shown)[0] if not record.attack(s.attack).all_groups
    ]
    if not (record.is_hierarchical and ordinary):
        return ""
    worst = max(ordinary, key=lambda summary: harm(result, summary))
    depths = sorted({s.k_a for s in cases.attacks(record) if s.attack == worst.attack})
    parts = []
    if len(depths) > 1:
        tried = ", ".join(map(str, depths))
        parts.append(f"of k_A {tried}, {worst.attack} does most harm at k_A {worst.k_a}")
    omegas = np.nan_to_num(np.array(worst.omega_groups, dtype=float))
    if len(omegas) > 1 and omegas.any():
        group, share = 1 + omegas.argmax(), percent(omegas.max() / omegas.sum())
        parts.append(f"{worst.attack} moves group {group} most ({share} of its Ω)")
    return f"Weakest depth: {'; '.join(parts)}." if parts else ""


def _without_breach(result: Result) -> str:
    record = result.record
    if not (attacked := cases.attacks(record)):
        tried = (s for s in cases.minimisers(record) if not broken(result, s).empty)
        return smallest.headline(result, next(tried))
    largest = max(attacked, key=lambda summary: summary.radius)
    what = "reference was broken" if cases.by_inputs(record, attacked)[0] else "anomaly was hidden"
    return f"No {what} within {budget(largest)}"


def _breach(result: Result, attacked: list[Summary]) -> Breach | None:
    """Say how many inputs the attacks broke between them, at the radius of highest `severity`."""
    outcomes = ("references broken", "detected anomalies hidden")
    kinds = (cases.by_inputs(result.record, s) for s in (attacked, cases.minimisers(result.record)))
    breaches = []
    for kind, sought, what in zip(*kinds, outcomes, strict=True):
        found = []
        for radius in {summary.radius for summary in kind}:
            here = [summary for summary in kind if summary.radius == radius]
            hits = [broken(result, summary) for summary in here]
            # A smallest change that fits the budget is a breach of it, whoever found it.
            hits += [broken_within(result, summary, radius) for summary in sought]
            hit = pd.concat(hits).groupby(level=0).any()
            found += [(hit, here[0])] if hit.any() else []
        if found:
            hit, case = max(found, key=lambda entry: severity(*entry))
            text = f"{hit.sum()} of {len(hit)} {what} within {budget(case)}"
            breaches.append(Breach(float(hit.mean()), text))
    return max(breaches, key=lambda each: each.share, default=None)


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
