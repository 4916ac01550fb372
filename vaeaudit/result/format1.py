"""Read results of format 1, whose report.json and summary.csv have no hash."""

import io
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from vaeaudit.result.record import Figure, installed_attack
from vaeaudit.result.result import Result, rows_of


def migrated(fields: dict[str, Any]) -> dict[str, Any]:
    """Return the fields of report.json with what format 2 added."""
    return fields | {
        "search_version": 1 if fields["environment"]["vaeaudit"] == "0.1.0" else 2,
        "attacks": {s["attack"]: installed_attack(s["attack"]) for s in fields["summaries"]},
    }


def contradictions(result: Result) -> Iterator[str]:
    """Yield the figures of the record that do not follow from the values behind them."""
    record = result.record
    if sum(len(rows_of(result.samples, s)) for s in record.summaries) != len(result.samples):
        yield "the list of attacks"
    radii = tuple(sorted({summary.radius for summary in record.summaries}))
    if radii != record.settings.radius or any(
        s.norm != record.settings.norm for s in record.summaries
    ):
        yield "the budget"
    for summary in record.summaries:
        yield from _wrong(summary.attack, summary.figures, result.rows(summary))
    normal = pd.DataFrame(info.values for info in record.inputs if info.role != "anomaly")
    yield from _wrong("clean", record.clean.figures, normal)


def is_summary_of(result: Result, content: bytes) -> bool:
    """Say whether `content` is the whole summary.csv of `result`."""
    try:
        stored, expected = (
            pd.read_csv(io.BytesIO(text))
            for text in (content, result.summary.to_csv(index=False).encode())
        )
    except ValueError:
        return False
    return content.endswith(b"\n") and stored.equals(expected)


def _wrong(source: str, figures: Mapping[str, Figure], table: pd.DataFrame) -> Iterator[str]:
    for name, figure in figures.items():
        values = table.reindex(columns=[name])[name].astype(float).dropna()
        stated = [figure.mean, figure.median, figure.worst]
        slack = 1e-6 * values.abs().max()
        if values.empty or not any(
            np.allclose(stated, [values.mean(), values.median(), worst], rtol=0, atol=slack)
            for worst in (values.min(), values.max())
        ):
            yield f"{source}.{name}"
