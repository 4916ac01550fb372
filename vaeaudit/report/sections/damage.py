"""What each attack did to the code and to the reconstruction."""

from vaeaudit.report.document import Block, Heading, Paragraph, Row, Section, Table
from vaeaudit.report.formatting import format_of, interval
from vaeaudit.report.sections import cases
from vaeaudit.report.sections.tables import MEDIAN, estimate_of, figure_rows, value_text
from vaeaudit.result import Result
from vaeaudit.result.catalog import METRICS, TARGETED
from vaeaudit.result.record import Record, Summary

#: A mean Ω above this, or this many times its median, says little without other figures.
HUGE_OMEGA = 1e4
HEAVY_TAIL = 3.0

_OMEGA_MEDIAN = f"omega{MEDIAN}"


def damage(result: Result) -> Section:
    record = result.record
    # What conceal does is told by the detector's figures.
    shown = [s for s in cases.attacks(record) or record.summaries if s.attack != "conceal"]
    if not shown:
        return Section("", [])
    blocks: list[Block] = []
    for attack, sweep in cases.by_attack(shown).items():
        if len(sweep) == 1:
            name = cases.title(record, sweep[0])
            blocks.append(Heading(cases.marked(name, record, sweep[0]), cases.AIMS[attack]))
            blocks.append(_one_setting(result, sweep[0]))
        else:
            blocks.append(Heading(attack, cases.AIMS[attack]))
            blocks.append(_sweep(result, sweep, [*_likenesses(record, sweep), "omega"]))
            if _omega_misleads(sweep):
                metrics = [_OMEGA_MEDIAN, "omega_per_dim", "mean_shift", "omega_8bit"]
                blocks.append(_sweep(result, sweep, _measured(metrics, sweep)))
    blocks.append(Paragraph(_how_to_read(record, shown), aside=True))
    if any(map(record.doubts, shown)):
        blocks.append(Paragraph(cases.DOUBTED_MEANS, aside=True))
    return Section("Damage", blocks)


def _one_setting(result: Result, summary: Summary) -> Table:
    metrics = ["omega"]
    if _omega_misleads([summary]):
        metrics += [_OMEGA_MEDIAN, "omega_per_dim", "mean_shift"]
    metrics += _measured(["omega_8bit", "target_skl"], [summary])
    rows = [
        Row(
            [
                _label(metric),
                _before(summary, metric),
                "" if _has_target(metric) else value_text(result.control(summary), metric),
                value_text(summary, metric),
                interval(estimate_of(summary, metric), format_of(metric)),
            ]
        )
        for metric in metrics + _likenesses(result.record, [summary])
    ]
    return Table(["", "Before", "Noise", "Attacked", "95% interval"], rows, strong=3)


def _sweep(result: Result, sweep: list[Summary], metrics: list[str]) -> Table:
    """Return a row for each setting. Over k_A, this is Table 1 of the paper."""
    record, rows = result.record, []
    for summary in sweep:
        label = cases.marked(cases.setting(record, summary), record, summary)
        control = result.control(summary)
        beside = [
            f"was {_before(summary, metric)}"
            if _has_target(metric)
            else value_text(control, metric)
            for metric in metrics
        ]
        rows += [*figure_rows(label, summary, metrics), Row(["noise", *beside], aside=True)]
    return Table(["", *map(_column_title, metrics)], rows)


def _likenesses(record: Record, sweep: list[Summary]) -> list[str]:
    kinds = ["input", "recon"]
    if sweep[0].k_a < len(record.model.latents):
        kinds.append("recon_full")
    if sweep[0].attack in TARGETED:
        kinds.append("target")
    return [f"{cases.likeness(record)}_{kind}" for kind in kinds]


def _measured(metrics: list[str], sweep: list[Summary]) -> list[str]:
    return [metric for metric in metrics if any(estimate_of(s, metric) for s in sweep)]


def _omega_misleads(sweep: list[Summary]) -> bool:
    omegas = [summary.figures["omega"] for summary in sweep if "omega" in summary.figures]
    return any(omega.mean > min(HUGE_OMEGA, HEAVY_TAIL * omega.median) for omega in omegas)


def _has_target(metric: str) -> bool:
    return f"{metric}_before" in METRICS


def _before(summary: Summary, metric: str) -> str:
    if _has_target(metric):
        return value_text(summary, f"{metric}_before")
    return format_of(metric)(1.0 if metric.startswith("msssim") else 0.0)


def _label(metric: str) -> str:
    return "Ω, median" if metric == _OMEGA_MEDIAN else METRICS[metric].label


def _column_title(metric: str) -> str:
    if metric.endswith("_full"):
        return "recon with\nall groups"
    label = _label(metric)
    return label.replace(" ", "\n", 1) if metric.startswith(("msssim", "rmse")) else label


def _how_to_read(record: Record, shown: list[Summary]) -> str:
    measure = (
        "MS-SSIM is 1 for identical images"
        if cases.is_image(record)
        else "RMSE is in standardised units and is 0 for identical inputs"
    )
    text = (
        "Ω is how far the latent code moved (symmetric KL, 0 before an attack). "
        f"{measure}: 'input' compares the attacked input with the clean one, and 'recon' their "
        "reconstructions."
    )
    if any(summary.attack in TARGETED for summary in shown):
        text += " 'target' compares the attacked reconstruction with the target's."
    if cases.is_hierarchical(record):
        text += " k_A is how many top groups are attacked, and reconstructed from."
    if _omega_misleads(shown):
        text += (
            " Where Ω is huge or heavy-tailed, go by its median and by the mean shift, which is "
            "in units of the clean codes' spread."
        )
    return f"{text} Noise is a random change of the same size."
