"""The worst and typical cases of each attack, for the page."""

import base64
import io
from dataclasses import dataclass

import numpy as np
import pandas as pd
from PIL import Image

from vaeaudit.catalog.broken import broken_rows
from vaeaudit.catalog.registry import METRICS
from vaeaudit.report.document import Block, Chart, Charts, Line, Row, Table
from vaeaudit.report.formatting import format_of, number
from vaeaudit.report.pens import INPUTS, pen_of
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
        for summary in cases.worst_settings(result)
    ]


def chosen_rows(result: Result, summary: Summary) -> dict[int, str]:
    """Return the rows of `samples` with the most and with the median damage."""
    attack = result.record.attack(summary.attack)
    metric = "anomaly_rise" if attack.on_anomalies else f"{result.record.likeness}_recon"
    rows = result.rows(summary)
    values = rows.reindex(columns=[metric])[metric].dropna()
    order = values.sort_values(ascending=METRICS[metric].worse == "low", kind="stable").index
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
    low, width = tensors["low"], tensors["high"] - tensors["low"]
    if not np.isfinite(width).all():
        low, width = clean.min(initial=0), clean.max(initial=1) - clean.min(initial=0)
    width = np.where(width > 0, width, 1)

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
    """Encode (channels, height, width) in [0, 1]. Other than three channels are shown as grey."""
    values = values.transpose(1, 2, 0) if len(values) == 3 else values.mean(axis=0)
    image = Image.fromarray((np.nan_to_num(values).clip(0, 1) * 255).round().astype(np.uint8))
    image.thumbnail((MAX_SIDE, MAX_SIDE))
    encoded = io.BytesIO()
    image.save(encoded, "PNG", compress_level=3)
    return f"data:image/png;base64,{base64.b64encode(encoded.getvalue()).decode()}"


def _changed_features(result: Result, index: int, row: pd.Series) -> Block:
    tensors, names = result.tensors(), features.feature_names(result.record)
    before, after = tensors["clean"][int(row["reference"])], tensors["adversarial"][index]
    most = features.largest(features.change_by_feature(result, np.array([index]))[0])
    if before.ndim == 1:
        steps = (after - before) / tensors["scale"]
        rows = [Row([names[i], *(number(v[i]) for v in (before, after, steps))]) for i in most]
        return Table(["Feature", "Before", "Attacked", "Change, standardised"], rows, strong=2)
    time = np.arange(before[0].size)
    return Charts(
        [
            Chart(
                names[i],
                "step in the window",
                "",
                [
                    Line("reference", INPUTS["reference"], time, before[i].ravel()),
                    Line("attacked", pen_of(result.record, row["attack"]), time, after[i].ravel()),
                ],
            )
            for i in most[:_DRAWN_FEATURES]
        ]
    )
