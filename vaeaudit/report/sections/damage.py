"""What each attack did to the code and to the reconstruction."""

from vaeaudit.catalog.registry import METRICS
from vaeaudit.report.document import Block, Heading, Paragraph, Row, Section, Table
from vaeaudit.report.formatting import format_of, interval
from vaeaudit.report.sections import cases
from vaeaudit.report.sections.tables import MEDIAN, estimate_of, figure_rows, value_text
from vaeaudit.result import Result
from vaeaudit.result.applicable import code_metrics, has_posterior
from vaeaudit.result.breaking import limit_text
from vaeaudit.result.record import Record, Summary

#: A mean Ω above this, or this many times its median, says little without other figures.
HUGE_OMEGA = 1e4
HEAVY_TAIL = 3.0

_OMEGA_MEDIAN = f"omega{MEDIAN}"


def damage(result: Result) -> Section:
    record = result.record
    # What an attack on anomalies does is told by the detector's figures.
    shown, _ = cases.by_inputs(record, cases.attacks(record) or cases.budgeted(record))
    if not shown:
        return Section("", [])
    blocks: list[Block] = []
    for attack, sweep in cases.by_attack(shown).items():
        aim = record.attack(attack).aim
        if len(sweep) == 1:
            name = cases.title(record, sweep[0])
            blocks.append(Heading(cases.marked(name, record, sweep[0]), aim))
            blocks.append(_one_setting(result, sweep[0]))
        else:
            blocks.append(Heading(cases.attack_name(record, sweep[0]), aim))
            metrics = [*likenesses(record, sweep), *cases.code_figures(record, sweep[0])]
            blocks.append(_sweep(result, sweep, metrics + _others(record, sweep, metrics)))
            if _omega_misleads(sweep):
                metrics = [_OMEGA_MEDIAN, "omega_per_dim", "mean_shift", "omega_8bit"]
                blocks.append(_sweep(result, sweep, _measured(metrics, sweep)))
    blocks.append(Paragraph(_how_to_read(record, shown), aside=True))
    blocks += cases.footnote(record, shown)
    return Section("Damage", blocks)


def _one_setting(result: Result, summary: Summary) -> Table:
    metrics = cases.code_figures(result.record, summary)
    if _omega_misleads([summary]):
        metrics += [_OMEGA_MEDIAN, "omega_per_dim", *({"mean_shift"} - set(metrics))]
    metrics += _measured(["omega_8bit", code_metrics(result.record).to_target], [summary])
    metrics += likenesses(result.record, [summary])
    control, others = result.control(summary), _others(result.record, [summary], metrics)
    rows = [
        Row(
            [
                _label(metric),
                _before(summary, metric, is_change=metric not in others),
                "" if _lacks_control(control, metric) else value_text(control, metric),
                value_text(summary, metric),
                interval(estimate_of(summary, metric), format_of(metric)),
            ]
        )
        for metric in metrics + others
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
            if _lacks_control(control, metric)
            else value_text(control, metric)
            for metric in metrics
        ]
        rows += [*figure_rows(label, summary, metrics), Row([cases.CONTROL, *beside], aside=True)]
    return Table(["", *map(column_title, metrics)], rows)


def column_title(metric: str) -> str:
    """Return the label on two lines, which keeps its column narrow."""
    if metric.endswith("_recon_full"):
        return "recon with\nall groups"
    return _label(metric) if metric.startswith("omega") else _label(metric).replace(" ", "\n", 1)


def likenesses(record: Record, sweep: list[Summary]) -> list[str]:
    kinds = ["input", "recon"]
    if sweep[0].k_a < len(record.model.latents):
        kinds.append("recon_full")
    if record.attack(sweep[0].attack).targeted:
        kinds.append("target")
    return [f"{record.likeness}_{kind}" for kind in kinds]


def _others(record: Record, sweep: list[Summary], shown: list[str]) -> list[str]:
    return [name for name in cases.main_metrics(record, sweep, "attack") if name not in shown]


def _measured(metrics: list[str], sweep: list[Summary]) -> list[str]:
    return [metric for metric in metrics if any(estimate_of(s, metric) for s in sweep)]


def _omega_misleads(sweep: list[Summary]) -> bool:
    omegas = [summary.figures["omega"] for summary in sweep if "omega" in summary.figures]
    return any(omega.mean > min(HUGE_OMEGA, HEAVY_TAIL * omega.median) for omega in omegas)


def _lacks_control(control: Summary | None, metric: str) -> bool:
    """Say whether only its value before the attack can stand beside `metric`."""
    return f"{metric}_before" in METRICS and not estimate_of(control, metric)


def _before(summary: Summary, metric: str, *, is_change: bool = False) -> str:
    """`is_change` says that the metric compares with the reference, so that its start is known."""
    if f"{metric}_before" in METRICS:
        return value_text(summary, f"{metric}_before")
    known = METRICS[metric.removesuffix(MEDIAN)]
    unchanged = known.kind == "similarity" and known.worse != "high"
    return format_of(metric)(float(unchanged)) if is_change else ""


def _label(metric: str) -> str:
    return "Ω, median" if metric == _OMEGA_MEDIAN else METRICS[metric].label


def legend(record: Record) -> str:
    """Return the least that the columns need."""
    moved = METRICS[code_metrics(record).moved].label
    same = "MS-SSIM is 1" if record.is_image else "RMSE is 0"
    return (
        f"{moved} is how far the code moved. {same} where input or reconstruction is unchanged. "
        f"A reconstruction is broken at {limit_text(record)}."
    )


def _how_to_read(record: Record, shown: list[Summary]) -> str:
    measure = (
        "MS-SSIM is 1 for identical images"
        if record.is_image
        else "RMSE is in standardised units and is 0 for identical inputs"
    )
    text = "Ω is how far the latent code moved (symmetric KL, 0 before an attack)."
    if code_metrics(record).moved != "omega":
        text = "Mean shift is how far the latent code moved, in units of the clean codes' spread."
        text += " The attacks climbed it, and not Ω, the symmetric KL." * has_posterior(record)
    text += (
        f" {measure}: 'input' compares the attacked input with the clean one, and 'recon' their "
        "reconstructions."
    )
    if any(record.attack(summary.attack).targeted for summary in shown):
        text += " 'target' compares the attacked reconstruction with the target's."
    if record.is_hierarchical:
        text += " k_A is how many top groups are attacked, and reconstructed from."
    if _omega_misleads(shown):
        text += (
            " Where Ω is huge or heavy-tailed, go by its median and by the mean shift, which is "
            "in units of the clean codes' spread."
        )
    return f"{text} Noise is a random change of the same size."
