"""`vaeaudit gate`: pass or fail a release."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from vaeaudit.cli.exits import Exit
from vaeaudit.cli.options import AdapterName, TrustPickle

if TYPE_CHECKING:
    from vaeaudit.gate.verdict import Verdict
    from vaeaudit.result import Result

GATE = "Release gate"

PolicyFile = Annotated[
    Path | None, Option(help="YAML file of limits that the model must keep.", rich_help_panel=GATE)
]
Baseline = Annotated[
    Path | None,
    Option(help="Result folder of the release to be no worse than.", rich_help_panel=GATE),
]
JUnit = Annotated[Path | None, Option(help="Write the verdict as JUnit XML.", rich_help_panel=GATE)]
Markdown = Annotated[
    Path | None, Option(help="Write the verdict and figures as Markdown.", rich_help_panel=GATE)
]


def gate(
    result: Annotated[Path, Argument(help="The result folder of the candidate.")],
    policy: PolicyFile = None,
    baseline: Baseline = None,
    junit: JUnit = None,
    markdown: Markdown = None,
    model: Annotated[
        str | None,
        Option(help="Refuse the result unless it is of this model.", rich_help_panel=GATE),
    ] = None,
    adapter: AdapterName = None,
    trust_pickle: TrustPickle = None,
) -> Exit:
    """Pass or fail a release, by a policy, a baseline or both."""
    from vaeaudit.cli.provenance import require_result_of
    from vaeaudit.cli.verdict_files import claim
    from vaeaudit.errors import InputError
    from vaeaudit.gate.judge import judge
    from vaeaudit.gate.policy import load_policy
    from vaeaudit.result import load_result

    claim(junit=junit, markdown=markdown)
    if model is None and (adapter or trust_pickle):
        raise InputError("--adapter and --trust-pickle say how to load a model. Add --model.")
    rules = load_policy(policy) if policy else None
    candidate = load_result(result)
    verdict = judge(candidate, rules, load_result(baseline) if baseline else None)
    if model is not None:
        require_result_of(model, candidate.record.model, adapter, trust_pickle=bool(trust_pickle))
    return deliver(verdict, candidate, junit=junit, markdown=markdown)


def deliver(
    verdict: "Verdict", result: "Result", *, junit: Path | None, markdown: Path | None
) -> Exit:
    """Print `verdict`, write the files that were asked for, and return its exit code."""
    from vaeaudit.gate.verdict import Outcome
    from vaeaudit.report.markdown import result_markdown
    from vaeaudit.report.verdict.junit import junit_xml
    from vaeaudit.report.verdict.terminal import print_verdict
    from vaeaudit.result.export import JUNIT, MARKDOWN

    print_verdict(verdict, result)
    if junit:
        JUNIT.write(junit, junit_xml(verdict, result))
    if markdown:
        MARKDOWN.write(markdown, result_markdown(result, verdict))
    return {
        Outcome.PASSED: Exit.DONE,
        Outcome.FAILED: Exit.GATE_FAILED,
        Outcome.INCONCLUSIVE: Exit.INCONCLUSIVE,
    }[verdict.outcome]
