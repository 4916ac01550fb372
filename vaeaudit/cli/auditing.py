"""What `run` and `demo` do with their options."""

import sys
from pathlib import Path
from typing import Any

from vaeaudit.cli.exits import Exit
from vaeaudit.cli.gate import deliver
from vaeaudit.errors import InputError
from vaeaudit.text import printable

RESULTS = Path("vaeaudit-results")


def run_audit(given: dict[str, Any], command: str | None = None) -> Exit:
    """Do what `vaeaudit run` does with these options."""
    from vaeaudit.cli.config import RunOptions
    from vaeaudit.engine.command import command_line
    from vaeaudit.gate.policy import load_policy
    from vaeaudit.result import load_result
    from vaeaudit.validation import validated

    chosen = validated(RunOptions, given)
    policy = load_policy(chosen.policy) if chosen.policy else None
    baseline = load_result(chosen.baseline) if chosen.baseline else None
    if chosen.junit and not (policy or baseline):
        raise InputError("--junit writes a gate's verdict. Add --policy or --baseline.")

    from vaeaudit.adapters.registry import load_adapter
    from vaeaudit.cli.progress import shown_progress
    from vaeaudit.engine.ranks import torchrun_ranks
    from vaeaudit.engine.run import Job

    with torchrun_ranks() as ranks, shown_progress() as progress:
        job = Job(
            {name: value for name, value in given.items() if name not in chosen.own_names()},
            chosen.data,
            chosen.anomalies,
            baseline,
            chosen.out,
            RESULTS,
            chosen.time_limit,
            progress if ranks.rank == 0 else None,
            ranks,
            command or command_line(chosen.repeatable()),
        )
        size = chosen.size or (baseline and baseline.record.model.options.get("size")) or None
        try:
            adapter = load_adapter(
                chosen.model, chosen.adapter, size=size, trust_pickle=chosen.trust_pickle
            )
        except InputError as error:
            if baseline and not chosen.adapter and ":" in (used := baseline.record.model.adapter):
                # A stored result never chooses the code that runs.
                raise InputError(f"{error} The baseline was made with --adapter {used}.") from error
            raise
        result, folder = job.run(adapter)
    if folder is None:
        return Exit.DONE

    from vaeaudit.gate.judge import judge
    from vaeaudit.report.html import render_page
    from vaeaudit.report.markdown import result_markdown
    from vaeaudit.report.terminal import print_report
    from vaeaudit.result.folder import write_text

    try:
        print_report(result)
        verdict = judge(result, policy, baseline) if policy or baseline else None
        write_text(folder / "report.html", render_page(result, verdict))
        if verdict:
            return deliver(verdict, result, junit=chosen.junit, markdown=chosen.markdown)
        if chosen.markdown:
            write_text(chosen.markdown, result_markdown(result))
        return Exit.DONE if result.record.conclusive else Exit.INCONCLUSIVE
    finally:
        print(printable(f"The result is in {folder}"), file=sys.stderr)
