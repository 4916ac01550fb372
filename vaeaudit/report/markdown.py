"""A result as Markdown: with its verdict for a job summary, or alone for a model card."""

from collections.abc import Iterable, Iterator, Sequence

from vaeaudit.catalog.registry import CLEAN_METRICS, METRICS
from vaeaudit.common.text import counted, printable
from vaeaudit.gate.verdict import Outcome, Verdict
from vaeaudit.gate.wording import setting
from vaeaudit.report.formatting import format_of, with_interval
from vaeaudit.report.render.markdown import code_span, escaped
from vaeaudit.result import Result
from vaeaudit.result.applicable import code_metrics
from vaeaudit.result.record import Figure, Record

_MARKS = {Outcome.PASSED: "✅", Outcome.FAILED: "❌", Outcome.INCONCLUSIVE: "⚠️"}


def result_markdown(result: Result, verdict: Verdict | None = None) -> str:
    record = result.record
    blocks = [*(_verdict(verdict) if verdict else ()), *_figures(record), *_checks(record)]
    blocks += ["To repeat the audit:", f"    {printable(record.command)}"]
    return "\n\n".join(blocks) + "\n"


def no_verdict_markdown(cause: str) -> str:
    return f"## ⚠️ No verdict\n\nvaeaudit has reached none: {code_span(cause)}\n"


def _verdict(verdict: Verdict) -> Iterator[str]:
    yield f"## {_MARKS[verdict.outcome]} {verdict.headline}"
    against = f" The baseline is {code_span(verdict.baseline)}." if verdict.baseline else ""
    yield f"Rules: {verdict.tally}.{against}"
    if verdict.reasons:
        yield "\n".join(f"- **{escaped(names)}**: {escaped(why)}" for names, why in verdict.reasons)
    yield _table(
        ("Rule", "Setting", "Measured", "Change", "Limit", "Outcome"),
        (
            (r.rule, r.setting, r.measured, r.change, r.limit, f"{_MARKS[r.outcome]} {r.outcome}")
            for r in verdict.rows
        ),
    )
    yield from map(escaped, verdict.notes)


def _figures(record: Record) -> Iterator[str]:
    yield f"## Robustness of {code_span(record.model.name)}"
    if record.replay_of is not None:
        yield "**This is a replay, and no audit.** Every row is only a lower bound on the damage."
    elif not record.conclusive:
        yield "**The audit is inconclusive.** Rows marked so are only a lower bound on the damage."
    references = sum(info.role == "reference" for info in record.inputs)
    source = "the model's own prior" if record.data.generated else code_span(record.data.name)
    yield (
        f"Measured by vaeaudit on {counted(references, 'reference')} from {source}; weights "
        f"`{escaped(record.model.weights_sha256[:12])}`. Figures are means with 95% intervals."
    )
    main = (n for n, metric in METRICS.items() if metric.main or n == code_metrics(record).moved)
    names = [name for name in main if any(name in s.figures for s in record.summaries)]
    yield _table(
        ("Attack", "Setting", *(METRICS[name].label for name in names)),
        (
            (
                f"{s.attack} (lower bound)" if record.doubts(s) else s.attack,
                setting(s, groups=record.is_hierarchical),
                *(_estimate(s.figures, name) for name in names),
            )
            for s in record.summaries
        ),
    )
    yield "\n".join(f"- {METRICS[name].label}: {escaped(METRICS[name].meaning)}." for name in names)
    clean = (
        f"{metric.label} {_estimate(record.clean.figures, name)}"
        for name, metric in CLEAN_METRICS.items()
        if name in record.clean.figures
    )
    yield escaped(f"Without attack: {'; '.join(clean)}.")


def _estimate(figures: dict[str, Figure], name: str) -> str:
    return with_interval(figures[name], format_of(name)) if name in figures else ""


def _checks(record: Record) -> Iterator[str]:
    failed = record.failed_checks
    yield (
        f"The audit checked itself: {len(failed)} of {len(record.checks)} checks failed. An "
        "attack shows the damage that was found, and a stronger one may find more."
    )
    if failed:
        places = (f" ({c.case.attack}, {setting(c.case)})" if c.case else "" for c in failed)
        lines = (f"{c.name}{place}: {c.detail}" for c, place in zip(failed, places, strict=True))
        yield "\n".join(f"- {escaped(line)}" for line in lines)


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(escaped, line))} |" for line in lines)
