"""`vaeaudit score`: use a VAE as an anomaly detector."""

import sys
from pathlib import Path
from typing import Annotated

from vaeaudit.cli import options
from vaeaudit.cli.exits import Exit
from vaeaudit.cli.options import MODEL, text_option
from vaeaudit.common.text import printable
from vaeaudit.errors import InputError


def score(
    model: options.Model = None,
    adapter: options.AdapterName = None,
    data: Annotated[
        str | None, text_option("Normal inputs, which set the threshold.", MODEL, "PATH")
    ] = None,
    test: Annotated[str | None, text_option("The inputs to score.", MODEL, "PATH")] = None,
    out: Annotated[Path | None, text_option("A new folder for scores.csv.", MODEL, "DIR")] = None,
    size: options.Size = None,
    trust_pickle: options.TrustPickle = None,
    weights: options.Weights = None,
    seed: options.Seed = None,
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
    device: options.Device = None,
    batch_size: options.BatchSize = None,
    precision: options.Precision = None,
) -> Exit:
    """Score inputs for anomalies, and with labels say how good the detector is."""
    flags = dict(locals())
    if not (model and test and out):
        raise InputError("Give --model, the inputs to score as --test, and a new folder as --out.")
    from vaeaudit.catalog.settings import DetectionSettings
    from vaeaudit.common.validation import validated
    from vaeaudit.result.folder import require_free, write_text

    settings = {name: flags[name] for name in DetectionSettings.model_fields}
    settings = {name: value for name, value in settings.items() if value is not None}
    validated(DetectionSettings, settings)
    require_free(out)

    from vaeaudit.adapters.registry import load_adapter
    from vaeaudit.auditing import scoring
    from vaeaudit.cli.progress import shown_progress
    from vaeaudit.report.scores import print_scores, render_scores_page

    loaded = load_adapter(
        model, adapter, size=size, trust_pickle=bool(trust_pickle), weights=weights
    )
    with shown_progress() as progress:
        scores = scoring.score(loaded, data, test, progress=progress, **settings)
    folder = scores.save(out, checked=True)
    print_scores(scores.record)
    write_text(folder / "scores.html", render_scores_page(scores.record))
    print(printable(f"The scores are in {folder}"), file=sys.stderr)
    return Exit.INCONCLUSIVE if scores.record.not_finite else Exit.DONE
