"""The verdict of a comparison in words, and the differences that it rests on."""

from vaeaudit.common.text import counted
from vaeaudit.gate.wording import setting
from vaeaudit.report.compare.contrast import LEAST_REFERENCES, Contrast, Difference
from vaeaudit.report.compare.figures import Entry
from vaeaudit.report.compare.ranking import Finding, Ranking
from vaeaudit.report.document import Banner, Block, Paragraph, Row, Table, Tone
from vaeaudit.report.formatting import format_of

_SCOPE = (
    "This holds for these checkpoints, attacks and budgets. It does not make a model robust, and "
    "another training seed may order two recipes differently."
)
_PAIRED = "Differences are paired: both models met the same inputs."
_UNPAIRED = "The two drew different inputs, so differences are not paired and less exact."
_SAME_TEST = "To put both to one test, audit one model with --baseline and the other's result."
_CAPPED = "Distance is the smallest change that succeeds. An input that held counts as the cap."


def verdict(ranking: Ranking) -> list[Block]:
    findings, winner = ranking.findings, ranking.winner
    if len(findings) == 1:
        title, lines = _headline(findings[0]), _reasons(findings[0])
    else:
        title = f"{winner.name} is the most robust" if winner else "None is clearly the most robust"
        lines = [f"{_headline(f)}. {f.reason or _cost(f)}".strip() for f in findings]
    entries = [ranking.leader, *(finding.contrast.theirs for finding in findings)]
    lines += [
        f"{entry.name} was audited with {entry.defence}, and its figures hold only with that."
        for entry in entries
        if entry.defence
    ]
    tone: Tone = "doubt" if any(finding.outcome == "withheld" for finding in findings) else "plain"
    scope = [Paragraph(_SCOPE, aside=True)] if any(f.winner for f in findings) else []
    return [Banner(title, lines, tone), *scope]


def differences(contrast: Contrast) -> list[Block]:
    ours, theirs = contrast.ours, contrast.theirs
    groups = {
        "Damage": contrast.damage,
        "Code": contrast.code,
        "Clean quality": [contrast.clean] if contrast.clean else [],
    }
    rows = []
    for title, found in groups.items():
        rows += [Row([title, "", "", ""])] if found else []
        for each in found:
            label = f"{_where(contrast, each)}: " if each.case else ""
            rows.append(Row([label + each.key.metric.label, *_means(each), _change(each)]))
            better = {1: f"{ours.name} is better", -1: f"{theirs.name} is better"}
            reading = better.get(
                each.lead(), "within noise" if each.can_tell else "too few to tell"
            )
            if each.case and each.lead() and contrast.understates(each.lead()):
                reading = "only a lower bound"
            rows.append(Row([reading, "", "", _interval(each)], aside=True))
    if not rows:
        return []
    notes = [
        f"Means, and {ours.name} less {theirs.name} with its 95% interval.",
        _PAIRED if contrast.paired else _UNPAIRED,
        "Damage decides the verdict.",
    ]
    if any(each.relative for each in contrast.code):
        notes.append("The code's figures change by log-ratio, and depend on its size.")
    if any(ours.record.attack(each.key.source).minimises for each in contrast.damage):
        notes.append(_CAPPED)
    table = Table(["", ours.name, theirs.name, "Difference"], rows, strong=3)
    return [table, Paragraph(" ".join(notes), aside=True)]


def _headline(finding: Finding) -> str:
    contrast, winner = finding.contrast, finding.winner
    both = f"{contrast.ours.name} and {contrast.theirs.name}"
    if winner is None:
        return {
            "tied": f"No difference beyond noise between {both}",
            "mixed": f"Mixed: {both} each do better in places",
            "withheld": f"No verdict between {both}",
        }[finding.outcome]
    side, loser = _side(finding)
    costly = contrast.clean and contrast.clean.lead() == -side
    cost = ", at a cost in clean quality" if costly else ""
    return f"{winner.name} is more robust than {loser.name}{cost}"


def _side(finding: Finding) -> tuple[int, Entry]:
    """Return the side that sentences speak of, and the other result."""
    contrast = finding.contrast
    return (-1, contrast.ours) if finding.winner is contrast.theirs else (1, contrast.theirs)


def _reasons(finding: Finding) -> list[str]:
    contrast, (side, other) = finding.contrast, _side(finding)
    if finding.outcome == "withheld":
        return [finding.reason, *([_SAME_TEST] if contrast.obstacle else [])]
    name, leads = (finding.winner or contrast.ours).name, [d.lead() for d in contrast.damage]
    lines = [
        f"Of {counted(len(leads), 'measure')} of damage, {name} is better in {leads.count(side)}, "
        f"{other.name} in {leads.count(-side)}, and {leads.count(0)} within noise."
    ]
    for ahead in (side, -side):
        if led := [d for d in contrast.damage if d.lead() == ahead]:
            # The sizes of different metrics cannot be compared, so the first metric speaks.
            alike = (d for d in led if d.key.name == led[0].key.name)
            most = max(alike, key=lambda d: abs(d.change.value))
            lines.append(f"{_where(contrast, most)}: {_sentence(contrast, most)}.")
    if finding.outcome == "tied":
        if not all(difference.can_tell for difference in contrast.damage):
            lines.append(f"It takes at least {LEAST_REFERENCES} references to tell.")
        elif any(leads):
            lines.append("Among so many measures, a lead of that size can be chance.")
        lines.append("That does not show them equal: more --references may tell them apart.")
    elif finding.winner and (against := [d for d in contrast.code if d.lead() == -side]):
        lines.append(f"Yet its code moves further. {_sentence(contrast, against[0])}.")
    return [*lines, _cost(finding), *([] if contrast.paired else [_UNPAIRED])]


def _cost(finding: Finding) -> str:
    contrast, clean = finding.contrast, finding.contrast.clean
    if clean is None or not clean.can_tell:
        return "Clean quality could not be compared."
    better = {1: contrast.ours, -1: contrast.theirs}.get(clean.lead())
    reading = f"is better for {better.name}" if better else "is within noise"
    return f"Clean quality {reading}: {_sentence(contrast, clean)}."


def _sentence(contrast: Contrast, each: Difference) -> str:
    ours, theirs = _means(each)
    spread = f", 95% interval {_interval(each)}" if _interval(each) else ""
    return (
        f"{each.key.metric.label} {ours} for {contrast.ours.name} and {theirs} for "
        f"{contrast.theirs.name} ({_change(each)}{spread})"
    )


def _where(contrast: Contrast, each: Difference) -> str:
    assert each.case
    record = contrast.ours.record
    reach = "up to " if record.attack(each.case.attack).minimises else ""
    return f"{each.case.attack}, {reach}{setting(each.case, groups=record.is_hierarchical)}"


def _means(each: Difference) -> list[str]:
    return [format_of(each.key.name)(estimate.mean) for estimate in (each.ours, each.theirs)]


def _signed(each: Difference, value: float) -> str:
    as_share = each.relative or each.key.metric.kind in ("rate", "share")
    return f"{value:+z,.0%}" if as_share else f"{value:+z.3g}"


def _change(each: Difference) -> str:
    return _signed(each, each.change.value)


def _interval(each: Difference) -> str:
    _, low, high = each.change
    return "" if low is None or high is None else f"{_signed(each, low)} to {_signed(each, high)}"
