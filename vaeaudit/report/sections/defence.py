"""What a defence costs on clean inputs, and what it gains against an attacker who knows it."""

from vaeaudit.catalog.registry import CLEAN_METRICS, METRICS
from vaeaudit.report.document import Paragraph, Row, Section, Table
from vaeaudit.report.formatting import MISSING, format_of, percent, with_interval
from vaeaudit.report.sections import cases, smallest
from vaeaudit.result.applicable import code_metrics
from vaeaudit.result.record import Figure, Record, Summary


def defence(record: Record) -> Section:
    if not (plain := record.undefended):
        return Section("", [])
    rows = [Row(["clean inputs", "", ""])]
    rows += [
        _row(metric.label, name, plain.clean.figures, record.clean.figures)
        for name, metric in CLEAN_METRICS.items()
        if name in _clean_metrics(record)
    ]
    pairs = _pairs(record)
    for before, after in pairs:
        rows.append(Row([cases.marked(cases.title(record, after), record, after), "", ""]))
        if record.attack(after.attack).minimises:
            rows.append(Row(["Median change", *map(smallest.median_text, (before, after))]))
        else:
            names = ("broken", f"{record.likeness}_recon", code_metrics(record).moved)
            rows += [_row(METRICS[n].label, n, before.figures, after.figures) for n in names]
    meaning = (
        "The same audit ran twice. The attacks knew the defence, and their inputs were judged "
        "through it. Brackets hold 95% intervals."
    )
    return Section(
        "Defence",
        [
            Paragraph(sentence(record)),
            Table(["", "Undefended", "Defended"], rows, strong=2),
            Paragraph(meaning, aside=True),
            *cases.footnote(record, [after for _, after in pairs]),
        ],
    )


def sentence(record: Record) -> str:
    """Set the cost against the gain. A gain counts only beyond its interval and without doubt."""
    if not (plain := record.undefended):
        return ""
    metric = record.likeness
    without, within = (
        format_of(metric)(clean.figures[metric].mean) if metric in clean.figures else MISSING
        for clean in (plain.clean, record.clean)
    )
    name = ", ".join(record.settings.defence) or "the adapter's own"
    text = f"Defence ({name}): clean {CLEAN_METRICS[metric].label} goes from {without} to {within}."
    if pairs := _pairs(record):
        text += f" Against an attacker who knows it, {_gain(record, pairs)}."
    if not plain.conclusive:
        text += " The undefended audit was inconclusive, so its damage is only a lower bound."
    return text


def _gain(record: Record, pairs: list[tuple[Summary, Summary]]) -> str:
    """Speak of the smallest change, or else of the attack that does best against the defence."""
    if sought := [pair for pair in pairs if record.attack(pair[1].attack).minimises]:
        before, after = sought[0]
        old, new = (smallest.median_text(s, interval=False) for s in sought[0])
        text = f"the median change of {after.attack} goes from {old} to {new}"
    else:
        before, after = max(pairs, key=lambda pair: cases.mean_of(pair[1], "broken") or 0)
        old, new = (percent(cases.mean_of(s, "broken")) for s in (before, after))
        text = f"{cases.title(record, after)} succeeds on {new}, and without it on {old}"
    if not record.conclusive:
        return f"{text}: a check failed, so no gain is shown"
    helped = record.undefended and after.case() in record.undefended.helped
    return f"{text}: {'a gain' if helped else 'no gain'} beyond the 95% interval of the change"


def _pairs(record: Record) -> list[tuple[Summary, Summary]]:
    """Return each attack without the defence, and with it."""
    assert record.undefended
    before = {summary.case(): summary for summary in record.undefended.summaries}
    shown = cases.searched(record)
    return [(before[after.case()], after) for after in shown if after.case() in before]


def _clean_metrics(record: Record) -> set[str]:
    main = {name for name, metric in CLEAN_METRICS.items() if metric.main}
    return (main | {record.likeness}) & record.clean.figures.keys()


def _row(label: str, metric: str, *audits: dict[str, Figure]) -> Row:
    write = format_of(metric)
    return Row(
        [label, *(with_interval(a[metric], write) if metric in a else MISSING for a in audits)]
    )
