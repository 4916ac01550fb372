"""report.html: one page that needs no network and runs no script."""

from vaeaudit.gate.stored import stored_verdict
from vaeaudit.gate.verdict import Verdict
from vaeaudit.report.document import Facts
from vaeaudit.report.formatting import number
from vaeaudit.report.render.html import render
from vaeaudit.report.sections import cases
from vaeaudit.report.sections.damage import damage
from vaeaudit.report.sections.defence import defence
from vaeaudit.report.sections.detection import detection
from vaeaudit.report.sections.examples import galleries
from vaeaudit.report.sections.features import leaned_on
from vaeaudit.report.sections.findings import conclusion, warnings
from vaeaudit.report.sections.latent import latent_space
from vaeaudit.report.sections.next_step import next_step
from vaeaudit.report.sections.overview import overview
from vaeaudit.report.sections.radius import against_radius, smallest_by_input
from vaeaudit.report.sections.smallest import smallest_change
from vaeaudit.result import Result
from vaeaudit.result.record import Record


def render_page(result: Result, verdict: Verdict | None = None) -> str:
    record, verdict = result.record, verdict or stored_verdict(result)
    return render(
        "audit.html",
        record=record,
        verdict=verdict,
        opening=warnings(record)
        + conclusion(result, gated=verdict is not None)
        + ([] if verdict else [next_step(result)]),
        galleries=galleries(result),
        earlier=[
            overview(record),
            damage(result),
            smallest_change(result, brief=False),
            defence(record),
        ],
        against_radius=against_radius(result, brief=False),
        smallest_radii=smallest_by_input(result),
        later=[leaned_on(result), latent_space(result), detection(result, brief=False)],
        checks=[
            (check, cases.title(record, check.case) if check.case else "all figures")
            for check in record.checks
        ],
        provenance=_provenance(record),
    )


def _provenance(record: Record) -> Facts:
    def listed(values: dict[str, str]) -> str:
        return ", ".join(f"{name} {value}" for name, value in values.items())

    timings = {phase: f"{number(seconds)} s" for phase, seconds in record.timings.items()}
    return Facts(
        [
            ("Adapter", record.model.adapter),
            ("Weights", f"SHA-256 {record.model.weights_sha256}"),
            ("Inputs", f"SHA-256 {record.data.sha256}"),
            ("Run with", listed(record.environment)),
            ("Time", listed(timings)),
        ]
    )
