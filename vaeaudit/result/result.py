"""An audit's result in memory."""

import json
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import safetensors.numpy

from vaeaudit.common.hashing import hash_path
from vaeaudit.common.text import counted, spreadsheet_cell
from vaeaudit.result.folder import (
    AUDIT_FILES,
    CURVES,
    REPORT,
    SAMPLES,
    SUMMARY,
    TENSORS,
    publish,
    require_free,
)
from vaeaudit.result.page import WithPage
from vaeaudit.result.record import FORMAT_VERSION, Case, Record, Summary, checksum


@dataclass(frozen=True, repr=False)
class Result(WithPage):
    """The record (report.json), the two tables, and the stored inputs. See docs/results.md."""

    record: Record
    #: samples.csv: a row for each adversarial input.
    samples: pd.DataFrame
    #: curves.csv: the anomaly curves in long form.
    curves: pd.DataFrame
    #: Returns the arrays of inputs.safetensors, which only pictures and baselines need.
    tensors: Callable[[], dict[str, np.ndarray]]
    #: Where it was loaded from.
    folder: Path | None = None
    _drawn_by = "vaeaudit.report.html:render_page"

    def __repr__(self) -> str:
        record, rows = self.record, counted(len(self.samples), "row")
        doubt = "" if record.conclusive else ", inconclusive"
        return f"<Result of {record.model.name!r}: {', '.join(record.attacks)}; {rows}{doubt}>"

    @property
    def summary(self) -> pd.DataFrame:
        """summary.csv: a row for each attack and setting."""
        return pd.DataFrame([_summary_row(summary) for summary in self.record.summaries])

    def rows(self, case: Case) -> pd.DataFrame:
        """Return the rows of `samples` that the summary of `case` counts."""
        rows = rows_of(self.samples, case)
        return rows[rows["counted"]]

    def control(self, case: Case) -> Summary | None:
        """Return the random perturbations with the budget and the inputs of `case`."""
        attack = self.record.attack(case.attack).control or case.attack
        wanted = case.case().model_copy(update={"attack": attack})
        return next((s for s in self.record.summaries if s.case() == wanted), None)

    def save(self, folder: str | os.PathLike[str], *, checked: bool = False) -> Path:
        """Write the result folder, which must not hold a result yet, and return its path.

        `checked` says that `require_free` passed earlier.
        """
        if not checked:
            require_free(Path(folder), AUDIT_FILES)
        names = pd.Series([spreadsheet_cell(info.name) for info in self.record.inputs])
        samples = self.samples.assign(
            reference_name=self.samples["reference"].map(names),
            target_name=self.samples["target"].map(names),
        )

        def write(staging: Path) -> None:
            tables = {SAMPLES: samples, CURVES: self.curves, SUMMARY: self.summary}
            for name, table in tables.items():
                table.to_csv(staging / name, index=False, lineterminator="\n")
            (staging / TENSORS).write_bytes(safetensors.numpy.save(self.tensors()))
            files = {name: hash_path(staging / name) for name in (*tables, TENSORS)}
            fields = self.record.model_dump() | {"format_version": FORMAT_VERSION, "files": files}
            text = json.dumps(fields | {"checksum": checksum(fields)}, indent=1, allow_nan=False)
            (staging / REPORT).write_text(text + "\n", encoding="utf-8")

        return publish(Path(folder), write, last=REPORT)


def rows_of(table: pd.DataFrame, case: Case) -> pd.DataFrame:
    """Return the rows of the samples or curves `table` that belong to `case`."""
    return table[
        (table["attack"] == case.attack)
        & (table["radius"] == case.radius)
        & (table["k_a"] == case.k_a)
    ]


def _summary_row(summary: Summary) -> dict[str, object]:
    row = summary.model_dump(exclude={"figures", "omega_groups", "auroc"})
    for name, estimate in summary.estimates.items():
        for statistic, value in estimate:
            if value is None and statistic.startswith("median_"):
                continue
            row[name if statistic == "mean" else f"{name}_{statistic}"] = value
    return row | {f"omega_group_{g}": omega for g, omega in enumerate(summary.omega_groups)}
