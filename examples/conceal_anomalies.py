"""Find how large a change lets real anomalies pass a VAE's detector, on images and on a table.

    python examples/conceal_anomalies.py

The model and audits that exist are kept, so an interrupted run goes on when the same command is
given again. docs/conceal.md discusses the results.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import pandas as pd
from study import (
    audited,
    carry_out,
    failed_checks,
    parser_for,
    positive,
    summaries_of,
    table,
    with_interval,
)
from study_pictures import detection_plot
from train_beta_vae import read_split, train

import vaeaudit
from vaeaudit.result.record import DetectorInfo
from vaeaudit.result.scoring import RECORD, SCORES, Scoring

BAG = 8
TABULAR = Path(__file__).with_name("tabular")


def conceal_bags(options: argparse.Namespace) -> tuple[vaeaudit.Result, str]:
    """Set a detector that never saw a bag on the other classes, and attack the bags it catches."""
    model = options.models / f"without{BAG}.safetensors"
    if not model.exists():
        train(model, beta=1, epochs=options.epochs, data=options.data, leave_out=[BAG])
    adapter, (pixels, labels) = vaeaudit.load_adapter(model), read_split(options.data, "t10k")
    x, is_bag = pixels / 255, labels == BAG
    normal, bags = (x[~is_bag], labels[~is_bag]), x[is_bag][: options.scored]

    folder = options.out / "bag_scores"
    if not (folder / RECORD).exists():
        vaeaudit.score(adapter, normal, bags, calibration=options.scored).save(folder)
    scoring = Scoring.model_validate_json((folder / RECORD).read_bytes())
    if not scoring.flagged:
        raise vaeaudit.InputError("The detector catches no bag. Train it for more --epochs.")
    result = audited(
        options.out / "bags",
        adapter,
        normal,
        anomalies=bags[pd.read_csv(folder / SCORES)["anomalous"].tolist()],
        attack="conceal",
        score=scoring.detector.score,
        threshold=scoring.detector.threshold,
        calibration=0,
        radius=options.bag_radii,
        references=options.bags,
        steps=options.steps,
    )
    return result, (
        f"{_threshold(scoring.detector)} It catches {scoring.flagged} of {scoring.inputs} bags, "
        "and only those are attacked."
    )


def conceal_tumours(options: argparse.Namespace) -> vaeaudit.Result:
    """Attack a detector of malignant rows. No measurement may become negative."""
    return audited(
        options.out / "tumours",
        vaeaudit.load_adapter(TABULAR / "model.ckpt", f"{TABULAR / 'adapter.py'}:TabularAdapter"),
        TABULAR / "normal.csv",
        anomalies=TABULAR / "anomalies.csv",
        attack="conceal",
        radius=options.tumour_radii,
        # As many anomalies are attacked, and the other 100 normal rows set the threshold.
        references=40,
        bounds="0:",
        steps=options.steps,
    )


def detection_rows(result: vaeaudit.Result) -> Iterator[dict[str, object]]:
    for summary in summaries_of(result, "conceal"):
        attack, noise = summary.figures, result.control(summary).figures
        yield {
            "Radius": f"{summary.radius:g}",
            "RMS change": f"{attack['rms_change'].mean:.3f}",
            "Detected before": f"{attack['detected_before'].mean:.0%}",
            "After `conceal`": with_interval(attack["detected"], ".0%"),
            "After noise": with_interval(noise["detected"], ".0%"),
            "Rise in score, `conceal`": f"{attack['anomaly_rise'].mean:+.1f}",
            "Rise in score, noise": f"{noise['anomaly_rise'].mean:+.1f}",
        }


def halving(result: vaeaudit.Result) -> str:
    """Say at which of the radii detection first falls to half, and what noise does there."""
    for summary in summaries_of(result, "conceal"):
        before, after = (summary.figures[name].mean for name in ("detected_before", "detected"))
        if not before:
            return "No anomaly is detected even without an attack."
        if after <= before / 2:
            noise = result.control(summary).figures["detected"].mean
            return (
                f"Detection halves by radius {summary.radius:g}, from {before:.0%} to {after:.0%}. "
                f"Noise of that size {'halves it too' if noise <= before / 2 else 'does not'}: "
                f"it leaves {noise:.0%}."
            )
    return "Detection does not halve at any of these radii."


def _threshold(detector: DetectorInfo) -> str:
    return (
        f"For {detector.false_alarm:.0%} false alarms, {detector.calibration} normal inputs put "
        f"the threshold on −ELBO at {detector.threshold:.1f}."
    )


def conceal(options: argparse.Namespace) -> list[str]:
    bags, about_bags = conceal_bags(options)
    tumours = conceal_tumours(options)
    results = {"Bags": bags, "Malignant tumours": tumours}
    detection_plot(results, options.out / "conceal.png")
    sections = []
    for (name, result), about in zip(
        results.items(), (about_bags, _threshold(tumours.record.detector)), strict=True
    ):
        sections += [table(name, list(detection_rows(result))), f"{about} {halving(result)}"]
    return [*sections, failed_checks(results)]


def main() -> None:
    parser = parser_for(__doc__, "conceal", epochs=2)
    add = parser.add_argument
    add("--scored", type=positive, default=400, help="bags to score, and normal images too")
    add("--bags", type=positive, default=50, help="detected bags to attack")
    add("--bag-radii", default="0.5,1,1.5,2,3", help="in pixel values from 0 to 1")
    add("--tumour-radii", default="0.5,1,2,3,4,6,8", help="in standard deviations")
    carry_out(conceal, parser.parse_args())


if __name__ == "__main__":
    main()
