"""What was audited, and how the model does when nobody attacks it."""

from collections import Counter

from vaeaudit.catalog.registry import CLEAN_METRICS
from vaeaudit.common.radius import radius_text
from vaeaudit.common.text import counted
from vaeaudit.gate.wording import NORMS
from vaeaudit.report.document import Facts, Section
from vaeaudit.report.formatting import budget, format_of, number, with_interval
from vaeaudit.report.sections import cases
from vaeaudit.report.sections.causes import check_lines
from vaeaudit.result.record import UNEXPLORED, ModelInfo, Record

_BRIEF_NOTES = 2


def overview(record: Record, *, brief: bool = False) -> Section:
    notes = record.data.notes + record.model.notes
    if brief and len(notes) > _BRIEF_NOTES:
        notes[1:] = [f"{len(notes) - 1} more notes are on the page."]
    rows = [
        ("Model", model_text(record.model)),
        ("Data", _data(record)),
        ("Budget", _budget(record)),
        ("Clean", _clean(record)),
        ("Checks", _check_tally(record)),
        *(("Mended", line) for line in check_lines(record, "mended") if not brief),
        *(("Note", note) for note in [*_unexplored(record), *notes]),
    ]
    return Section("What was audited" * (not brief), [Facts(rows)])


def model_text(model: ModelInfo) -> str:
    latents = counted(sum(model.latents), "latent")
    if len(model.latents) > 1:
        latents += f" in {len(model.latents)} groups"
    shape = "×".join(map(str, model.input_shape))
    return f"{model.name}: {counted(model.parameters, 'parameter')}, {latents}, input shape {shape}"


def _check_tally(record: Record) -> str:
    statuses = Counter(check.status for check in record.checks)
    return ", ".join(f"{count} {status}" for status, count in statuses.most_common()) or "none"


def _data(record: Record) -> str:
    data, roles = record.data, Counter(info.role for info in record.inputs)
    drawn = [counted(roles[role], role) for role in ("reference", "target") if roles[role]]
    text = (
        f"samples from the model's prior: {' and '.join(drawn)}"
        if data.generated
        else f"{data.name}: {' and '.join(drawn) or 'none'} of {counted(data.available, 'input')}"
    )
    return text + (f"; real anomalies: {roles['anomaly']}" if roles["anomaly"] else "")


def _budget(record: Record) -> str:
    radii = cases.radii(record)
    caps = [f"the smallest change, up to {budget(s)}" for s in cases.minimisers(record)[:1]]
    if not radii:
        return "".join(caps)
    text = f"{NORMS[record.settings.norm]} radius {', '.join(map(radius_text, radii))}"
    largest = [s for s in cases.budgeted(record) if s.radius == radii[-1]]
    changes = [cases.mean_of(summary, "rms_change") for summary in largest]
    change = max(filter(None, changes), default=0.0)
    unit = "per pixel value" if record.is_image else "per value, in standardised units"
    reach = "up to " if len(radii) > 1 else ""
    return "; ".join([f"{text}: an RMS change of {reach}{number(change)} {unit}", *caps])


def _clean(record: Record) -> str:
    metric = record.likeness
    figure = record.clean.figures.get(metric)
    quality = with_interval(figure, format_of(metric)) if figure else "not finite"
    active = f"{record.clean.active_units:,} of {sum(record.model.latents):,} latents active"
    others = "".join(
        f"; {each.label} {with_interval(record.clean.figures[name], format_of(name))}"
        for name, each in CLEAN_METRICS.items()
        if each.main and name in record.clean.figures.keys() - {metric, "rmse"}
    )
    return f"reconstruction {CLEAN_METRICS[metric].label} {quality}; {active}{others}"


def _unexplored(record: Record) -> list[str]:
    """Return what checks could not look behind, which is news even where they pass."""
    parts = (
        check.detail.partition(UNEXPLORED) for check in record.checks if check.status != "failed"
    )
    return list(dict.fromkeys(mark + rest for _, mark, rest in parts if mark))
