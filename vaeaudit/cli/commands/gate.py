"""`vaeaudit gate`: pass or fail a release."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from typer import Argument

from vaeaudit.cli.exits import Exit
from vaeaudit.cli.more_inputs import commands_for
from vaeaudit.cli.options import ModelOptions, VerdictOptions
from vaeaudit.cli.provenance import require_result_of
from vaeaudit.errors import InputError
from vaeaudit.gate.verdict import Outcome, Verdict
from vaeaudit.result import Result, load_result


class GateOptions(VerdictOptions, ModelOptions): ...


def gate(
    result: Annotated[Path, Argument(help="The result folder of the candidate.")],
    options: GateOptions,
) -> Exit:
    """Pass or fail a release, by a policy, a baseline or both.

    With --model, refuse a result that is not of that model.
    """
    from vaeaudit.gate.judge import judge

    policy, baselines = options.open_gate()
    if options.model is None and options.given(ModelOptions):
        raise InputError("--adapter and the like say how to load a model. Add --model.")
    candidate = load_result(result)
    verdict = judge(candidate, policy, baselines)
    if options.model is not None:
        require_result_of(options.model, candidate.record.model, options)
    return deliver(verdict, candidate, baselines, options)


def deliver(
    verdict: Verdict, result: Result, baselines: Sequence[Result], options: VerdictOptions
) -> Exit:
    """Print `verdict`, write the files that were asked for, and return its exit code."""
    from vaeaudit.report.markdown import result_markdown
    from vaeaudit.report.verdict.junit import junit_xml
    from vaeaudit.report.verdict.terminal import print_verdict
    from vaeaudit.result.export import JUNIT, MARKDOWN

    needs = verdict.needs
    commands = commands_for(needs, result, baselines, options.policy) if needs else []
    print_verdict(verdict, result, commands=commands)
    if options.junit:
        JUNIT.write(options.junit, junit_xml(verdict, result))
    if options.markdown:
        MARKDOWN.write(options.markdown, result_markdown(result, verdict))
    return {
        Outcome.PASSED: Exit.DONE,
        Outcome.FAILED: Exit.GATE_FAILED,
        Outcome.INCONCLUSIVE: Exit.INCONCLUSIVE,
    }[verdict.outcome]
