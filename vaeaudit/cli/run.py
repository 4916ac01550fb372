"""`vaeaudit run`: audit a model."""

import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from vaeaudit.cli import options
from vaeaudit.cli.exits import Exit
from vaeaudit.cli.gate import Baseline, JUnit, Markdown, PolicyFile, deliver
from vaeaudit.cli.options import DETECTOR, MODEL, text_option
from vaeaudit.errors import InputError
from vaeaudit.text import printable

RESULTS = Path("vaeaudit-results")
ATTACKS = "Attacks"
OUTPUT = "Output"

Out = Annotated[
    Path | None, text_option(f"The result folder. Default: a new one in {RESULTS}/.", OUTPUT, "DIR")
]


def _attacks(meaning: str, metavar: str = "N") -> Any:
    return text_option(meaning, ATTACKS, metavar)


def run(
    model: options.Model = None,
    adapter: options.AdapterName = None,
    data: options.Data = None,
    size: options.Size = None,
    trust_pickle: options.TrustPickle = None,
    seed: options.Seed = None,
    config: Annotated[
        Path | None, text_option("YAML file of these options. Flags win.", MODEL, "FILE")
    ] = None,
    attack: Annotated[
        str | None,
        _attacks("supervised, unsupervised, output (the default three), stealth, conceal.", "A,B"),
    ] = None,
    norm: Annotated[str | None, _attacks("l2 (default) or linf.", "NAME")] = None,
    radius: Annotated[
        str | None, _attacks("Budgets. Default: l2 1 (more on large inputs), linf 8/255.", "R,S")
    ] = None,
    k_a: Annotated[
        str | None, _attacks("Top latent groups to attack. Default: up to 4.", "K,L")
    ] = None,
    references: Annotated[
        int | None, _attacks("Inputs to attack. Default: 50; 15 for larger models.")
    ] = None,
    targets: Annotated[
        int | None, _attacks("Targets for each. Default: 10; 3 for larger models.")
    ] = None,
    starts: Annotated[int | None, _attacks("Starts of unsupervised. Default: 6.")] = None,
    refine: Annotated[
        bool | None,
        Option(help="Search on from the paper's eq. 4, as by default.", rich_help_panel=ATTACKS),
    ] = None,
    steps: Annotated[
        int | None, _attacks("Cap on an input's steps. Default: by model size.")
    ] = None,
    search_seed: Annotated[int | None, _attacks("Seeds the starts and the noise control.")] = None,
    anomaly: Annotated[
        bool | None, Option(help="Compute anomaly scores, as by default.", rich_help_panel=DETECTOR)
    ] = None,
    anomalies: Annotated[
        str | None, text_option("Real anomalies for conceal, given like --data.", DETECTOR, "PATH")
    ] = None,
    score: options.Score = None,
    threshold: options.Threshold = None,
    false_alarm: options.FalseAlarm = None,
    anomaly_samples: options.AnomalySamples = None,
    calibration: options.Calibration = None,
    label_column: options.LabelColumn = None,
    ignore: options.Ignore = None,
    frozen: options.Frozen = None,
    bounds: options.Bounds = None,
    window: options.Window = None,
    stride: options.Stride = None,
    out: Out = None,
    time_limit: Annotated[
        float | None,
        text_option("Stop after so long; the same command goes on.", OUTPUT, "SECONDS"),
    ] = None,
    policy: PolicyFile = None,
    baseline: Baseline = None,
    junit: JUnit = None,
    markdown: Markdown = None,
    device: options.Device = None,
    batch_size: options.BatchSize = None,
    precision: options.Precision = None,
) -> Exit:
    """Attack a model, print the report and write the result folder."""
    flags = dict(locals())
    from vaeaudit.cli.config import merged

    return run_audit(merged(flags, flags.pop("config")))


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
