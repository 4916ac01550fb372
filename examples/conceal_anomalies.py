"""Find how large a change lets real anomalies pass a VAE's detector, on images and on a table.

    python examples/conceal_anomalies.py

The model and audits that exist are kept, so an interrupted run goes on when the same command is
given again. docs/conceal.md discusses the results.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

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

BAG = 8
TABULAR = Path(__file__).with_name("tabular")


def conceal_bags(options: argparse.Namespace) -> vaeaudit.Result:
    """Attack a detector that never saw a bag, and is calibrated on the other nine classes."""
    model = options.models / f"without{BAG}.safetensors"
    if not model.exists():
        train(model, beta=1, epochs=options.epochs, data=options.data, leave_out=[BAG])
    pixels, labels = read_split(options.data, "t10k")
    x, is_bag = pixels / 255, labels == BAG
    return audited(
        options.out / "bags",
        vaeaudit.load_adapter(model),
        (x[~is_bag], labels[~is_bag]),
        anomalies=x[is_bag],
        attack="conceal",
        score=options.bag_score,
        radius=options.bag_radii,
        references=options.bags,
        calibration=options.bag_calibration,
        steps=options.steps,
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


def conceal(options: argparse.Namespace) -> list[str]:
    results = {"Bags": conceal_bags(options), "Malignant tumours": conceal_tumours(options)}
    detection_plot(results, options.out / "conceal.png")
    sections = []
    for name, result in results.items():
        detector = result.record.detector
        sections += [
            table(name, list(detection_rows(result))),
            f"The score is `{detector.score}`, and {detector.calibration} normal inputs put the "
            f"threshold at {detector.threshold:.1f}. {halving(result)}",
        ]
    return [*sections, failed_checks(results)]


def main() -> None:
    parser = parser_for(__doc__, "conceal", epochs=3)
    add = parser.add_argument
    add("--bags", type=positive, default=100, help="bags to attack")
    add("--bag-calibration", type=positive, default=500, help="images that set the threshold")
    add("--bag-score", default="elbo", help="as --score of vaeaudit run")
    add("--bag-radii", default="0.25,0.5,1,2", help="in pixel values from 0 to 1")
    add("--tumour-radii", default="1,2,3,4,5,6,8,12", help="in standard deviations")
    carry_out(conceal, parser.parse_args())


if __name__ == "__main__":
    main()
