"""The worst and typical cases of each attack, for the page."""

import base64
import io
from dataclasses import dataclass

import numpy as np
import pandas as pd

from vaeaudit.catalog.broken import broken_rows
from vaeaudit.catalog.registry import METRICS
from vaeaudit.report.document import Block, Chart, Charts, Line, Row, Table
from vaeaudit.report.formatting import change_text, format_of, number
from vaeaudit.report.pens import INPUTS, dashed, pen_of
from vaeaudit.report.pixels import as_image, black_and_span
from vaeaudit.report.sections import cases, features
from vaeaudit.result import Result
from vaeaudit.result.applicable import code_metrics
from vaeaudit.result.breaking import limit_of
from vaeaudit.result.record import Summary

#: Larger images are scaled down, to keep the page small.
MAX_SIDE = 192
_DRAWN_FEATURES = 3


@dataclass(frozen=True)
class Picture:
    label: str
    #: A data URI.
    source: str


@dataclass(frozen=True)
class Example:
    rank: str
    #: Which inputs these are, and their figures.
    inputs: str
    figures: str
    #: Groups of pictures, by the title of the group. Empty for other data than images.
    pictures: dict[str, list[Picture]]
    blocks: list[Block]


@dataclass(frozen=True)
class Gallery:
    title: str
    aim: str
    examples: list[Example]


def galleries(result: Result) -> list[Gallery]:
    record = result.record
    return [
        Gallery(
            cases.title(record, summary),
            record.attack(summary.attack).aim,
            [_example(result, rank, row) for row, rank in chosen_rows(result, summary).items()],
        )
        for summary in cases.worst_settings(result) + cases.minimisers(record)
    ]


def chosen_rows(result: Result, summary: Summary) -> dict[int, str]:
    """Return the rows of `samples` with the most and with the median damage."""
    attack = result.record.attack(summary.attack)
    metric = "anomaly_rise" if attack.on_anomalies else f"{result.record.likeness}_recon"
    rows = result.rows(summary)
    if attack.minimises:
        # An input that needed no change shows nothing.
        metric, rows = "distance", rows[rows["distance"] > 0]
    values = rows.reindex(columns=[metric])[metric].dropna()
    order = values.sort_values(ascending=METRICS[metric].worse != "high", kind="stable").index
    if order.empty:
        return {}
    # An input that the alarm caught is not the worst case of an attack on the alarm.
    succeeded = order[order.isin(rows.index[broken_rows(rows, attack, limit_of(result.record))])]
    chosen = {next(iter(succeeded), order[0]): "Worst"}
    chosen.setdefault(order[len(order) // 2], "Typical")
    return chosen


def _example(result: Result, rank: str, index: int) -> Example:
    record, row = result.record, result.samples.iloc[index]
    named = [
        record.inputs[int(row[role])] for role in ("reference", "target") if pd.notna(row[role])
    ]
    names = [info.name + (f" (label {info.label})" if info.label else "") for info in named]
    likenesses = (f"{record.likeness}_{of}" for of in ("input", "recon", "target"))
    figures = [
        f"{METRICS[metric].label} {format_of(metric)(row[metric])}"
        for metric in [code_metrics(record).moved, *likenesses, "anomaly_rise"]
        if pd.notna(row.get(metric))
    ]
    if record.attack(row["attack"]).minimises and record.replay_of is None:
        found = f"change {number(row['distance'])}" if row["broken"] else "held up to the cap"
        figures.insert(0, found)
    if pd.notna(row.get("detected")):
        figures.append("detected" if row["detected"] else "not detected")
    image = record.is_image
    return Example(
        rank,
        " → ".join(names),
        " · ".join(figures),
        _pictures(result, index, row) if image else {},
        [] if image else [_changed_features(result, index, row)],
    )


def _pictures(result: Result, index: int, row: pd.Series) -> dict[str, list[Picture]]:
    tensors = result.tensors()
    clean, decoded = tensors["clean"], tensors[f"clean_reconstruction_{row['k_a']}"]
    reference, attacked = int(row["reference"]), tensors["adversarial"][index]
    low, width = black_and_span(tensors)

    def picture(label: str, values: np.ndarray) -> Picture:
        return Picture(label, png_uri((values - low) / width))

    change = (attacked - clean[reference]) / width
    # A few extreme pixels would leave all the others grey.
    gain = 0.5 / (float(np.quantile(np.abs(change), 0.995)) or 0.5)
    inputs = [
        picture("reference", clean[reference]),
        Picture(f"change ×{gain:,.{0 if gain >= 10 else 1}f}", png_uri(0.5 + gain * change)),
        picture("attacked", attacked),
    ]
    outputs = [
        picture("of reference", decoded[reference]),
        picture("of attacked", tensors["reconstruction"][index]),
    ]
    if pd.notna(row["target"]):
        inputs.append(picture("target", clean[int(row["target"])]))
        outputs.append(picture("of target", decoded[int(row["target"])]))
    return {"Inputs": inputs, "Reconstructions": outputs}


def png_uri(values: np.ndarray) -> str:
    image = as_image(values)
    image.thumbnail((MAX_SIDE, MAX_SIDE))
    encoded = io.BytesIO()
    image.save(encoded, "PNG", compress_level=3)
    return f"data:image/png;base64,{base64.b64encode(encoded.getvalue()).decode()}"


def _changed_features(result: Result, index: int, row: pd.Series) -> Block:
    """Show the features that changed most in the input, and those in its reconstruction."""
    tensors, names = result.tensors(), features.feature_names(result.record)
    reference = int(row["reference"])
    before, after = tensors["clean"][reference], tensors["adversarial"][index]
    decoded = tensors[f"clean_reconstruction_{row['k_a']}"][reference]
    fooled = tensors["reconstruction"][index]

    def most_changed(old: np.ndarray, new: np.ndarray) -> list[int]:
        change = np.nan_to_num(abs(new - old) / tensors["scale"]).reshape(len(old), -1).mean(axis=1)
        return [i for i in features.largest(change) if change[i]]

    given, ruined = most_changed(before, after), most_changed(decoded, fooled)
    if before.ndim == 1:
        steps = (after - before) / tensors["scale"]
        rows = [
            Row(
                [
                    names[i],
                    change_text(before[i], after[i]),
                    number(steps[i]),
                    change_text(decoded[i], fooled[i]),
                ]
            )
            for i in dict.fromkeys(given + ruined[:2])
        ]
        return Table(["Feature", "Input", "Scaled change", "Reconstruction"], rows)
    time, clean, pen = (
        np.arange(before[0].size),
        INPUTS["reference"],
        pen_of(result.record, row["attack"]),
    )
    series = [
        ("reference", clean, before),
        ("attacked", pen, after),
        ("reconstruction of reference", dashed(clean), decoded),
        ("of attacked", dashed(pen), fooled),
    ]
    return Charts(
        [
            Chart(
                names[i],
                "step in the window",
                "",
                [
                    Line(label, its_pen, time, values[i].ravel())
                    for label, its_pen, values in series
                ],
            )
            for i in list(dict.fromkeys(given[:1] + ruined[:1] + given))[:_DRAWN_FEATURES]
        ]
    )
