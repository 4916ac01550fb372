"""`vaeaudit run`: audit a model."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from vaeaudit.cli import options
from vaeaudit.cli.auditing import RESULTS, run_audit
from vaeaudit.cli.exits import Exit
from vaeaudit.cli.gate import Baseline, JUnit, Markdown, PolicyFile
from vaeaudit.cli.options import DETECTOR, MODEL, text_option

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
    weights: options.Weights = None,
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
    likelihood: options.Likelihood = None,
    threshold: options.Threshold = None,
    false_alarm: options.FalseAlarm = None,
    anomaly_samples: options.AnomalySamples = None,
    calibration: options.Calibration = None,
    normal_label: options.NormalLabel = None,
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
